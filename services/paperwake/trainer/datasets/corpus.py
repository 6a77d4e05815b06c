"""The input of a fit, and lazily loaded views of it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import overload

import numpy as np

from paperwake.proto.v1.catalogue_pb2 import InteractionHistory, Record, Work
from paperwake.proto.v1.model_pb2 import EntityRelations, TaxonomyDefinition
from paperwake.shared.recommender.content.content_store import ContentStore
from paperwake.shared.recommender.sparse.arrays import IntArray, iter_chunks, unique_sorted
from paperwake.shared.recommender.text.text_model import TextModel

CONTENT_LOAD_BATCH_SIZE = 4096


class LazyWorkSequence(Sequence[Work]):
    """Loads each work on access. A parsed work takes three times the memory of its bytes."""

    def __init__(self, length: int, load_work: Callable[[int], Work]) -> None:
        self._indices = range(length)
        self._load_work = load_work

    def __len__(self) -> int:
        return len(self._indices)

    @overload
    def __getitem__(self, index: int) -> Work: ...

    @overload
    def __getitem__(self, index: slice) -> list[Work]: ...

    def __getitem__(self, index: int | slice) -> Work | list[Work]:
        if isinstance(index, slice):
            return list(map(self._load_work, self._indices[index]))
        return self._load_work(index)


@dataclass(frozen=True)
class Corpus:
    """All training input, held in memory."""

    works: Sequence[Work]
    records: Mapping[int, Record]  # by work key; needed only for `sample_works_with_text`
    interaction_histories: Sequence[InteractionHistory] = ()
    taxonomy_definition: TaxonomyDefinition = field(default_factory=TaxonomyDefinition)
    entity_relations: EntityRelations = field(default_factory=EntityRelations)


class LazyContentStore(ContentStore):
    """Computes content features on first access, since a fit reads little of a large catalogue."""

    def __init__(
        self, text_model: TextModel, works: Sequence[Work], papers: IntArray, capacity: int
    ) -> None:
        super().__init__(text_model, version=-1)
        self.reserve_capacity(capacity)
        self._works = works
        # Each paper's index in `works`, or -1 if there is nothing left to load.
        self._unloaded_indices = np.full(capacity, -1)
        self._unloaded_indices[papers] = np.arange(len(works))

    def _ensure_loaded(self, papers: IntArray) -> None:
        for batch in iter_chunks(
            unique_sorted(papers[self._unloaded_indices[papers] >= 0]), CONTENT_LOAD_BATCH_SIZE
        ):
            works = [self._works[index] for index in self._unloaded_indices[batch].tolist()]
            self.apply_works(batch, works, len(self._unloaded_indices))
            self._unloaded_indices[batch] = -1
