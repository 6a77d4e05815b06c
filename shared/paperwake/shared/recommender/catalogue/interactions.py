"""Users' interaction histories in memory, maintained from snapshots and deltas."""

from collections.abc import Sequence

import numpy as np

from paperwake.proto.v1.catalogue_pb2 import VERDICT_NONE, InteractionHistory
from paperwake.shared.recommender.sparse.arrays import IntArray, isin_sorted, unpack_rows

_ENTRY = np.dtype([("work", "<i8"), ("verdict", "u1")])


class InteractionHistories:
    def __init__(self) -> None:
        self._revisions: dict[int, int] = {}
        self._entries: dict[int, bytes] = {}  # by user key: an array of `_ENTRY`

    def apply_updates(self, updates: Sequence[InteractionHistory]) -> list[int]:
        """Apply snapshots and deltas, and return the keys of the users whom they changed.

        An update that is older than the user's revision is ignored, so duplicates are harmless.
        The first occurrences of one user's deltas must arrive in the order of their revisions.
        """
        changed_keys: dict[int, None] = {}
        for update in sorted(updates, key=lambda update: update.revision):
            if update.revision < self._revisions.get(update.key, 0):
                continue
            entries = np.array(
                [(entry.work, entry.feedback_type) for entry in update.interactions], _ENTRY
            )
            if update.is_delta:
                previous = np.frombuffer(self._entries.get(update.key, b""), _ENTRY)
                retained = previous[~isin_sorted(previous["work"], entries["work"])]
                entries = np.concatenate([retained, entries])
            self._entries[update.key] = entries[entries["verdict"] != VERDICT_NONE].tobytes()
            self._revisions[update.key] = update.revision
            changed_keys[update.key] = None
        return list(changed_keys)

    def get_entries(self, user_keys: Sequence[int]) -> tuple[IntArray, IntArray, IntArray]:
        """Return three arrays of shape (entries,): row in `user_keys`, work key, feedback type."""
        rows, entries = unpack_rows([self._entries[key] for key in user_keys], _ENTRY)
        return rows, np.ascontiguousarray(entries["work"]), entries["verdict"]
