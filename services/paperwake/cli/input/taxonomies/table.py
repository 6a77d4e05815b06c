"""Parse tabular taxonomies: one concept per row, with a parent, tree number or levels."""

from collections.abc import Iterator
from dataclasses import replace

from paperwake.cli.input.tables import CsvTable
from paperwake.cli.input.taxonomies.entries import TaxonomyEntry
from paperwake.cli.input.taxonomies.mesh import get_parent_tree_number

# Column names, normalized as in `CsvTable`. In each tuple, the first one in the file is used.
_LABEL_COLUMNS = (
    "label",
    "name",
    "preflabel",
    "topicname",
    "displayname",
    "heading",
    "concept",
    "topic",
)
_ID_COLUMNS = ("id", "code", "notation", "topicid")
_PARENT_COLUMNS = ("parent", "parentid", "broader")
_DESCRIPTION_COLUMNS = ("keywords", "description", "summary", "definition")  # all are used
# Ordered from the root: generic names, OpenAlex's and arXiv's.
_LEVEL_COLUMNS = (
    *((f"level{level}",) for level in range(1, 10)),
    ("domainname", "domain"),
    ("fieldname", "field"),
    ("subfieldname", "subfield"),
    ("group",),
    ("archivelabel", "archive"),
)


def is_taxonomy_header(header: list[str]) -> bool:
    return any(column in header for column in (*_LABEL_COLUMNS, "level1"))


def parse_table_entries(table: CsvTable) -> Iterator[TaxonomyEntry]:
    rows = list(table.get_validated_rows().values())
    alias_ids: dict[str, list[str]] = {}
    for row in rows:
        alias_ids.setdefault(row.get("aliasof", ""), []).append(_get_cell(row, _ID_COLUMNS))
    ids_by_label = {
        _get_cell(row, _LABEL_COLUMNS): _get_cell(row, _ID_COLUMNS)
        for row in rows
        if _get_cell(row, _LABEL_COLUMNS)
    }
    concept_ids = set(ids_by_label.values())
    has_level_column = any(
        column in table.header for columns in _LEVEL_COLUMNS for column in columns
    )
    has_parent_column = any(column in table.header for column in _PARENT_COLUMNS)
    for row in rows:
        if row.get("aliasof"):
            continue
        concept_id = _get_cell(row, _ID_COLUMNS)
        tree_number = row.get("treenumber", "")
        aliases = [concept_id, *alias_ids.get(concept_id, ())] if concept_id else []
        if "topicid" in row:
            aliases.append(f"T{concept_id}")  # the form of a topic id in OpenAlex works
        description = ". ".join(filter(None, map(row.get, _DESCRIPTION_COLUMNS)))
        if has_level_column and not has_parent_column:
            yield from _parse_level_entries(row, description, aliases)
            continue
        label = _get_cell(row, _LABEL_COLUMNS) or concept_id
        parent = _get_cell(row, _PARENT_COLUMNS) or get_parent_tree_number(tree_number)
        if parent not in concept_ids:
            parent = ids_by_label.get(parent) or parent
        yield TaxonomyEntry(tree_number or concept_id or label, label, parent, description, aliases)


def _parse_level_entries(
    row: dict[str, str], description: str, aliases: list[str]
) -> Iterator[TaxonomyEntry]:
    cells = (_get_cell(row, columns) for columns in (*_LEVEL_COLUMNS, _LABEL_COLUMNS))
    # Deduplicated, because an arXiv archive may have the same label as its only category.
    labels = list(dict.fromkeys(filter(None, cells)))
    for depth, label in enumerate(labels, 1):
        entry = TaxonomyEntry("\0".join(labels[:depth]), label, "\0".join(labels[: depth - 1]))
        if depth == len(labels):
            entry = replace(entry, description=description, aliases=aliases)
        yield entry


def _get_cell(row: dict[str, str], columns: tuple[str, ...]) -> str:
    return next((row[column] for column in columns if column in row), "")
