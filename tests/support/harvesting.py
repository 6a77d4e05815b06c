"""In-process harvesters, with a fake clock that advances to each scheduled run."""

import re
import time

from paperwake.gateway.schemas.harvesters import NewHarvester
from paperwake.harvester.gateway_client import GatewayClient
from paperwake.harvester.http_client import HostThrottle, SourceHttpClient
from paperwake.harvester.workers import HarvestRun
from paperwake.shared.repositories.harvesters import (
    HarvesterRepository,
    build_harvest_report,
    compute_harvester_key,
)
from tests.support.fake_http_server import FakeHttpServer, StubResponse

MAX_FAILED_RUNS = 12
_PAPER_NUMBER_PATTERN = re.compile(
    rb'(?:oai:test:|"id": "[^"]*/W|10\.5555/|<PMID>|abs/2601\.)(\d+)'
)


class FakeGateway(FakeHttpServer):
    """A gateway that records the numbers of the papers that it acknowledges."""

    def __init__(self):
        super().__init__()
        self.backfilled_numbers = []
        self.pushed_numbers = []
        self.numbers_to_reject = set()
        self.from_registry_values = set()

    def build_response(self, request):
        numbers = list(map(int, _PAPER_NUMBER_PATTERN.findall(request.body)))
        self.from_registry_values.add(request.params["from_registry"])
        numbers_by_backfill = {"true": self.backfilled_numbers, "false": self.pushed_numbers}
        accepted_numbers = numbers_by_backfill[request.params["backfill"]]
        accepted_numbers += [number for number in numbers if number not in self.numbers_to_reject]
        rejection = {"status": "refused", "field": "title", "message": "is too long"}
        results = [
            rejection if number in self.numbers_to_reject else {"status": "stored"}
            for number in numbers
        ]
        return StubResponse({"results": results}, 422 if rejection in results else 200)


class HarvestHarness:
    def __init__(self, redis, fake_gateway):
        self.harvester_repository = HarvesterRepository(redis)
        self.fake_gateway = fake_gateway
        self.source_client = SourceHttpClient(HostThrottle(redis))
        self.clock_offset_seconds = 0

    def get_current_time(self):
        return time.time() + self.clock_offset_seconds

    async def add_harvester(self, kind, server, name="it", **fields):
        """Add a harvester for the local fake `server`."""
        harvester = NewHarvester(kind=kind, url=server.url, **{"pause_seconds": 0} | fields)
        await self.harvester_repository.upsert_harvester(
            name, harvester.to_source_config(), harvester.to_polling_options()
        )

    async def run_harvester(self, key):
        await HarvestRun(
            key,
            self.harvester_repository,
            self.source_client,
            GatewayClient(self.fake_gateway.url, "k"),
            self.get_current_time,
        ).run()

    async def run_when_due(self, name="it"):
        """Advance the clock to `due_at`, run once, and return the report (None if removed)."""
        key = compute_harvester_key(name)
        self.clock_offset_seconds += max(
            0, (await self.harvester_repository.get_harvester(key)).due_at - self.get_current_time()
        )
        await self.run_harvester(key)
        harvester = await self.harvester_repository.get_harvester(key)
        return harvester and build_harvest_report(harvester)

    async def complete_cycle(self, name="it"):
        """Run the harvester until a run succeeds, and return the errors of the failed runs."""
        errors = []
        while (report := await self.run_when_due(name)).error:
            errors.append(report.error)
            assert len(errors) < MAX_FAILED_RUNS, errors
        return errors

    def get_seconds_until_due(self, report):
        return report.due.timestamp() - self.get_current_time()
