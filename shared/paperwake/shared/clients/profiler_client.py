"""The profiler client, for paper searches and profile summaries."""

from collections.abc import Awaitable, Callable
from functools import cache, partial

from paperwake.proto.v1.profiler_pb2 import (
    GetProfileSummaryRequest,
    ProfileSummary,
    SearchRequest,
    SearchResponse,
)
from paperwake.shared.clients import stubs
from paperwake.shared.recommender.ranking.recommendation import Recommendation
from paperwake.shared.repositories.model_registry import ModelRegistry
from paperwake.shared.repositories.works import WorkRepository
from paperwake.shared.runtime.deadlines import RANKER_TIMEOUT_SECONDS
from paperwake.shared.runtime.grpc_transport import DEPENDENCY_RETRY_TIMEOUT_SECONDS
from paperwake.shared.runtime.retry import retry_transient_errors
from paperwake.shared.runtime.service_context import ServiceContext
from paperwake.shared.sharding import get_shard_number


class ProfilerClient:
    def __init__(self, context: ServiceContext) -> None:
        self._get_stub = cache(partial(stubs.create_profiler_stub, context.settings))
        self._works = WorkRepository(context.redis)
        self._model_registry = ModelRegistry(context.redis)

    async def __call__(self, request: SearchRequest, source: str) -> list[Recommendation]:
        response = await self.search_works(request)
        records = await self._works.get_merged_records(response.works, source)
        scored_works = zip(response.works, response.scores, strict=True)
        return [
            Recommendation(work_key, records[work_key], score)
            for work_key, score in scored_works
            if work_key in records
        ]

    async def search_works(self, request: SearchRequest) -> SearchResponse:
        return await self._call_with_retries(lambda stub: stub.Search(request), request)

    async def get_profile_summary(self, user_key: int, topic: str = "") -> ProfileSummary:
        request = GetProfileSummaryRequest(user_key=user_key, topic=topic)
        return await self._call_with_retries(lambda stub: stub.GetProfileSummary(request), request)

    async def _call_with_retries[Response](
        self,
        call: Callable[[stubs.AsyncProfilerStub], Awaitable[Response]],
        request: SearchRequest | GetProfileSummaryRequest,
    ) -> Response:
        async def call_shard() -> Response:
            request.read_version.CopyFrom(await self._model_registry.get_read_version())
            shard_number = get_shard_number(request.user_key, request.read_version.shard_count)
            return await call(self._get_stub(shard_number))

        return await retry_transient_errors(
            call_shard, DEPENDENCY_RETRY_TIMEOUT_SECONDS, busy_seconds=RANKER_TIMEOUT_SECONDS
        )
