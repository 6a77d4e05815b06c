"""Conversions between gRPC messages and catalogue indices or feature tensors."""

import numpy as np

from paperwake.proto.v1 import signals_pb2
from paperwake.proto.v1.signals_pb2 import ComputeFeaturesRequest, GetEvidenceRequest
from paperwake.shared.recommender.catalogue.catalogue import Catalogue
from paperwake.shared.recommender.ranking.quantization import FeatureTensor
from paperwake.shared.recommender.sparse.arrays import IntArray

_WARM_UP_BATCH_SIZE = 8


def decode_user_papers(
    request: GetEvidenceRequest, catalogue: Catalogue
) -> tuple[IntArray, list[IntArray]]:
    """Return the user indices, shape (users,), and a 1-D array of paper indices per user."""
    users = catalogue.people.get_indices(
        np.array([entry.user_key for entry in request.user_works], np.int64)
    )
    return users, [
        catalogue.papers.get_indices(np.array(entry.works, np.int64))
        for entry in request.user_works
    ]


def build_warm_up_request(catalogue: Catalogue) -> ComputeFeaturesRequest | None:
    """Return a request for a few subscribers and recent papers, or None if either is absent."""
    users = np.flatnonzero(catalogue.is_subscribed)[:_WARM_UP_BATCH_SIZE]
    papers = catalogue.select_papers()[:_WARM_UP_BATCH_SIZE]
    request = ComputeFeaturesRequest(
        user_keys=catalogue.people.encode_keys(users), works=catalogue.papers.encode_keys(papers)
    )
    return request if len(users) and len(papers) else None


def serialize_features(features: FeatureTensor) -> signals_pb2.ComputeFeaturesResponse:
    """Encode each matrix with its own shape, which broadcasts to (users, papers)."""
    message = signals_pb2.ComputeFeaturesResponse(feature_names=features.names)
    for matrix in features.matrices:
        message.matrices.add(shape=matrix.shape, data=matrix.tobytes())
    return message


def deserialize_features(
    message: signals_pb2.ComputeFeaturesResponse, shape: tuple[int, int]
) -> FeatureTensor:
    """Decode `message` into a tensor whose matrices broadcast to `shape`, (users, papers)."""
    matrices = [
        np.frombuffer(matrix.data, np.uint8).reshape(matrix.shape) for matrix in message.matrices
    ]
    return FeatureTensor(list(message.feature_names), matrices, shape)
