"""A mapping from 64-bit keys to dense indices."""

import numpy as np

from paperwake.shared.recommender.sparse.arrays import (
    IntArray,
    ensure_capacity,
    pack_keys,
    unique_sorted,
    unpack_keys,
)
from paperwake.shared.recommender.sparse.csr import jit_kernel


class IdMapping:
    """An open-addressing hash table. A dict would take ten times the memory and time.

    Index 0 represents every unknown key. That node has no edges, so it needs no special case.
    """

    def __init__(self) -> None:
        self.keys: IntArray = np.zeros(1, np.int64)
        self._size = 1
        self._table = np.zeros(2, np.int32)

    def __len__(self) -> int:
        return self._size

    def get_indices(self, keys: IntArray) -> IntArray:
        """Return the index of each of `keys`, or 0 if it is unknown. Both have shape (n,)."""
        return self._look_up_keys(keys, next_index=0)

    def add_keys(self, keys: IntArray) -> IntArray:
        """Like `get_indices`, but first assign an index to each unknown non-zero key."""
        indices = self.get_indices(keys)
        if len(new_keys := keys[(indices == 0) & (keys != 0)]):
            new_size = self._size + len(unique_sorted(new_keys))
            self.keys = ensure_capacity(self.keys, new_size)
            if 2 * new_size > len(self._table):
                self._table = np.zeros(2 ** (3 * new_size).bit_length(), np.int32)
                self._look_up_keys(self.keys[1 : self._size], next_index=1)
            indices = self._look_up_keys(keys, self._size)
            self._size = new_size
        return indices

    def get_index(self, key: int) -> int:
        return int(self.get_indices(np.array([key]))[0])

    def decode_keys(self, packed_keys: bytes) -> IntArray:
        """Return the indices, shape (n,), of n packed keys."""
        return self.get_indices(unpack_keys(packed_keys))

    def encode_keys(self, indices: IntArray) -> bytes:
        """Return the packed keys of `indices`, shape (n,)."""
        return pack_keys(self.keys[indices])

    def _look_up_keys(self, keys: IntArray, next_index: int) -> IntArray:
        return _look_up_keys(self._table, self.keys, np.array(keys, np.int64), next_index)


@jit_kernel
def _look_up_keys(
    table: IntArray, stored_keys: IntArray, keys: IntArray, next_index: int
) -> IntArray:
    """Replace each of `keys` with its index, in place.

    Unknown keys are inserted with indices from `next_index` on, unless it is 0.
    """
    mask = np.uint64(len(table) - 1)
    for index, key in enumerate(keys):
        slot = (np.uint64(key) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)) & mask
        while table[slot] and stored_keys[np.uint32(table[slot])] != key:
            slot = (slot + np.uint64(1)) & mask
        if next_index and key and not table[slot]:
            table[slot] = next_index
            stored_keys[next_index] = key
            next_index += 1
        keys[index] = table[slot]
    return keys
