"""Throttled HTTP requests to sources, with limits on response size and duration.

Each host gets one request at a time, followed by a delay, across all harvesters and replicas.
"""

import asyncio
import math
import random
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version

import httpx

from paperwake.harvester.adapter import (
    HarvestError,
    PageTooLargeError,
    PermanentHarvestError,
    SourceRequest,
    SourceResponse,
)
from paperwake.harvester.response_parsing import (
    is_quota_exhausted,
    parse_rate_limit_interval,
    parse_retry_after,
)
from paperwake.harvester.sources.arxiv import ArxivAdapter
from paperwake.harvester.sources.crossref import CrossrefAdapter
from paperwake.harvester.sources.openalex import OpenAlexAdapter
from paperwake.harvester.sources.pubmed import PubMedAdapter
from paperwake.shared.redis import keys
from paperwake.shared.redis.client import Redis
from paperwake.shared.redis.lock import RENEW_LOCK_SCRIPT
from paperwake.shared.runtime.retry import run_in_background

# How long a crashed process blocks a host. Exceeds every adapter's `request_delay_seconds`.
HOST_LOCK_TTL_SECONDS = 8
# Exceeds any configurable request delay. A longer wait is reported as an error.
MAX_THROTTLE_WAIT_SECONDS = 90
MAX_SOURCE_RESPONSE_BYTES = 64 * 2**20  # the gateway's request size limit
SOURCE_REQUEST_TIMEOUT_SECONDS = 300
MAX_REDIRECTS = 5
_CONNECT_TIMEOUT_SECONDS = 20
_LOCK_POLL_INTERVAL_SECONDS = 0.25
_LOCK_POLL_JITTER_SECONDS = 0.01

# Lower bounds on the configured delay. All subdomains share their domain's limit.
_MIN_DELAY_SECONDS_BY_DOMAIN = {
    "arxiv.org": ArxivAdapter.request_delay_seconds,
    "crossref.org": CrossrefAdapter.request_delay_seconds,
    "ncbi.nlm.nih.gov": PubMedAdapter.request_delay_seconds,
    "openalex.org": OpenAlexAdapter.request_delay_seconds,
}


def get_host_rate_limit(url: httpx.URL) -> tuple[str, float]:
    """Return the host whose rate limit applies to `url`, and its minimum delay in seconds."""
    for domain, delay_seconds in _MIN_DELAY_SECONDS_BY_DOMAIN.items():
        if f".{url.host.rstrip('.')}".endswith(f".{domain}"):
            return domain, delay_seconds
    return url.netloc.decode(), 0


@dataclass
class ThrottleSlot:
    delay_seconds: float  # delay after the request; the response may increase it


class HostThrottle:
    def __init__(self, redis: Redis) -> None:
        self._redis = redis
        self._renew_lock_script = redis.script(RENEW_LOCK_SCRIPT)

    @asynccontextmanager
    async def acquire_slot(
        self, url: httpx.URL, delay_seconds: float
    ) -> AsyncIterator[ThrottleSlot]:
        """Lock the host of `url` until the yielded slot's `delay_seconds` after the block exits."""
        host, min_delay_seconds = get_host_rate_limit(url)
        lock_key = keys.get_host_throttle_key(host)
        lock_token = secrets.token_hex(8)
        slot = ThrottleSlot(max(delay_seconds, min_delay_seconds))
        while not await self._redis.set(lock_key, lock_token, nx=True, ex=HOST_LOCK_TTL_SECONDS):
            wait_seconds = await self._redis.pttl(lock_key) / 1000
            if wait_seconds > MAX_THROTTLE_WAIT_SECONDS:
                raise HarvestError(f"{host} has asked for a pause", wait_seconds)
            # The lock may be released at any time. Jitter randomizes which waiter acquires it.
            jitter_seconds = random.uniform(0, _LOCK_POLL_JITTER_SECONDS)
            await asyncio.sleep(
                min(max(wait_seconds, 0), _LOCK_POLL_INTERVAL_SECONDS) + jitter_seconds
            )

        async def renew_lock(ttl_seconds: float = HOST_LOCK_TTL_SECONDS) -> None:
            await self._renew_lock_script([lock_key], [lock_token, math.ceil(ttl_seconds * 1000)])

        try:
            async with run_in_background(renew_lock, HOST_LOCK_TTL_SECONDS / 4):
                yield slot
        finally:
            await renew_lock(slot.delay_seconds)


