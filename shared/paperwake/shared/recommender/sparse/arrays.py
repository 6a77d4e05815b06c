"""Array type aliases, array serialization, and utilities that NumPy lacks or runs slowly."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from paperwake.proto.v1.model_pb2 import Array

IntArray = NDArray[np.integer[Any]]
FloatArray = NDArray[np.floating[Any]]
BoolArray = NDArray[np.bool_]
UInt8Array = NDArray[np.uint8]


def pack_keys(keys: Iterable[int] | IntArray) -> bytes:
    """Encode `keys`, shape (n,), as little-endian int64 values."""
    return np.asarray(keys if isinstance(keys, np.ndarray) else list(keys), "<i8").tobytes()


def unpack_keys(data: bytes) -> IntArray:
    """Decode the output of `pack_keys` into a read-only array of shape (n,)."""
    return np.frombuffer(data, "<i8")


def unpack_rows(rows: Sequence[bytes], dtype: DTypeLike = "<i8") -> tuple[IntArray, NDArray[Any]]:
    """Concatenate packed arrays. Return row indices and values, both of shape (entries,)."""
    lengths = np.fromiter(map(len, rows), np.int64, len(rows)) // np.dtype(dtype).itemsize
    return np.repeat(np.arange(len(rows)), lengths), np.frombuffer(b"".join(rows), dtype)


def serialize_array(values: ArrayLike, dtype: DTypeLike) -> Array:
    """Encode `values`, of any shape, as `dtype`."""
    array = np.asarray(values, dtype)
    return Array(dtype=array.dtype.str, shape=array.shape, data=array.tobytes())


def deserialize_array(message: Array, dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """Decode an array of shape `message.shape`, or of shape (0,) if `message` is unset."""
    if not message.dtype:
        return np.zeros(0, dtype)
    return np.frombuffer(message.data, message.dtype).reshape(message.shape).astype(dtype)


def ensure_capacity(array: NDArray[Any], row_count: int) -> NDArray[Any]:
    """Return `array`, or a zero-padded copy, with at least `row_count` rows.

    Other axes keep their size. Doubling makes the amortized cost of an append constant.
    """
    if row_count <= len(array):
        return array
    resized = np.zeros((max(row_count, 2 * len(array)), *array.shape[1:]), array.dtype)
    resized[: len(array)] = array
    return resized


def l2_normalize_dense(vectors: FloatArray) -> FloatArray:
    """Scale `vectors`, shape (..., dimensions), to unit norm. Zero vectors stay zero."""
    norms: FloatArray = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return vectors / np.maximum(norms, 1e-12)


def iter_chunks[Sliceable: Sequence[Any] | NDArray[Any]](
    items: Sliceable, chunk_size: int
) -> Iterator[Sliceable]:
    """Yield slices of `items` along its first axis, of at most `chunk_size` elements."""
    for start in range(0, len(items), chunk_size):
        yield cast(Sliceable, items[start : start + chunk_size])


def unique_sorted(values: IntArray) -> IntArray:
    """`np.unique` for 1-D `values`. NumPy's hash-based integer path is several times slower."""
    sorted_values = np.sort(values)
    return np.concatenate(
        [sorted_values[:1], sorted_values[1:][sorted_values[1:] != sorted_values[:-1]]]
    )


def isin_sorted(values: IntArray, test_values: IntArray) -> BoolArray:
    """`np.isin` for 1-D arrays, five times faster on short ones.

    The mask has the shape of `values`.
    """
    if not len(test_values):
        return np.zeros(len(values), bool)
    sorted_values = np.sort(test_values)
    return np.asarray(sorted_values.take(sorted_values.searchsorted(values), mode="clip") == values)


def apply_to_unique(function: Callable[[IntArray], FloatArray], values: IntArray) -> FloatArray:
    """Return `function(values)`, shape (n, ...), computed once per distinct one of n values."""
    unique_values, inverse = np.unique(values, return_inverse=True)
    return function(unique_values)[inverse]
