"""Commands that read files of papers."""

from pathlib import Path
from typing import Annotated

import typer

from paperwake.cli.commands.options import SourceOption, build_source_query
from paperwake.shared.errors import UserError

FilesArgument = Annotated[
    list[Path],
    typer.Argument(
        metavar="FILE...", help="JSON, XML, BibTeX, RIS, MEDLINE or CSV, plain or gzipped."
    ),
]


def convert_files(files: FilesArgument) -> None:
    """Print files' records as JSON Lines. Needs no server."""
    from paperwake.cli.input.records import print_records

    raise typer.Exit(bool(print_records(files)))


def import_files(files: FilesArgument, source: SourceOption = "") -> None:
    """Load a back catalogue. It alerts nobody."""
    _upload_papers(files, backfill=True, wait=True, source=source)


def push_files(
    files: FilesArgument,
    wait: Annotated[
        bool, typer.Option("--wait", help="Return when they are in the feeds.")
    ] = False,
    backfill: Annotated[bool, typer.Option("--backfill", help="Alert nobody.")] = False,
    source: SourceOption = "",
) -> None:
    """Send new papers. Succeeds only if they are durably stored."""
    _upload_papers(files, backfill, wait, source)


def _upload_papers(files: list[Path], backfill: bool, wait: bool, source: str) -> None:
    from paperwake.cli.api_client.client import create_api_client
    from paperwake.cli.api_client.polling import wait_for_backlog
    from paperwake.cli.api_client.upload import upload_files

    client = create_api_client()
    initial_dead_letter_count = client.get("status")["dead_letters"]
    summary = upload_files(client, files, {"backfill": backfill, **build_source_query(source)})
    print(summary, flush=True)
    if wait:
        wait_for_backlog(client, fit=backfill)
        new_dead_letter_count = client.get("status")["dead_letters"] - initial_dead_letter_count
        if new_dead_letter_count > 0:
            raise UserError(
                f"{new_dead_letter_count:,} event(s) could not be processed; "
                "see `paperwake dead-letters`."
            )
    raise typer.Exit(summary.has_errors)
