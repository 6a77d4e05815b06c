"""A work's alias keys: its DOI, its arXiv id, and the ids of the records merged into it."""

from collections.abc import Sequence

import numpy as np

from paperwake.proto.v1.catalogue_pb2 import Work
from paperwake.shared.recommender.sparse.arrays import IntArray, unpack_keys


class AliasTable:
    def __init__(self) -> None:
        self._work_by_alias: dict[int, int] = {}
        self._aliases_by_work: dict[int, bytes] = {}

    def apply_works(self, works: Sequence[Work]) -> tuple[IntArray, IntArray]:
        """Return the aliases of the changed works and their work keys, both of shape (n,)."""
        added = []
        for work in works:
            if work.aliases == self._aliases_by_work.get(work.key, b""):
                continue
            for alias in unpack_keys(self._aliases_by_work.pop(work.key, b"")).tolist():
                if self._work_by_alias.get(alias) == work.key:
                    del self._work_by_alias[alias]
            self._aliases_by_work[work.key] = work.aliases
            added += [(alias, work.key) for alias in unpack_keys(work.aliases).tolist()]
        self._work_by_alias.update(added)
        aliases, work_keys = np.array(added, np.int64).reshape(-1, 2).T
        return aliases, work_keys

    def resolve_keys(self, keys: IntArray) -> IntArray:
        """Replace each alias in `keys`, shape (n,), with its canonical key."""
        work_by_alias = self._work_by_alias
        return (
            np.array([work_by_alias.get(key, key) for key in keys.tolist()], np.int64)
            if work_by_alias
            else keys
        )
