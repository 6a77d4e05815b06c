"""Commands about subscribers: their feeds, their feedback and their alerts."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated
from urllib.parse import quote

import typer

from paperwake.cli.commands.options import SourceOption, build_source_query
from paperwake.shared.errors import UserError
from paperwake.shared.recommender.ranking.methods import HYBRID_METHOD, RANKING_METHODS

# Large enough for one request, so that the gateway can detect two rows about one author.
SUBSCRIBER_BATCH_SIZE = 10**6
FEEDBACK_BATCH_SIZE = 10_000


class FeedOutputFormat(StrEnum):
    table = "table"
    json = "json"
    trec = "trec"
    bibtex = "bibtex"


def upload_subscribers(
    file: Annotated[
        Path,
        typer.Argument(metavar="FILE.csv", help="Columns author, email and, optionally, cadence."),
    ],
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show whom each row matches, and store nothing.")
    ] = False,
    source: SourceOption = "",
) -> None:
    """Subscribe authors. You vouch for the addresses."""
    from paperwake.cli.api_client.client import create_api_client
    from paperwake.cli.api_client.upload import upload_rows
    from paperwake.cli.input.tables import read_csv_table

    query = build_source_query(source) | ({"dry_run": "true"} if dry_run else {})
    status_counts = upload_rows(
        create_api_client(),
        "subscribers",
        read_csv_table(file, ("author", "email")),
        SUBSCRIBER_BATCH_SIZE,
        query,
    )
    status_labels = {
        "no papers": "with no papers yet",
        "unsubscribed": "left unsubscribed",
        "suspended": "left suspended",
        "signed up": "signed up already",
        "refused": "refused",
    }
    details = ", ".join(
        f"{status_counts[status]:,} {label}"
        for status, label in status_labels.items()
        if status_counts[status]
    )
    verb = "Would subscribe" if dry_run else "Subscribed"
    subscribed_count = status_counts["subscribed"] + status_counts["no papers"]
    print(f"{verb} {subscribed_count:,}" + (f" ({details})." if details else "."))
    raise typer.Exit(bool(status_counts["refused"]))


def show_alert_diagnostics(
    author: Annotated[str, typer.Argument(help="An id, an ORCID or a name.")],
    paper: Annotated[str, typer.Argument(help="Its id, or a public one such as its DOI.")],
    source: SourceOption = "",
) -> None:
    """Say why an author was, or was not, alerted to a paper."""
    from paperwake.cli.api_client.client import create_api_client

    query = {"paper": paper, **build_source_query(source)}
    path = f"authors/{quote(author, safe='', errors='replace')}/why"
    diagnostics = create_api_client().get(path, params=query)
    print(*diagnostics["sentences"], sep="\n")


def upload_feedback(
    file: Annotated[
        Path,
        typer.Argument(
            metavar="FILE.csv", help="Columns author, paper and, optionally, verdict and date."
        ),
    ],
    source: SourceOption = "",
) -> None:
    """Record what readers did. The verdict is view, save, like, dislike or none."""
    from paperwake.cli.api_client.client import create_api_client
    from paperwake.cli.api_client.upload import upload_rows
    from paperwake.cli.input.tables import read_csv_table

    table = read_csv_table(file, ("author", "paper"))
    status_counts = upload_rows(
        create_api_client(), "feedback", table, FEEDBACK_BATCH_SIZE, build_source_query(source)
    )
    print(
        f"Recorded {status_counts['recorded']:,}"
        + (f" ({status_counts['refused']:,} refused)." if status_counts["refused"] else ".")
    )
    raise typer.Exit(bool(status_counts["refused"]))


def show_feeds(
    authors: Annotated[
        list[str] | None, typer.Argument(metavar="AUTHOR...", help="An id, an ORCID or a name.")
    ] = None,
    authors_file: Annotated[
        Path | None, typer.Option("--authors", help="A file with one author a line.")
    ] = None,
    since: Annotated[
        str,
        typer.Option(
            metavar="DATE", help="Rank every paper from this date or year on, for any author."
        ),
    ] = "",
    top: Annotated[int, typer.Option(min=1, max=1_000_000)] = 10,
    method: Annotated[
        str, typer.Option(help=f"One of {', '.join(RANKING_METHODS)}.")
    ] = HYBRID_METHOD,
    output_format: Annotated[
        FeedOutputFormat, typer.Option("--format", case_sensitive=False)
    ] = FeedOutputFormat.table,
    source: SourceOption = "",
) -> None:
    """Show a subscriber's feed, with the reason for each recommendation."""
    from paperwake.cli.api_client.client import create_api_client
    from paperwake.cli.api_client.feeds import fetch_feeds, print_feeds
    from paperwake.cli.input.files import read_text

    file_authors = read_text(authors_file).splitlines() if authors_file else []
    stripped_authors = (author.strip() for author in [*(authors or []), *file_authors])
    requested_authors = list(dict.fromkeys(filter(None, stripped_authors)))
    if not requested_authors:
        raise UserError("Name an author, or a file of them with --authors.")
    feeds = fetch_feeds(
        create_api_client(),
        requested_authors,
        build_source_query(source),
        top=top,
        since=since,
        method=method,
        bare=output_format is FeedOutputFormat.trec,
    )
    print_feeds(feeds, output_format, method)


def print_sign_in_link(
    author: Annotated[str, typer.Argument(help="An id, an ORCID or a name.")],
    source: SourceOption = "",
) -> None:
    """Print a link that opens a subscriber's portal, once."""
    from paperwake.cli.api_client.client import create_api_client

    response = create_api_client().post(
        "sign-in-links", json={"author": author}, params=build_source_query(source)
    )
    print(response["url"])
