import asyncio
import threading
import time
from contextlib import asynccontextmanager
from email.utils import formatdate
from itertools import pairwise

import httpx
import pytest

from paperwake.harvester import http_client, service
from paperwake.harvester.http_client import get_host_rate_limit
from tests.support.fake_http_server import StubResponse
from tests.support.oai_repository import FakeOaiRepository

ALL_NUMBERS = list(range(6))


@pytest.fixture
def repository():
    with FakeOaiRepository(page_size=2) as fake_repository:
        for number in ALL_NUMBERS:
            fake_repository.put_record(
                f"oai:test:{number}", sets=["odd"] * (number % 2), title=f"Paper {number}"
            )
        yield fake_repository


@asynccontextmanager
async def block_request(server, request_index, coroutine):
    """Start `coroutine`, and block request `request_index` to `server` until the context exits."""
    arrived = threading.Event()
    release = threading.Event()

    def wait_for_release():
        arrived.set()
        release.wait(10)

    server.faults[request_index] = wait_for_release
    task = asyncio.create_task(coroutine)
    assert await asyncio.to_thread(arrived.wait, 10)
    try:
        yield
    finally:
        release.set()
        await task


async def test_transient_gateway_errors_are_retried_and_rejections_are_counted(harness, repository):
    harness.fake_gateway.faults = {1: StubResponse({}, 503), 2: StubResponse({}, 429)}
    harness.fake_gateway.numbers_to_reject = {1, 4}
    await harness.add_harvester("oai", repository)
    report = await harness.run_when_due()
    assert (harness.fake_gateway.backfilled_numbers, len(repository.requests)) == ([0, 2, 3, 5], 4)
    assert (report.records, report.refused, report.last_refusal) == (4, 2, "title: is too long")


@pytest.mark.parametrize(
    "fault", [StubResponse({"detail": "No"}, 422), StubResponse("<html>"), StubResponse("", 401)]
)
async def test_the_cursor_advances_only_after_an_acknowledgement(harness, repository, fault):
    harness.fake_gateway.faults[1] = fault
    await harness.add_harvester("oai", repository)
    (error,) = await harness.complete_cycle()
    assert "gateway refused" in error
    assert harness.fake_gateway.backfilled_numbers == ALL_NUMBERS


@pytest.mark.parametrize("as_date", [False, True])
async def test_retry_after_applies_to_the_whole_host_and_to_requested_cycles(
    harness, repository, as_date
):
    retry_after = formatdate(time.time() + 600, usegmt=True) if as_date else 600
    repository.faults[0] = StubResponse("", 503, {"Retry-After": retry_after})
    await harness.add_harvester("oai", repository)
    await harness.add_harvester("oai", repository, name="other")
    await harness.run_when_due()
    assert (await harness.harvester_repository.request_cycle("it")).due_at == pytest.approx(
        time.time() + 600, abs=5
    )
    assert harness.get_seconds_until_due(await harness.run_when_due("other")) == pytest.approx(
        600, abs=5
    )
    assert len(repository.requests) == 1


async def test_harvesters_of_one_host_share_its_throttle(harness, repository):
    for name in "ab":
        await harness.add_harvester("oai", repository, name=name, pause_seconds=0.05)
    await asyncio.gather(harness.run_when_due("a"), harness.run_when_due("b"))
    intervals = [
        current.received_at - previous.received_at
        for previous, current in pairwise(repository.requests)
    ]
    assert len(intervals) == 7
    assert min(intervals) >= 0.049


def test_all_arxiv_hosts_share_one_limit():
    hosts = "export.arxiv.org", "oaipmh.arxiv.org", "ARXIV.org.:443"
    assert {get_host_rate_limit(httpx.URL(f"https://{host}/")) for host in hosts} == {
        ("arxiv.org", 3)
    }
    assert get_host_rate_limit(httpx.URL("https://notarxiv.org/")) == ("notarxiv.org", 0)


async def test_a_slow_response_times_out(harness, repository, monkeypatch):
    await harness.add_harvester("oai", repository)
    await harness.run_when_due()
    monkeypatch.setattr(http_client, "SOURCE_REQUEST_TIMEOUT_SECONDS", 0.05)
    repository.faults[4] = lambda: time.sleep(0.3)
    assert "took over" in (await harness.run_when_due()).error


async def test_a_running_cycle_does_not_undo_a_removal(harness, repository):
    await harness.add_harvester("oai", repository, source="old")
    await harness.add_harvester("oai", repository, name="kept")
    async with block_request(repository, 2, harness.run_when_due()):
        assert await harness.harvester_repository.remove_by_source("old") == ["it"]
    assert [
        harvester.name for harvester in await harness.harvester_repository.list_harvesters()
    ] == ["kept"]
    assert harness.fake_gateway.backfilled_numbers == [0, 1]
    assert len(await harness.harvester_repository.queue.list_keys()) == 1


async def test_a_running_cycle_does_not_undo_a_configuration_change(harness, repository):
    await harness.add_harvester("oai", repository)
    async with block_request(repository, 2, harness.run_when_due()):
        await harness.add_harvester("oai", repository, set="odd")
    assert (await harness.run_when_due()).passes == 1
    assert harness.fake_gateway.backfilled_numbers == [0, 1, 1, 3, 5]


async def test_a_cycle_requested_during_another_runs_after_it(harness, repository):
    await harness.add_harvester("oai", repository)
    async with block_request(repository, 2, harness.run_when_due()):
        requested_count = (await harness.harvester_repository.request_cycle("it")).requested_count
    (report,) = await harness.harvester_repository.list_reports()
    assert report.answered < requested_count
    assert harness.get_seconds_until_due(report) <= 0
    assert (await harness.run_when_due()).answered == requested_count


async def test_replicas_share_the_queue_and_a_slow_source_blocks_no_other(harness, repository):
    async def wait_for_first_cycle(name):
        while not any(
            harvester.cycle_count
            for harvester in await harness.harvester_repository.list_harvesters()
            if harvester.name == name
        ):
            await asyncio.sleep(0.01)

    with FakeOaiRepository() as slow_repository:
        await harness.add_harvester("oai", slow_repository, name="slow")
        await harness.add_harvester("oai", repository)
        replicas = asyncio.gather(
            *(
                service.dispatch_harvest_runs(
                    harness.harvester_repository.queue, harness.run_harvester
                )
                for _ in range(2)
            )
        )
        async with (
            asyncio.timeout(8),
            block_request(slow_repository, 1, wait_for_first_cycle("slow")),
        ):
            await wait_for_first_cycle("it")
        replicas.cancel()
        await asyncio.gather(replicas, return_exceptions=True)
    assert (harness.fake_gateway.backfilled_numbers, len(slow_repository.requests)) == (
        ALL_NUMBERS,
        2,
    )
