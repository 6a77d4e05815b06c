"""Scales raw features and quantizes each value to one byte, in which 0 means absent."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from paperwake.proto.v1.model_pb2 import FeatureScale
from paperwake.shared.recommender.sparse.arrays import FloatArray, UInt8Array
from paperwake.shared.recommender.sparse.csr import jit_kernel

QUANTIZATION_LEVELS_PER_UNIT = 24
SIGNED_FEATURE_OFFSET = 4  # in standard deviations
# For a feature that was 0 for every pair when the model was fitted.
_FALLBACK_SCALE = FeatureScale(mean=1e-4, deviation=0.1)
# log(1 + x) is looked up by the leading bits of 1 + x, accurate to 1/40 of a quantization level.
_FLOAT_ONE_BITS = np.float32(1).view(np.uint32)
_MAX_SCALED_VALUE = np.float32(60_000)
_DROPPED_BITS = 13
_LOG_TABLE_INPUTS = (_FLOAT_ONE_BITS + (np.arange(2**14, dtype=np.uint32) << _DROPPED_BITS)).view(
    np.float32
)
_LOG_TABLE = np.minimum(
    np.log(_LOG_TABLE_INPUTS) * QUANTIZATION_LEVELS_PER_UNIT + 0.51, 255
).astype(np.uint8)


class RawFeature(NamedTuple):
    """A feature whose `values` have shape (users, papers), (1, papers) or (users, 1)."""

    name: str
    values: FloatArray
    # True for a cosine; False for a non-negative, heavy-tailed value.
    is_signed: bool = False


class FeatureTensor(NamedTuple):
    names: list[str]
    matrices: Sequence[UInt8Array]  # one per name; each broadcasts to `shape`
    shape: tuple[int, int]  # (users, papers)

    @property
    def quantized_values(self) -> UInt8Array:
        """All matrices as one array of shape (features, users, papers)."""
        return np.stack([np.broadcast_to(matrix, self.shape) for matrix in self.matrices])

    def concatenate(self, other: FeatureTensor) -> FeatureTensor:
        """Append the features of `other`, which has the same shape (users, papers)."""
        return FeatureTensor(
            self.names + other.names, [*self.matrices, *other.matrices], self.shape
        )


def compute_feature_scales(features: Iterable[RawFeature]) -> list[FeatureScale]:
    """Return the scale of each feature that has a non-zero value, whatever its shape."""
    return [
        FeatureScale(signal=name, mean=values.mean(dtype=float), deviation=values.std(dtype=float))
        for name, values, _ in features
        if values.any()
    ]


def quantize_features(
    features: Iterable[RawFeature], scales: Mapping[str, FeatureScale], shape: tuple[int, int]
) -> FeatureTensor:
    """Quantize `features`, whose values broadcast to `shape`, (users, papers).

    A feature that quantizes to all zeros is stored with shape (1, 1).
    """
    names = []
    matrices = []
    for feature in features:
        names.append(feature.name)
        quantized = _quantize_feature(feature, scales.get(feature.name, _FALLBACK_SCALE))
        matrices.append(quantized if quantized.any() else quantized[:1, :1])
    return FeatureTensor(names, matrices, shape)


def _quantize_feature(feature: RawFeature, scale: FeatureScale) -> UInt8Array:
    values = np.ascontiguousarray(feature.values, np.float32)
    quantized = np.empty(values.shape, np.uint8)
    if feature.is_signed:
        factor = QUANTIZATION_LEVELS_PER_UNIT / max(scale.deviation, 1e-6)
        shift = SIGNED_FEATURE_OFFSET * QUANTIZATION_LEVELS_PER_UNIT + 0.5 - scale.mean * factor
        _quantize_linear(values.ravel(), np.float32(factor), np.float32(shift), quantized.ravel())
    else:
        factor = 1 / max(scale.mean, 1e-30)
        _quantize_logarithmic(values.ravel(), np.float32(factor), _LOG_TABLE, quantized.ravel())
    return quantized


@jit_kernel
def _quantize_linear(
    values: FloatArray, factor: np.float32, shift: np.float32, quantized: UInt8Array
) -> None:
    for index in range(len(values)):
        level = min(max(values[index] * factor + shift, np.float32(0)), np.float32(255))
        quantized[index] = np.uint8(level) if values[index] != 0 else 0


@jit_kernel
def _quantize_logarithmic(
    values: FloatArray, factor: np.float32, table: UInt8Array, quantized: UInt8Array
) -> None:
    for index in range(len(values)):
        shifted_value = np.float32(
            min(max(values[index] * factor, np.float32(0)), _MAX_SCALED_VALUE) + np.float32(1)
        )
        quantized[index] = table[
            np.uint32((shifted_value.view(np.uint32) - _FLOAT_ONE_BITS) >> _DROPPED_BITS)
        ]