def create_http_client() -> httpx.AsyncClient:
    """Return a client that uses the environment's proxy, except for localhost."""
    return httpx.AsyncClient(
        headers={"User-Agent": f"paperwake/{version('paperwake')}"},
        timeout=httpx.Timeout(SOURCE_REQUEST_TIMEOUT_SECONDS, connect=_CONNECT_TIMEOUT_SECONDS),
        mounts={"all://127.0.0.1": None, "all://localhost": None},
    )


class SourceHttpClient:
    def __init__(self, throttle: HostThrottle) -> None:
        self._throttle = throttle

    @cached_property
    def http_client(self) -> httpx.AsyncClient:
        """Created lazily: loading certificates is slow, and most deployments never harvest."""
        return create_http_client()

    async def send_request(
        self, base_url: str, request: SourceRequest, delay_seconds: float
    ) -> SourceResponse:
        try:
            return await self._send_with_redirects(
                self._build_request(base_url, request), delay_seconds, request.is_metered
            )
        except TimeoutError:
            raise HarvestError(
                f"The source took over {SOURCE_REQUEST_TIMEOUT_SECONDS} s to answer"
            ) from None
        except (httpx.InvalidURL, UnicodeError) as error:
            raise PermanentHarvestError(f"The address is not valid: {error}") from None
        except httpx.HTTPError as error:
            raise HarvestError(f"The request failed: {type(error).__name__} {error}") from None

    def _build_request(self, base_url: str, request: SourceRequest) -> httpx.Request:
        url = httpx.URL(base_url)
        if request.path:
            url = url.copy_with(path=url.path.rstrip("/") + request.path)
        params = {name: value for name, value in request.params.items() if value != ""}
        return self.http_client.build_request(
            "GET", url.copy_merge_params(params), headers=request.headers
        )

    async def _send_with_redirects(
        self, request: httpx.Request, delay_seconds: float, is_metered: bool
    ) -> SourceResponse:
        # Follow redirects manually to throttle each one. httpx drops the Authorization header when
        # the host changes.
        for _ in range(MAX_REDIRECTS + 1):
            if request.url.scheme not in ("http", "https"):
                raise PermanentHarvestError("The source redirects to an address that is not HTTP")
            async with (
                self._throttle.acquire_slot(request.url, delay_seconds) as slot,
                asyncio.timeout(SOURCE_REQUEST_TIMEOUT_SECONDS),
            ):
                response = await self.http_client.send(request, stream=True)
                source_response = SourceResponse(
                    response.status_code, await _read_body(response), dict(response.headers)
                )
                applies_to_host = source_response.status != 200 and not (
                    is_metered and is_quota_exhausted(source_response)
                )
                wait_seconds = (
                    parse_retry_after(source_response, time.time()) if applies_to_host else 0
                )
                slot.delay_seconds = max(
                    slot.delay_seconds, parse_rate_limit_interval(source_response), wait_seconds
                )
            if not response.next_request:
                if wait_seconds:
                    raise HarvestError(
                        f"The source asks for a pause (HTTP {source_response.status})", wait_seconds
                    )
                return source_response
            request = response.next_request
        raise PermanentHarvestError("The source redirects too often")


async def _read_body(response: httpx.Response) -> bytes:
    body = bytearray()
    try:
        async for chunk in response.aiter_bytes():
            body += chunk
            if len(body) > MAX_SOURCE_RESPONSE_BYTES:
                raise PageTooLargeError(
                    f"A page is larger than {MAX_SOURCE_RESPONSE_BYTES >> 20} MiB"
                )
    finally:
        await response.aclose()
    return bytes(body)
