"""Parse MeSH trees. A concept's parent is its tree number without the last component."""

import re
from collections.abc import Iterator

from paperwake.cli.input.taxonomies.entries import TaxonomyEntry
from paperwake.shared.errors import UserError

_LINE_PATTERN = re.compile(r"(.+);([A-Z]\d\d(?:\.\d+)*)")


def is_mesh(text: str) -> bool:
    return bool(_LINE_PATTERN.fullmatch(text.lstrip().partition("\n")[0].strip()))


def parse_mesh_entries(text: str, file_name: str) -> Iterator[TaxonomyEntry]:
    """Parse NLM's `mtrees` format: lines of "Heading;TreeNumber"."""
    for line_number, line in enumerate(text.splitlines(), 1):
        if match := _LINE_PATTERN.fullmatch(line.strip()):
            heading, tree_number = match.groups()
            yield TaxonomyEntry(tree_number, heading, get_parent_tree_number(tree_number))
        elif line.strip():
            raise UserError(f"{file_name}:{line_number}: is not of the form Heading;TreeNumber.")


def get_parent_tree_number(tree_number: str) -> str:
    return tree_number.rpartition(".")[0]
