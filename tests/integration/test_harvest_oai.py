import pytest

from tests.support.fake_http_server import StubResponse
from tests.support.oai_repository import FakeOaiRepository

ALL_NUMBERS = list(range(25))


@pytest.fixture
def repository():
    with FakeOaiRepository(page_size=10) as fake_repository:
        for number in ALL_NUMBERS:
            fake_repository.put_record(
                f"oai:test:{number}", sets=["odd"] * (number % 2), title=f"Paper {number}"
            )
        yield fake_repository


def build_page_response(content):
    return StubResponse(f"<OAI-PMH><ListRecords>{content}</ListRecords></OAI-PMH>")


async def test_later_cycles_push_only_changes_and_are_not_backfills(harness, repository):
    repository.faults[2] = lambda: repository.put_record(
        "oai:test:3", title="Revised during the cycle"
    )
    await harness.add_harvester("oai", repository, source="library")
    first_report = await harness.run_when_due()
    assert (harness.fake_gateway.backfilled_numbers, first_report.records, first_report.state) == (
        ALL_NUMBERS,
        25,
        "idle",
    )
    assert harness.fake_gateway.from_registry_values == {"false"}
    assert harness.get_seconds_until_due(first_report) == pytest.approx(86_400, abs=5)
    repository.delete_record("oai:test:7")
    await harness.complete_cycle()
    assert harness.fake_gateway.pushed_numbers == [3, 7]
    assert b'status="deleted"' in harness.fake_gateway.requests[-1].body
    assert {request.params["source"] for request in harness.fake_gateway.requests} == {"library"}
    assert await harness.complete_cycle() == []
    assert (await harness.run_when_due()).records == 0


async def test_a_repository_with_day_granularity_is_queried_by_day(harness):
    with FakeOaiRepository(has_seconds_granularity=False, deletion_policy="no") as repository:
        repository.put_record("oai:test:1", sets=["a"], title="In")
        repository.put_record("oai:test:2", title="Out")
        await harness.add_harvester("oai", repository, set="a", since="2019-05-01")
        assert await harness.complete_cycle() == []
        report = await harness.run_when_due()
    from_dates = [
        request.params["from"] for request in repository.requests if "from" in request.params
    ]
    assert (from_dates, harness.fake_gateway.backfilled_numbers) == (
        ["2019-05-01", "2020-01-01"],
        [1],
    )
    assert "does not report deletions" in report.note


async def test_an_expired_token_restarts_the_window_still_as_backfill(harness, repository):
    repository.faults[3] = repository.resumption_tokens.clear
    await harness.add_harvester("oai", repository)
    (error,) = await harness.complete_cycle()
    assert "badResumptionToken" in error
    assert harness.fake_gateway.backfilled_numbers == ALL_NUMBERS[:20] + ALL_NUMBERS
    assert harness.fake_gateway.pushed_numbers == []


@pytest.mark.parametrize(
    "fault",
    [
        StubResponse("<html><body>Down for repairs</body></html>"),
        StubResponse("<h1>Bad gateway", 502),
        StubResponse("<OAI-PMH><ListRecords><record><header>"),
        StubResponse("<OAI-PMH>", headers={"Content-Length": 999}),
        StubResponse("<OAI-PMH/>"),
        StubResponse("not gzip", headers={"Content-Encoding": "gzip"}),
    ],
)
async def test_a_malformed_page_is_requested_again(harness, repository, fault):
    repository.faults[2] = fault
    await harness.add_harvester("oai", repository)
    assert len(await harness.complete_cycle()) == 1
    assert harness.fake_gateway.backfilled_numbers == ALL_NUMBERS


async def test_an_error_with_status_200_is_reported(harness, repository):
    await harness.add_harvester("oai", repository, format="marc")
    report = await harness.run_when_due()
    assert (report.state, report.last_success) == ("failing", None)
    assert "cannotDisseminateFormat" in report.error


async def test_a_loop_of_resumption_tokens_ends_with_an_error(harness, repository):
    for number in range(1, 99):
        repository.faults[number] = build_page_response(
            f"<resumptionToken>{number % 3}</resumptionToken>"
        )
    await harness.add_harvester("oai", repository)
    delays = []
    for _ in range(4):
        report = await harness.run_when_due()
        delays.append(harness.get_seconds_until_due(report))
    assert "same pages" in report.error
    assert len(repository.requests) < 40
    assert delays[-1] > 6


async def test_control_characters_do_not_block_a_cycle(harness, repository):
    repository.put_record("oai:test:12", title="Pasted\x0c from a PDF")
    await harness.add_harvester("oai", repository)
    assert await harness.complete_cycle() == []
    assert harness.fake_gateway.backfilled_numbers == ALL_NUMBERS


async def test_xml_entities_are_not_resolved(harness, repository, tmp_path):
    token_path = tmp_path / "token"
    token_path.write_text("private")
    doctype = f'<!DOCTYPE OAI-PMH [<!ENTITY e SYSTEM "{token_path.as_uri()}">]>'
    repository.faults[1] = StubResponse(
        doctype + build_page_response("<resumptionToken>t&e;</resumptionToken>").body
    )
    await harness.add_harvester("oai", repository)
    await harness.run_when_due()
    assert repository.requests[2].params["resumptionToken"] == "t"


async def test_redirects_are_followed_up_to_a_limit_and_only_over_http(harness, repository):
    repository.faults[0] = StubResponse("", 301, {"Location": "/moved?verb=Identify"})
    await harness.add_harvester("oai", repository)
    assert await harness.complete_cycle() == []
    assert harness.fake_gateway.backfilled_numbers == ALL_NUMBERS
    repository.faults = dict.fromkeys(range(99), StubResponse("", 302, {"Location": "/again"}))
    assert "too often" in (await harness.run_when_due()).error
    repository.faults = dict.fromkeys(
        range(99), StubResponse("", 302, {"Location": "ftp://127.0.0.1/"})
    )
    assert "not HTTP" in (await harness.run_when_due()).error
