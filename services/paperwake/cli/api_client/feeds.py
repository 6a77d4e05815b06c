"""Fetch feeds, and print them in each format."""

import json
import shutil
import textwrap
from collections.abc import Iterable, Iterator
from typing import Any

from paperwake.cli.api_client.client import ApiClient
from paperwake.cli.output.progress import create_progress_bars

FeedDict = dict[str, Any]

MAX_AUTHORS_PER_REQUEST = 1000
MAX_RECOMMENDATIONS_PER_REQUEST = 200_000
MAX_TABLE_WIDTH = 110
MAX_DISPLAYED_AUTHORS = 4


def fetch_feeds(
    client: ApiClient, authors: list[str], params: dict[str, str], top: int, **body_fields: Any
) -> list[FeedDict]:
    """Fetch the `top` recommendations of each author. `body_fields` go into each request."""
    batch_size = max(1, min(MAX_AUTHORS_PER_REQUEST, MAX_RECOMMENDATIONS_PER_REQUEST // top))
    feeds = []
    with create_progress_bars() as progress:
        for start in progress.track(range(0, len(authors), batch_size), description="Ranking"):
            feeds += client.post(
                "feeds",
                params=params,
                json={"authors": authors[start : start + batch_size], "top": top, **body_fields},
            )["feeds"]
    return feeds


def print_feeds(feeds: list[FeedDict], output_format: str, method: str) -> None:
    lines: Iterable[str] = {
        "table": _format_table(feeds),
        "json": (json.dumps(feed, ensure_ascii=False) for feed in feeds),
        "trec": _format_trec_run(feeds, method),
        "bibtex": _format_bibtex_entries(feeds),
    }[output_format]
    print("".join(f"{line}\n" for line in lines), end="")


def _format_table(feeds: list[FeedDict]) -> Iterator[str]:
    width = min(shutil.get_terminal_size().columns, MAX_TABLE_WIDTH)
    for feed in feeds:
        yield f"{feed['author']}\n" + (
            ""
            if feed["picks"]
            else "  Nothing: they have no papers yet, or nobody else has a recent one.\n"
        )
        for rank, recommendation in enumerate(feed["picks"], 1):
            authors = ", ".join(recommendation["authors"][:MAX_DISPLAYED_AUTHORS])
            if len(recommendation["authors"]) > MAX_DISPLAYED_AUTHORS:
                authors += " and others"
            metadata = " · ".join(
                filter(None, [authors, recommendation["published"], recommendation["id"]])
            )
            indent = f"{rank:>3} {recommendation['score']:>6.2f}  "
            for text in filter(None, [recommendation["title"], metadata, recommendation["reason"]]):
                yield textwrap.fill(
                    text, width, initial_indent=indent, subsequent_indent=" " * len(indent)
                )
                indent = " " * len(indent)
            yield ""


def _format_trec_run(feeds: list[FeedDict], method: str) -> Iterator[str]:
    for feed in feeds:
        author = "_".join(feed["author"].split())  # the format has no quoting
        for rank, recommendation in enumerate(feed["picks"], 1):
            paper_id = recommendation["id"].replace(" ", "_")
            yield f"{author} Q0 {paper_id} {rank} {recommendation['score']} {method}"


def _format_bibtex_entries(feeds: list[FeedDict]) -> Iterator[str]:
    from paperwake.proto.v1.catalogue_pb2 import Author, Record
    from paperwake.shared.records.exports import format_bibtex

    recommendations_by_id = {
        recommendation["id"]: recommendation for feed in feeds for recommendation in feed["picks"]
    }
    for recommendation in recommendations_by_id.values():
        fields = {
            name: recommendation[name]
            for name in ("id", "title", "venue", "published", "type", "doi", "url")
        }
        record = Record(authors=[Author(name=name) for name in recommendation["authors"]], **fields)
        yield format_bibtex([record])[:-1]  # `print_feeds` adds the final newline
