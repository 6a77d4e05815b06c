"""The heterogeneous graph: the catalogue, plus title words and tags as further node types."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from paperwake.proto.v1.catalogue_pb2 import Work
from paperwake.proto.v1.model_pb2 import EntityRelations
from paperwake.shared.recommender.catalogue.catalogue import HUB_AUTHOR_COUNT, HUB_DEGREE, Catalogue
from paperwake.shared.recommender.graph.metapath import ENTITY_RELATION_PREFIX
from paperwake.shared.recommender.sparse.adjacency import Adjacency, BidirectionalAdjacency
from paperwake.shared.recommender.sparse.arrays import (
    FloatArray,
    IntArray,
    unpack_keys,
    unpack_rows,
)
from paperwake.shared.recommender.sparse.id_mapping import IdMapping


class DirectedRelation(NamedTuple):
    """One direction of a relation."""

    outgoing: Adjacency
    incoming: Adjacency
    max_out_degree: int
    max_in_degree: int
    target_count: int  # the number of nodes of the target type


class Graph:
    def __init__(
        self,
        entity_types: Iterable[str] = (),
        entity_relations: EntityRelations | None = None,
        catalogue: Catalogue | None = None,
    ) -> None:
        """Every tag is in the relation "tag"; only `entity_types` get a relation each."""
        self.catalogue = catalogue or Catalogue()
        self._words = IdMapping()
        self._tags = IdMapping()
        relation_names = (
            "word",
            "tag",
            *sorted(
                ENTITY_RELATION_PREFIX + entity_type for entity_type in {"venue", *entity_types}
            ),
        )
        self._label_relations = {name: BidirectionalAdjacency() for name in relation_names}
        self._related_tags = Adjacency()
        self._cache: dict[Hashable, dict[int, float]] = {}
        self._cache_modification_count = 0
        for group in entity_relations.groups if entity_relations else ():
            tags, other_tags = (
                self._tags.add_keys(unpack_keys(keys)) for keys in (group.keys, group.other_keys)
            )
            self._related_tags.reserve_capacity(len(self._tags))
            self._related_tags.add_edges(np.r_[tags, other_tags], np.r_[other_tags, tags])

    def apply_works(self, works: Sequence[Work]) -> None:
        papers, works = self.catalogue.apply_works(works)
        tags = [
            {entity_type: work.tags[entity_type] for entity_type in work.tags} for work in works
        ]
        for name, relation in self._label_relations.items():
            rows, keys = unpack_rows(_get_label_keys(works, tags, name))
            id_mapping = self._words if name == "word" else self._tags
            nodes = id_mapping.add_keys(keys)
            relation.reserve_capacity(len(self.catalogue.papers), len(id_mapping))
            relation.replace_edges(papers, rows, nodes)

    def get_or_compute(
        self, cache_key: Hashable, papers: IntArray, compute: Callable[[IntArray], FloatArray]
    ) -> FloatArray:
        """Return a value per paper, shape (papers,), cached until the catalogue is modified."""
        if self._cache_modification_count != self.catalogue.modification_count:
            self._cache = {}
            self._cache_modification_count = self.catalogue.modification_count
        cached = self._cache.setdefault(cache_key, {})
        if missing := [paper for paper in dict.fromkeys(papers.tolist()) if paper not in cached]:
            cached.update(zip(missing, compute(np.array(missing)).tolist(), strict=True))
        return np.array([cached[paper] for paper in papers.tolist()])

    def get_relation(self, step: str) -> DirectedRelation:
        catalogue = self.catalogue
        name = step.removeprefix("~")
        max_degree = HUB_DEGREE
        if name == "related":
            self._related_tags.reserve_capacity(len(self._tags))
            return DirectedRelation(
                self._related_tags, self._related_tags, max_degree, max_degree, len(self._tags)
            )
        if name == "cites":
            id_mapping = catalogue.papers
            outgoing = catalogue.citation.forward
            incoming = catalogue.citation.backward
        elif name in ("author", "owner"):
            relation = catalogue.authorship if name == "author" else catalogue.ownership
            id_mapping = catalogue.people
            outgoing = relation.forward
            incoming = relation.backward
            max_degree = HUB_AUTHOR_COUNT
        elif name == "saver":
            id_mapping = catalogue.people
            outgoing = catalogue.saves.backward
            incoming = catalogue.saves.forward
        else:
            id_mapping = self._words if name == "word" else self._tags
            relation = self._label_relations[name]
            # Other relations and users' saves also add nodes.
            relation.reserve_capacity(len(catalogue.papers), len(id_mapping))
            outgoing = relation.forward
            incoming = relation.backward
        if step == name:
            return DirectedRelation(outgoing, incoming, max_degree, HUB_DEGREE, len(id_mapping))
        return DirectedRelation(incoming, outgoing, HUB_DEGREE, max_degree, len(catalogue.papers))


def _get_label_keys(
    works: Sequence[Work], tags: list[dict[str, bytes]], relation: str
) -> list[bytes]:
    if relation == "word":
        return [work.title_words for work in works]
    if relation == "tag":
        return [
            b"".join([keys for entity_type, keys in work_tags.items() if entity_type != "venue"])
            for work_tags in tags
        ]
    entity_type = relation.removeprefix(ENTITY_RELATION_PREFIX)
    return [work_tags.get(entity_type, b"") for work_tags in tags]
