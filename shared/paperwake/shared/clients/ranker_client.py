"""The ranker client, which splits each request by shard and merges the responses."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import cache, partial

import grpc

from paperwake.proto.v1.ranker_pb2 import (
    ExplainScoreRequest,
    ExplainScoreResponse,
    GetFeedsRequest,
    GetFeedsResponse,
    SelectDigestPapersRequest,
)
from paperwake.shared.clients import stubs
from paperwake.shared.repositories.model_registry import ModelRegistry
from paperwake.shared.runtime.service_context import ServiceContext
from paperwake.shared.sharding import get_shard_number, group_by_shard

WRONG_SHARD_STATUS = grpc.StatusCode.ABORTED  # returned for a user whom another shard owns


class RankerClient:
    def __init__(self, context: ServiceContext) -> None:
        self._model_registry = ModelRegistry(context.redis)
        self._get_stub = cache(partial(stubs.create_ranker_stub, context.settings))

    async def get_feeds(self, request: GetFeedsRequest) -> GetFeedsResponse:
        def get_shard_feeds(
            stub: stubs.AsyncRankerStub, user_keys: list[int]
        ) -> Awaitable[GetFeedsResponse]:
            shard_request = GetFeedsRequest()
            shard_request.CopyFrom(request)
            shard_request.user_keys[:] = user_keys
            return stub.GetFeeds(shard_request)

        return await self._scatter_gather(request.user_keys, get_shard_feeds)

    async def select_digest_papers(self, request: SelectDigestPapersRequest) -> GetFeedsResponse:
        alerts_by_subscriber = {alerts.subscriber: alerts for alerts in request.pending_alerts}
        return await self._scatter_gather(
            list(alerts_by_subscriber),
            lambda stub, user_keys: stub.SelectDigestPapers(
                SelectDigestPapersRequest(
                    pending_alerts=[alerts_by_subscriber[user_key] for user_key in user_keys]
                )
            ),
        )

    async def explain_score(self, request: ExplainScoreRequest) -> ExplainScoreResponse:
        shard_number = get_shard_number(
            request.subscriber, await self._model_registry.get_shard_count()
        )
        return await self._get_stub(shard_number).ExplainScore(request)

    async def _scatter_gather(
        self,
        user_keys: Sequence[int],
        call_shard: Callable[[stubs.AsyncRankerStub, list[int]], Awaitable[GetFeedsResponse]],
    ) -> GetFeedsResponse:
        """Call the shards of `user_keys` concurrently, and return the feeds in that order."""
        shard_count = await self._model_registry.get_shard_count()
        keys_by_shard = group_by_shard(user_keys, shard_count)
        try:
            responses = await asyncio.gather(
                *(
                    call_shard(self._get_stub(shard_number), shard_keys)
                    for shard_number, shard_keys in keys_by_shard.items()
                )
            )
        except grpc.aio.AioRpcError as error:
            if (
                error.code() == WRONG_SHARD_STATUS
                and shard_count != await self._model_registry.get_shard_count()
            ):
                return await self._scatter_gather(user_keys, call_shard)
            raise
        if len(responses) == 1:
            return responses[0]
        feeds_by_user = {
            user_key: feed
            for shard_keys, response in zip(keys_by_shard.values(), responses, strict=True)
            for user_key, feed in zip(shard_keys, response.feeds, strict=True)
        }
        work_clusters = {
            key: cluster
            for response in responses
            for key, cluster in response.work_clusters.items()
        }
        return GetFeedsResponse(
            feeds=[feeds_by_user[user_key] for user_key in user_keys], work_clusters=work_clusters
        )
