"""Parsed taxonomy entries, and their conversion to the API's concept list."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from typing import Any

from paperwake.shared.errors import UserError


@dataclass
class TaxonomyEntry:
    id: str
    label: str
    parent: str = ""
    description: str = ""
    aliases: list[str] = field(default_factory=list)


def sort_concepts_topologically(
    entries: Iterable[TaxonomyEntry], file_name: str
) -> list[dict[str, Any]]:
    """Return the concepts, parents first. "parent" is an index into the result, or -1.

    Entries with the same id are merged, keeping the first one's label and parent.
    """
    entries_by_id: dict[str, TaxonomyEntry] = {}
    for entry in entries:
        if (first_entry := entries_by_id.setdefault(entry.id, entry)) is not entry:
            first_entry.description = first_entry.description or entry.description
            first_entry.aliases = [*first_entry.aliases, *entry.aliases]
    for entry in entries_by_id.values():
        if entry.parent and entry.parent not in entries_by_id:
            raise UserError(
                f"{file_name}: the parent {entry.parent!r} of {entry.label!r} is not in the file."
            )
    if not entries_by_id:
        raise UserError(f"{file_name}: holds no concepts.")
    parent_ids = {
        concept_id: [entry.parent] if entry.parent else []
        for concept_id, entry in entries_by_id.items()
    }
    try:
        sorted_ids = list(TopologicalSorter(parent_ids).static_order())
    except CycleError as error:
        cycle_ids = error.args[1]
        label = entries_by_id[cycle_ids[0]].label
        raise UserError(f"{file_name}: {label!r} is its own ancestor.") from None
    index_by_id = {concept_id: index for index, concept_id in enumerate(sorted_ids)}
    sorted_entries = [entries_by_id[concept_id] for concept_id in sorted_ids]
    return [
        {
            "label": entry.label,
            "parent": index_by_id.get(entry.parent, -1),
            "description": entry.description,
            "aliases": entry.aliases,
        }
        for entry in sorted_entries
    ]
