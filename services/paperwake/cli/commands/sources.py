"""Commands that list, trust and remove record sources."""

import sys
from datetime import datetime
from typing import Annotated
from urllib.parse import quote

import typer

from paperwake.shared.errors import UserError

sources_app = typer.Typer(help="List and trust sources, and undo a bad load.", no_args_is_help=True)


@sources_app.command("list")
def list_sources() -> None:
    """List the sources that have records or are trusted."""
    from paperwake.cli.api_client.client import create_api_client

    client = create_api_client()
    trusted_sources = client.get("trusted-sources")
    record_counts = dict.fromkeys(trusted_sources, 0) | client.get("sources")
    for name, record_count in sorted(record_counts.items()):
        print(f"{name}  {record_count:,} records{'  trusted' if name in trusted_sources else ''}")


@sources_app.command("trust")
def trust_source(name: str) -> None:
    """Apply a source's retractions, stored and future, to the readers of every source."""
    from paperwake.cli.api_client.client import create_api_client
    from paperwake.cli.api_client.polling import wait_for_backlog

    client = create_api_client()
    retraction_count = client.post(f"trusted-sources/{quote(name, safe='')}")["retractions"]
    wait_for_backlog(client)
    print(f"{name!r} now retracts for all readers. It has {retraction_count:,} retraction(s).")


@sources_app.command("untrust")
def untrust_source(name: str) -> None:
    """Limit a source's retractions, stored and future, to its own readers."""
    from paperwake.cli.api_client.client import create_api_client
    from paperwake.cli.api_client.polling import wait_for_backlog

    client = create_api_client()
    retraction_count = client.delete(f"trusted-sources/{quote(name, safe='')}")["retractions"]
    wait_for_backlog(client)
    print(
        f"{name!r} now retracts only for its own readers. "
        f"It has {retraction_count:,} retraction(s)."
    )


@sources_app.command("remove")
def remove_source(
    name: str,
    since: Annotated[
        datetime | None,
        typer.Option(
            formats=["%Y-%m-%d", "%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M", "%Y-%m-%dT%H:%M:%S"],
            metavar="TIME",
            help="Only the records first sent since this local time, such as 2025-03-01T14:30.",
        ),
    ] = None,
    skip_confirmation: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
) -> None:
    """Delete a source's records and harvesters. Works that other sources have sent stay."""
    from paperwake.cli.api_client.client import create_api_client
    from paperwake.cli.api_client.polling import wait_for_backlog

    client = create_api_client()
    query = {"since": since.astimezone().isoformat()} if since else {}
    if sys.stdin.isatty() and not skip_confirmation:
        typer.confirm(f"Delete {'those' if since else 'all'} records of {name!r}?", abort=True)
    removed_counts = client.delete(f"sources/{quote(name, safe='')}", params=query)
    if not any(removed_counts.values()):
        raise UserError(f"{name!r} has no such records; see `paperwake sources list`.")
    wait_for_backlog(client, fit=True)
    record_count = removed_counts["records"]
    harvester_count = removed_counts["harvesters"]
    print(f"Removed {record_count:,} record(s) and {harvester_count:,} harvester(s).")
