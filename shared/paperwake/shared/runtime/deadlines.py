"""The timeout of each gRPC method, which grows with the size of its request.

A timeout bounds a call to a process that runs but makes no progress. It allows for kernel
compilation and for a bulk call that holds the read model's lock. Keepalive pings (see
`grpc_transport`) detect a frozen or unreachable process much sooner.
"""

from collections.abc import Callable
from typing import Any

from paperwake.proto.v1.graph_walk_pb2 import GetAffectedEntitiesRequest
from paperwake.proto.v1.notifier_pb2 import PreviewDigestsRequest
from paperwake.proto.v1.ranker_pb2 import GetFeedsRequest, SelectDigestPapersRequest
from paperwake.proto.v1.signals_pb2 import (
    ComputeFeaturesRequest,
    GetCandidatePapersRequest,
    GetCandidateUsersRequest,
    GetEvidenceRequest,
)

# A caller's base timeout exceeds its dependency's, so that the nested call can be retried.
READ_MODEL_TIMEOUT_SECONDS = 20
RANKER_TIMEOUT_SECONDS = 50
NOTIFIER_TIMEOUT_SECONDS = 60
TEST_EMAIL_TIMEOUT_SECONDS = 120

# About ten times the costs in a catalogue of a million papers.
TIMEOUT_SECONDS_PER_USER = 0.25
TIMEOUT_SECONDS_PER_WORK = 0.25
TIMEOUT_SECONDS_PER_SCORED_PAIR = 5e-5
TIMEOUT_SECONDS_PER_EXPLAINED_PAIR = 0.01
TIMEOUT_SECONDS_PER_FULL_RANKING = 2  # for one user, without a stored feed

_KEY_BYTES = 8
_CANDIDATES_PER_SEARCH = 256


def _count_keys(packed_keys: bytes) -> int:
    return len(packed_keys) // _KEY_BYTES


def _get_candidate_users_timeout(request: GetCandidateUsersRequest) -> float:
    search_count = max(1, request.limit / _CANDIDATES_PER_SEARCH)
    return (
        READ_MODEL_TIMEOUT_SECONDS
        + _count_keys(request.works) * search_count * TIMEOUT_SECONDS_PER_WORK
    )


def _get_candidate_papers_timeout(request: GetCandidatePapersRequest) -> float:
    return READ_MODEL_TIMEOUT_SECONDS + _count_keys(request.user_keys) * TIMEOUT_SECONDS_PER_USER


def _get_scoring_timeout(request: ComputeFeaturesRequest) -> float:
    user_seconds = TIMEOUT_SECONDS_PER_FULL_RANKING if request.method else TIMEOUT_SECONDS_PER_USER
    row_seconds = user_seconds + _count_keys(request.works) * TIMEOUT_SECONDS_PER_SCORED_PAIR
    return READ_MODEL_TIMEOUT_SECONDS + _count_keys(request.user_keys) * row_seconds


def _get_evidence_timeout(request: GetEvidenceRequest) -> float:
    pair_count = sum(len(user_works.works) for user_works in request.user_works)
    return READ_MODEL_TIMEOUT_SECONDS + pair_count * TIMEOUT_SECONDS_PER_EXPLAINED_PAIR


def _get_affected_entities_timeout(request: GetAffectedEntitiesRequest) -> float:
    return READ_MODEL_TIMEOUT_SECONDS + _count_keys(request.works) * TIMEOUT_SECONDS_PER_WORK


def _get_feeds_timeout(request: GetFeedsRequest) -> float:
    """Any feed may need a rebuild, so each is allowed the time of a full ranking."""
    feed_seconds = (
        TIMEOUT_SECONDS_PER_FULL_RANKING + request.limit * TIMEOUT_SECONDS_PER_EXPLAINED_PAIR
    )
    return RANKER_TIMEOUT_SECONDS + len(request.user_keys) * feed_seconds


def _get_digest_selection_timeout(request: SelectDigestPapersRequest) -> float:
    return RANKER_TIMEOUT_SECONDS + len(request.pending_alerts) * TIMEOUT_SECONDS_PER_FULL_RANKING


def _get_preview_timeout(request: PreviewDigestsRequest) -> float:
    return NOTIFIER_TIMEOUT_SECONDS + len(request.subscribers) * TIMEOUT_SECONDS_PER_FULL_RANKING


RPC_TIMEOUTS: dict[str, Callable[[Any], float]] = {
    "/paperwake.v1.Ranker/ExplainScore": lambda _: RANKER_TIMEOUT_SECONDS,
    "/paperwake.v1.Classifier/Classify": lambda _: READ_MODEL_TIMEOUT_SECONDS,
    "/paperwake.v1.GraphWalk/ComputeFeatures": _get_scoring_timeout,
    "/paperwake.v1.GraphWalk/GetEvidence": _get_evidence_timeout,
    "/paperwake.v1.GraphWalk/GetCandidateUsers": _get_candidate_users_timeout,
    "/paperwake.v1.GraphWalk/ScoreBaseline": _get_scoring_timeout,
    "/paperwake.v1.GraphWalk/ListEligiblePapers": lambda _: READ_MODEL_TIMEOUT_SECONDS,
    "/paperwake.v1.GraphWalk/GetCandidatePapers": _get_candidate_papers_timeout,
    "/paperwake.v1.GraphWalk/GetExplicitMatches": _get_candidate_users_timeout,
    "/paperwake.v1.GraphWalk/GetAffectedEntities": _get_affected_entities_timeout,
    "/paperwake.v1.Notifier/PreviewDigests": _get_preview_timeout,
    "/paperwake.v1.Notifier/SendTestEmail": lambda _: TEST_EMAIL_TIMEOUT_SECONDS,
    "/paperwake.v1.Profiler/ComputeFeatures": _get_scoring_timeout,
    "/paperwake.v1.Profiler/GetEvidence": _get_evidence_timeout,
    "/paperwake.v1.Profiler/AssignInterests": _get_evidence_timeout,
    "/paperwake.v1.Profiler/GetCandidateUsers": _get_candidate_users_timeout,
    "/paperwake.v1.Profiler/GetProfileSummary": lambda _: READ_MODEL_TIMEOUT_SECONDS,
    "/paperwake.v1.Profiler/ScoreBaseline": _get_scoring_timeout,
    "/paperwake.v1.Profiler/Search": lambda _: READ_MODEL_TIMEOUT_SECONDS,
    "/paperwake.v1.Profiler/GetCandidatePapers": _get_candidate_papers_timeout,
    "/paperwake.v1.Ranker/SelectDigestPapers": _get_digest_selection_timeout,
    "/paperwake.v1.Ranker/GetFeeds": _get_feeds_timeout,
}
