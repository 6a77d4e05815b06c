"""Options that several commands share."""

from typing import Annotated

import typer

SourceOption = Annotated[
    str, typer.Option(metavar="NAME", help="The library whose ids these are.  [default: the key's]")
]


def build_source_query(source: str) -> dict[str, str]:
    return {"source": source} if source else {}
