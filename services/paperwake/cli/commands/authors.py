"""Commands that find, merge and split authors."""

import sys
from typing import Annotated, Any

import typer

from paperwake.cli.commands.options import SourceOption, build_source_query
from paperwake.shared.errors import UserError

authors_app = typer.Typer(help="Find, merge and split people.", no_args_is_help=True)


@authors_app.command("find")
def find_authors(
    author: Annotated[str, typer.Argument(help="An id, an ORCID or a name.")],
    paper_count: Annotated[
        int, typer.Option("--papers", min=0, help="How many to show of each.")
    ] = 3,
    source: SourceOption = "",
) -> None:
    """Show everyone who could be meant, with their ids and latest papers."""
    from paperwake.cli.api_client.client import create_api_client

    query = {"q": author, "papers": paper_count, **build_source_query(source)}
    if not (matches := create_api_client().get("authors", params=query)):
        raise UserError(f"No author has the id, ORCID or name {author!r}.")
    print(*map(_format_author, matches), sep="\n\n")


@authors_app.command("merge")
def merge_authors(
    author_ids: Annotated[list[str], typer.Argument(metavar="AUTHOR AUTHOR...")],
    source: SourceOption = "",
) -> None:
    """Make them one person. Later records do not undo it."""
    from paperwake.cli.api_client.client import create_api_client

    merged_author = create_api_client().post(
        "authors/merges", json={"authors": author_ids}, params=build_source_query(source)
    )
    print(_format_author(merged_author))
    if merged_author["warning"]:
        print(merged_author["warning"], file=sys.stderr)


@authors_app.command("split")
def split_author(
    author: str,
    papers: Annotated[list[str], typer.Argument(metavar="PAPER...")],
    source: SourceOption = "",
) -> None:
    """Give these of an author's papers to a new person. Later records do not undo it."""
    from paperwake.cli.api_client.client import create_api_client

    body = {"author": author, "papers": papers}
    new_author = create_api_client().post(
        "authors/splits", json=body, params=build_source_query(source)
    )
    print(_format_author(new_author))


def _format_author(author: dict[str, Any]) -> str:
    author_ids = ", ".join([author["id"], *author["other_ids"]])
    names = "; ".join(author["names"])
    paper_lines = (
        f"  {paper['published'][:4]:<4}  {paper['id']}  {paper['title']}"
        for paper in author["papers"]
    )
    return "\n".join([f"{author_ids}  {names}  ({author['paper_count']:,} paper(s))", *paper_lines])
