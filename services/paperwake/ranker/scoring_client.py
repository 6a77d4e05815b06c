"""Computes scores at one read version, from the features of graph-walk and the profiler."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from paperwake.proto.v1.graph_walk_pb2 import (
    GetAffectedEntitiesRequest,
    GetAffectedEntitiesResponse,
    ListEligiblePapersRequest,
)
from paperwake.proto.v1.signals_pb2 import (
    ComputeFeaturesRequest,
    ExplanationEvidence,
    GetCandidatePapersRequest,
    GetCandidateUsersRequest,
    GetEvidenceRequest,
    ReadVersion,
    WorkFilter,
)
from paperwake.ranker.batching import group_into_batches
from paperwake.shared.clients import stubs
from paperwake.shared.recommender.ranking.diversification import (
    DIVERSIFICATION_DEPTH,
    compute_diversified_order,
)
from paperwake.shared.recommender.ranking.methods import HYBRID_METHOD, TEXT_METHODS
from paperwake.shared.recommender.ranking.scored_list import ScoredList
from paperwake.shared.recommender.ranking.scoring_model import Network
from paperwake.shared.recommender.serialization import deserialize_features
from paperwake.shared.recommender.sparse.arrays import (
    FloatArray,
    IntArray,
    iter_chunks,
    pack_keys,
    unique_sorted,
    unpack_keys,
)
from paperwake.shared.repositories.model_registry import ModelRegistry
from paperwake.shared.runtime.service_context import ServiceContext
from paperwake.shared.sharding import Shard

PAIRS_PER_CALL = 2**22
WORKS_PER_CALL = 4096
USERS_PER_CALL = 1024
MAX_SCORES_IN_MEMORY = 2**24


class ScorerFactory:
    def __init__(self, context: ServiceContext) -> None:
        settings = context.settings
        self.graph_stub = stubs.create_graph_walk_stub(settings, settings.shard)
        self.profiler_stub = stubs.create_profiler_stub(settings, settings.shard)
        self._shard_index = settings.shard
        self._model_registry = ModelRegistry(context.redis)

    async def create_scorer(self) -> Scorer:
        read_version = await self._model_registry.get_read_version()
        network = Network.from_message(
            (await self._model_registry.load_model(read_version.model_version)).network
        )
        return Scorer(
            self, read_version, Shard(self._shard_index, read_version.shard_count), network
        )


class Scorer:
    def __init__(
        self, factory: ScorerFactory, read_version: ReadVersion, shard: Shard, network: Network
    ) -> None:
        self._graph_stub = factory.graph_stub
        self._profiler_stub = factory.profiler_stub
        self.read_version = read_version
        self.shard = shard
        self._network = network

    async def list_eligible_papers(
        self, work_filter: WorkFilter | None = None, candidate_keys: IntArray | None = None
    ) -> IntArray:
        packed_keys = None if candidate_keys is None else pack_keys(candidate_keys)
        response = await self._graph_stub.ListEligiblePapers(
            ListEligiblePapersRequest(
                read_version=self.read_version, filter=work_filter, candidate_keys=packed_keys
            )
        )
        return unpack_keys(response.works)

    async def get_affected_entities(
        self, work_keys: Sequence[int] = (), previous_author_keys: bytes = b""
    ) -> GetAffectedEntitiesResponse:
        request = GetAffectedEntitiesRequest(
            read_version=self.read_version,
            works=pack_keys(work_keys),
            previous_author_keys=previous_author_keys,
        )
        return await self._graph_stub.GetAffectedEntities(request)

    async def get_candidate_users(self, work_keys: IntArray, limit: int) -> list[IntArray]:
        """Return, for each work, the subscriber keys retrieved by graph or by content."""
        request = GetCandidateUsersRequest(
            read_version=self.read_version, works=pack_keys(work_keys), limit=limit
        )
        graph_response, content_response = await asyncio.gather(
            self._graph_stub.GetCandidateUsers(request),
            self._profiler_stub.GetCandidateUsers(request),
        )
        return _union_packed_keys(graph_response.subscribers, content_response.subscribers)

    async def get_candidate_papers(self, user_keys: Sequence[int], k: int) -> list[IntArray]:
        """Return, for each user, recent work keys that very likely include their top `k`."""
        graph_request = GetCandidatePapersRequest(
            read_version=self.read_version, user_keys=pack_keys(user_keys), limit=2 * k
        )
        content_request = GetCandidatePapersRequest(
            read_version=self.read_version, user_keys=pack_keys(user_keys), limit=k
        )
        graph_response, content_response = await asyncio.gather(
            self._graph_stub.GetCandidatePapers(graph_request),
            self._profiler_stub.GetCandidatePapers(content_request),
        )
        return _union_packed_keys(graph_response.works, content_response.works)

    async def get_explicit_matches(self, work_keys: Sequence[int]) -> dict[int, list[int]]:
        """Return, by subscriber key, the `work_keys` that cite them or that they follow."""
        response = await self._graph_stub.GetExplicitMatches(
            GetCandidateUsersRequest(read_version=self.read_version, works=pack_keys(work_keys))
        )
        works_by_subscriber = defaultdict(list)
        for work_key, subscribers in zip(work_keys, response.subscribers, strict=True):
            for key in unpack_keys(subscribers).tolist():
                works_by_subscriber[key].append(work_key)
        return works_by_subscriber

    async def get_evidence(
        self, works_by_user: Mapping[int, IntArray]
    ) -> list[ExplanationEvidence]:
        """Return the evidence for each (user, work) pair, in the order of `works_by_user`."""
        request = self._build_evidence_request(works_by_user)
        graph_response, content_response = await asyncio.gather(
            self._graph_stub.GetEvidence(request), self._profiler_stub.GetEvidence(request)
        )
        for graph_evidence, content_evidence in zip(
            graph_response.evidence, content_response.evidence, strict=True
        ):
            graph_evidence.MergeFrom(content_evidence)
        return list(graph_response.evidence)

    async def diversify(
        self, rankings: Mapping[int, ScoredList], duplicates_last: bool = True
    ) -> dict[int, ScoredList]:
        """Reorder score-sorted `rankings` into display order."""
        heads = {
            user_key: ranking.work_keys[:DIVERSIFICATION_DEPTH]
            for user_key, ranking in rankings.items()
            if len(ranking.work_keys)
        }
        response = await self._profiler_stub.AssignInterests(self._build_evidence_request(heads))

        def reorder_rankings() -> dict[int, ScoredList]:
            return {
                user_key: rankings[user_key].select_entries(
                    compute_diversified_order(
                        rankings[user_key].scores, assignment, duplicates_last
                    )
                )
                for user_key, assignment in zip(heads, response.assignments, strict=True)
            }

        return {**rankings, **await asyncio.to_thread(reorder_rankings)}

    async def get_top_k(
        self, user_keys: Sequence[int], work_keys: IntArray, k: int, method: str = HYBRID_METHOD
    ) -> list[ScoredList]:
        """Return, for each user, the `k` highest-scoring of `work_keys`."""
        rankings = []
        batch_size = max(1, MAX_SCORES_IN_MEMORY // max(len(work_keys), 1))
        for user_batch in iter_chunks(np.array(user_keys, np.int64), batch_size):
            scores = await (
                self.score_matrix(user_batch, work_keys)
                if method == HYBRID_METHOD
                else self._score_baseline(user_batch, work_keys, method)
            )
            rankings += [ScoredList(work_keys, row).top_k(k) for row in scores]
        return rankings

    async def score_per_user(
        self, user_keys: Sequence[int], works_per_user: Sequence[IntArray]
    ) -> list[ScoredList]:
        """Score each user's own list of works. A work that is no longer recent scores -inf."""
        rankings = []
        for rows, columns in group_into_batches(works_per_user):
            scores = await self.score_matrix(
                np.array(user_keys[rows], np.int64), columns, recent_only=True
            )
            rankings += [
                ScoredList(user_work_keys, row[np.searchsorted(columns, user_work_keys)])
                for user_work_keys, row in zip(works_per_user[rows], scores, strict=True)
            ]
        return rankings

    async def score_matrix(
        self, user_keys: IntArray, work_keys: IntArray, recent_only: bool = False
    ) -> FloatArray:
        """Return scores of shape (users, works), with -inf where a work is filtered out."""
        scores = np.empty((len(user_keys), len(work_keys)), np.float32)
        rows_per_call = min(
            USERS_PER_CALL, PAIRS_PER_CALL // min(max(len(work_keys), 1), WORKS_PER_CALL)
        )
        for start_row in range(0, len(user_keys), rows_per_call):
            for start_column in range(0, len(work_keys), WORKS_PER_CALL):
                rows = slice(start_row, start_row + rows_per_call)
                columns = slice(start_column, start_column + WORKS_PER_CALL)
                scores[rows, columns] = await self._score_batch(
                    user_keys[rows], work_keys[columns], recent_only
                )
        return scores

    async def _score_baseline(
        self, user_keys: IntArray, work_keys: IntArray, method: str
    ) -> FloatArray:
        """Score in one request, because some methods normalize over all of `work_keys`."""
        scores = np.zeros((len(user_keys), len(work_keys)), np.float32)
        request = ComputeFeaturesRequest(
            read_version=self.read_version,
            user_keys=pack_keys(user_keys),
            works=pack_keys(work_keys),
            method=method,
        )
        rpc_methods = (
            [self._graph_stub.ScoreBaseline, self._profiler_stub.ScoreBaseline]
            if method in TEXT_METHODS
            else [self._graph_stub.ScoreBaseline]
        )
        for rpc_method in rpc_methods if len(work_keys) else ():
            scores += np.frombuffer((await rpc_method(request)).values, "<f4").reshape(scores.shape)
        return scores

    def _build_evidence_request(self, works_by_user: Mapping[int, IntArray]) -> GetEvidenceRequest:
        user_works = [
            GetEvidenceRequest.UserWorks(user_key=user_key, works=user_work_keys.tolist())
            for user_key, user_work_keys in works_by_user.items()
            if len(user_work_keys)
        ]
        return GetEvidenceRequest(read_version=self.read_version, user_works=user_works)

    async def _score_batch(
        self, user_keys: IntArray, work_keys: IntArray, recent_only: bool
    ) -> FloatArray:
        request = ComputeFeaturesRequest(
            read_version=self.read_version,
            user_keys=pack_keys(user_keys),
            works=pack_keys(work_keys),
        )
        request.recent_only = recent_only
        graph_response, content_response = await asyncio.gather(
            self._graph_stub.ComputeFeatures(request), self._profiler_stub.ComputeFeatures(request)
        )

        def compute_scores() -> FloatArray:
            shape = len(user_keys), len(work_keys)
            scores = self._network.compute_scores(
                deserialize_features(graph_response, shape).concatenate(
                    deserialize_features(content_response, shape)
                )
            )
            for adjustments in filter(
                None, [graph_response.adjustments, content_response.adjustments]
            ):
                scores += np.frombuffer(adjustments, "<f2").reshape(shape)
            return scores

        return await asyncio.to_thread(compute_scores)


def _union_packed_keys(
    first_lists: Sequence[bytes], second_lists: Sequence[bytes]
) -> list[IntArray]:
    return [
        unique_sorted(unpack_keys(first + second))
        for first, second in zip(first_lists, second_lists, strict=True)
    ]
