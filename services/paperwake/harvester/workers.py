"""Runs a leased harvester until its cycle ends, a step fails or the lease is lost."""

import asyncio
import secrets
import time
import traceback
from collections.abc import Callable
from copy import deepcopy
from functools import partial

import structlog

from paperwake.harvester.adapter import HarvestError, SourceAdapter
from paperwake.harvester.gateway_client import GatewayClient
from paperwake.harvester.http_client import SourceHttpClient
from paperwake.harvester.sources.arxiv import ArxivAdapter
from paperwake.harvester.sources.bootstrap import BootstrapAdapter
from paperwake.harvester.sources.crossref import CrossrefAdapter
from paperwake.harvester.sources.oai import OaiAdapter
from paperwake.harvester.sources.openalex import OpenAlexAdapter
from paperwake.harvester.sources.pubmed import PubMedAdapter
from paperwake.harvester.state_transitions import (
    PushResult,
    record_harvest_failure,
    record_harvest_progress,
    start_or_resume_cycle,
)
from paperwake.proto.v1.harvest_pb2 import Harvester
from paperwake.shared.repositories.harvesters import REGISTRY_KINDS, HarvesterRepository
from paperwake.shared.runtime.retry import is_transient_error, retry_transient_errors

SOURCE_ADAPTERS: dict[str, type[SourceAdapter]] = {
    "oai": OaiAdapter,
    "openalex": OpenAlexAdapter,
    "bootstrap": BootstrapAdapter,
    "crossref": CrossrefAdapter,
    "pubmed": PubMedAdapter,
    "arxiv": ArxivAdapter,
}

log = structlog.get_logger()


def create_source_adapter(harvester: Harvester) -> SourceAdapter:
    return SOURCE_ADAPTERS[harvester.source_config.kind](
        harvester.source_config, harvester.polling_options
    )


class HarvestRun:
    """One leased execution of a harvester, which writes only while `lease_token` is its own.

    It therefore never overwrites a removal, a configuration change, or the progress of a replica
    that took over an expired lease.
    """

    def __init__(
        self,
        key: int,
        repository: HarvesterRepository,
        source_client: SourceHttpClient,
        gateway: GatewayClient,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._key = key
        self._repository = repository
        self._source_client = source_client
        self._gateway = gateway
        self._clock = clock
        self._lease_token = secrets.token_hex(8)

    async def run(self) -> None:
        harvester = await self._repository.update_harvester(self._key, self._acquire_lease)
        while harvester and harvester.lease_token and harvester.cursor.windows:
            adapter = create_source_adapter(harvester)
            try:
                harvester = await self._harvest_page(harvester, adapter)
            except Exception as error:
                if is_transient_error(error):
                    raise
                await self._record_failure(adapter, error)
                return

    def _acquire_lease(self, harvester: Harvester) -> bool:
        harvester.lease_token = ""
        if harvester.name and harvester.due_at <= self._clock():
            harvester.lease_token = self._lease_token
            start_or_resume_cycle(harvester, create_source_adapter(harvester), self._clock())
        # a harvester that is not due is also written, which requeues it
        return bool(harvester.name)

    async def _harvest_page(self, harvester: Harvester, adapter: SourceAdapter) -> Harvester | None:
        cursor = deepcopy(harvester.cursor)
        polling_options = harvester.polling_options
        delay_seconds = (
            polling_options.request_delay_seconds
            if polling_options.HasField("request_delay_seconds")
            else adapter.request_delay_seconds
        )
        response = await self._source_client.send_request(
            harvester.source_config.url, adapter.build_request(cursor), delay_seconds
        )
        page = await asyncio.to_thread(adapter.process_response, cursor, response)
        push_result = (
            await retry_transient_errors(lambda: self._push_page(page, adapter))
            if page
            else PushResult()
        )
        updated = await self._update_if_leased(
            partial(
                record_harvest_progress, cursor=cursor, push_result=push_result, now=self._clock()
            )
        )
        if updated:  # a run can last for days, and span many unrelated restarts
            await self._repository.queue.reset_attempts([self._key])
        if updated and push_result.rejected_count:
            log.warning(
                "refused",
                harvester=updated.name,
                records=push_result.rejected_count,
                last=updated.last_rejection,
            )
        return updated

    async def _push_page(self, page: bytes, adapter: SourceAdapter) -> PushResult:
        current = await self._repository.get_harvester(self._key)
        if not current or current.lease_token != self._lease_token:
            return PushResult()
        return await self._gateway.push_page(
            self._source_client.http_client,
            page,
            adapter.media_type,
            adapter.source_config.source,
            backfill=not current.cycle_count,
            from_registry=adapter.source_config.kind in REGISTRY_KINDS,
        )

    async def _record_failure(self, adapter: SourceAdapter, error: Exception) -> None:
        if not isinstance(error, HarvestError):
            # An unexpected response from one source must not crash the process. The exception
            # message is not logged, because it may contain an API key.
            log.error(
                "unexpected error in a harvest step",
                stack="".join(traceback.format_tb(error.__traceback__)),
            )
            error = HarvestError(f"{type(error).__name__}: {error}")
        if updated := await self._update_if_leased(
            partial(record_harvest_failure, adapter=adapter, error=error, now=self._clock())
        ):
            log.warning("a harvest failed", harvester=updated.name, error=updated.error)

    async def _update_if_leased(self, update: Callable[[Harvester], None]) -> Harvester | None:
        def apply_if_leased(harvester: Harvester) -> bool:
            if has_lease := harvester.lease_token == self._lease_token:
                update(harvester)
            return has_lease

        return await self._repository.update_harvester(self._key, apply_if_leased)
