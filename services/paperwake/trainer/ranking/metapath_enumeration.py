"""Enumerates the metapaths that the graph schema allows.

Lengths count relations as Lao and Cohen do. The seed set is the first relation, and "read" (from a
user to the papers that they cited) is one relation, although it is two steps here.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from paperwake.proto.v1.model_pb2 import EntityRelations
from paperwake.shared.recommender.graph.metapath import (
    ENTITY_RELATION_PREFIX,
    TIME_DECAY_STEP,
    YEAR_SEED_SET,
    MetaPath,
)

MAX_METAPATH_LENGTH = 4
MAX_METAPATH_STEPS = 8
_TIME_DECAYED_SEED_SETS = {
    "wrote": "wrote_lately",
    "cited": "cited_lately",
    "cited_lately": "cited_new",
}


class Hop(NamedTuple):
    """A sequence of steps that starts and ends at papers."""

    steps: tuple[str, ...]
    length: int


def enumerate_hops(
    entity_types: Iterable[str], entity_relations: EntityRelations, has_saves: bool
) -> list[Hop]:
    """`entity_types` may contain "tag", which stands for all entity types together."""
    relations = {
        entity_type: entity_type if entity_type == "tag" else ENTITY_RELATION_PREFIX + entity_type
        for entity_type in entity_types
    }
    steps_to_users = [("author",), ("~cites", "author"), *[("saver",)] * has_saves]
    steps_from_users = [("~author",), ("~author", "cites"), *[("~saver",)] * has_saves]
    linked_types = {
        pair
        for group in entity_relations.groups
        for pair in ((group.kind, group.other_kind), (group.other_kind, group.kind))
    }
    return [
        Hop(("cites",), 1),
        Hop(("~cites",), 1),
        *(
            Hop(outbound + inbound, 2)
            for outbound, inbound in product(steps_to_users, steps_from_users)
        ),
        *(Hop((name, f"~{name}"), 2) for name in ("word", *relations.values())),
        *(
            Hop((relations[source_type], "related", f"~{relations[target_type]}"), 3)
            for source_type, target_type in sorted(linked_types)
            if source_type in relations and target_type in relations
        ),
    ]


def enumerate_metapaths(
    hops: Sequence[Hop], max_length: int = MAX_METAPATH_LENGTH
) -> list[MetaPath]:
    def iter_step_sequences(remaining_length: int) -> Iterator[tuple[str, ...]]:
        for hop in hops:
            if hop.length <= remaining_length:
                yield hop.steps
                yield from (
                    hop.steps + suffix
                    for suffix in iter_step_sequences(remaining_length - hop.length)
                )

    user_metapaths = (
        MetaPath(seed_set, steps)
        for seed_set in ("wrote", "cited")
        for steps in iter_step_sequences(max_length - 1)
    )
    # Metapaths from the year seed set are user-independent, and are walked from each paper.
    global_metapaths = (
        MetaPath(YEAR_SEED_SET, steps)
        for steps in iter_step_sequences(max_length - 2)
        if len(steps) <= 2
    )
    return list(dict.fromkeys([*user_metapaths, *global_metapaths]))


def generate_metapath_variants(metapath: MetaPath, hops: Sequence[Hop]) -> Iterator[MetaPath]:
    """Yield variants of `metapath`: one hop longer, or with another normalization or seed set."""
    if metapath.seed_set == YEAR_SEED_SET:
        return
    yield replace(metapath, is_symmetric=not metapath.is_symmetric)
    if metapath.seed_set in _TIME_DECAYED_SEED_SETS:
        yield replace(metapath, seed_set=_TIME_DECAYED_SEED_SETS[metapath.seed_set])
    for hop in hops:
        if len(hop.steps) <= 2 and len(metapath.steps) + len(hop.steps) < MAX_METAPATH_STEPS:
            yield replace(
                metapath, steps=(*metapath.steps, TIME_DECAY_STEP, *hop.steps), is_max_pooled=False
            )
