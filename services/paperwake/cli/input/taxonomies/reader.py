"""Read a taxonomy file, detecting its format from its content."""

import re
from pathlib import Path
from typing import Any

from paperwake.cli.input.files import read_bytes, read_text
from paperwake.cli.input.tables import parse_csv_table
from paperwake.cli.input.taxonomies.entries import sort_concepts_topologically
from paperwake.cli.input.taxonomies.mesh import is_mesh, parse_mesh_entries
from paperwake.cli.input.taxonomies.table import is_taxonomy_header, parse_table_entries
from paperwake.shared.errors import UserError

FORMAT_DETECTION_CHARACTERS = 20_000


def read_taxonomy(path: Path) -> list[dict[str, Any]]:
    text = read_text(path)
    file_name = str(path)
    prefix = text[:FORMAT_DETECTION_CHARACTERS]
    if "/2004/02/skos/core#" in prefix:
        from paperwake.cli.input.taxonomies.skos import parse_skos_entries

        syntax = "xml" if re.search(r"\bxmlns(:[\w.-]+)?\s*=", prefix) else "turtle"
        return sort_concepts_topologically(
            parse_skos_entries(read_bytes(path), syntax, file_name), file_name
        )
    if is_mesh(text):
        return sort_concepts_topologically(parse_mesh_entries(text, file_name), file_name)
    if table := parse_csv_table(text, file_name, is_taxonomy_header):
        return sort_concepts_topologically(parse_table_entries(table), file_name)
    raise UserError(
        f"{file_name}: is not SKOS, MeSH trees or a table with a column named label or level1."
    )
