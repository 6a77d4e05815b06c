"""Progress bars and messages, on standard error."""

import sys

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn


def create_progress_bars() -> Progress:
    """Return a progress display that renders only on a terminal and is erased on exit."""
    console = Console(stderr=True)
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
    )
    return Progress(*columns, console=console, transient=True, disable=not console.is_terminal)


def print_diagnostic(location: str, field: str, message: str) -> None:
    print(": ".join(filter(None, [location, field, message])), file=sys.stderr)
