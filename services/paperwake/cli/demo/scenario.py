"""The demo: import a catalogue, push a new paper, and show the resulting alerts."""

import os
import re
import tempfile
import time
import webbrowser
from datetime import UTC, datetime
from email.message import EmailMessage
from pathlib import Path

from rich.console import Console
from rich.table import Table
from rich.text import Text

from paperwake.cli.api_client.client import ApiClient, create_api_client
from paperwake.cli.api_client.polling import wait_for_backlog, wait_for_digest
from paperwake.cli.demo.synthetic_data import (
    PaperDict,
    generate_demo_authors,
    generate_demo_catalogue,
)
from paperwake.cli.local.data_directory import DataDirectory
from paperwake.cli.local.launch_config import LaunchOptions
from paperwake.cli.local.mailbox import read_mailbox
from paperwake.cli.local.ports import find_free_port
from paperwake.cli.local.system import run_local_system
from paperwake.shared.email.plain_text import format_email_as_text
from paperwake.shared.errors import UserError

DEMO_PAPER_COUNT = 481
PREFERRED_PORTAL_PORT = 7700

console = Console(highlight=False, markup=False)


def run_demo(exit_when_done: bool) -> None:
    # Synthetic papers and email must never reach a real Redis or SMTP server.
    for name in list(os.environ):
        if name.startswith("PAPERWAKE_") and name != "PAPERWAKE_ENCODER":
            del os.environ[name]
    os.environ["PAPERWAKE_LOG_LEVEL"] = "error"
    with tempfile.TemporaryDirectory(prefix="paperwake-demo-") as temporary_directory:
        data_directory = DataDirectory(Path(temporary_directory))
        _print_heading("Starting Redis, a mailbox and nine services")
        launch_options = LaunchOptions(find_free_port(preferred=PREFERRED_PORTAL_PORT))
        with run_local_system(data_directory, launch_options) as system:
            client = create_api_client(data_directory)
            author = _run_scenario(client, data_directory)["To"].partition("@")[0]
            if not exit_when_done:
                link = client.post("sign-in-links", json={"author": author})["url"]
                console.print(
                    f"\n{system.format_startup_message()}\n\nThat author's feed, signed in: {link}",
                    soft_wrap=True,
                )
                if os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"):
                    webbrowser.open(link)
                system.supervisor.wait_until_stopped()


def _run_scenario(client: ApiClient, data_directory: DataDirectory) -> EmailMessage:
    """Run the demo's steps and return the first alert email."""
    *back_catalogue, new_paper = generate_demo_catalogue(DEMO_PAPER_COUNT, datetime.now(UTC).date())
    authors = {f"{author['id']}@example.org": author for author in generate_demo_authors()}
    _print_heading(
        f"Importing {len(back_catalogue)} synthetic papers, "
        f"and subscribing their {len(authors)} made-up authors"
    )
    client.post("papers", json=back_catalogue, params={"backfill": True})
    wait_for_backlog(client, fit=True)
    client.post(
        "subscribers",
        json=[{"author": author["id"], "email": address} for address, author in authors.items()],
    )
    wait_for_backlog(client)
    console.print(client.get("status")["model_summary"])

    _print_heading("A library pushes a new paper")
    _print_paper(new_paper)
    started_at = time.monotonic()
    client.post("papers", json=new_paper)
    wait_for_backlog(client)
    wait_for_digest(client)
    elapsed_seconds = time.monotonic() - started_at
    messages = read_mailbox(data_directory.mailbox_directory)
    if not messages:
        raise UserError("The demonstration's paper alerted nobody, which is a fault in paperwake.")

    _print_heading(
        f"{elapsed_seconds:.1f} seconds later, {len(messages)} of the "
        f"{len(authors)} subscribers have mail"
    )
    table = Table("Who", "Why", box=None, padding=(0, 2, 0, 0))
    for message in messages:
        table.add_row(
            Text(authors[message["To"]]["name"]),
            Text(re.findall("Why: (.*)", format_email_as_text(message))[0]),
        )
    console.print(table)
    _print_heading("The first of those mails")
    console.print(format_email_as_text(messages[0]).strip(), soft_wrap=True)
    return messages[0]


def _print_paper(paper: PaperDict) -> None:
    console.print(
        f"{paper['title']}\nby {', '.join(author['name'] for author in paper['authors'])}"
    )


def _print_heading(text: str) -> None:
    console.print(f"\n{text}", style="bold")
