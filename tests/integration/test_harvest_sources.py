import pytest

from paperwake.harvester import http_client
from paperwake.harvester.sources import arxiv, crossref
from tests.support.fake_http_server import StubResponse
from tests.support.fake_sources import (
    FakeArxiv,
    FakeCrossref,
    FakeOpenAlex,
    FakePubMed,
    format_date_days_ago,
)

API_KEY = "not-a-real-key"


def generate_publication_dates(count, days=20):
    return {number: format_date_days_ago(number % days) for number in range(1, count + 1)}


async def test_openalex_cycles_overlap_but_never_start_before_the_first_cycle(harness):
    with FakeOpenAlex(generate_publication_dates(250) | {900: format_date_days_ago(45)}) as source:
        await harness.add_harvester("openalex", source, filter="type:article", api_key=API_KEY)
        assert await harness.complete_cycle() == []
        assert harness.fake_gateway.backfilled_numbers == list(generate_publication_dates(250))
        source.publication_dates[901] = format_date_days_ago(25)  # indexed late
        await harness.complete_cycle()
    assert set(harness.fake_gateway.pushed_numbers) - set(
        harness.fake_gateway.backfilled_numbers
    ) == {901}
    assert harness.fake_gateway.from_registry_values == {"true"}
    assert source.requests[0].headers["Authorization"] == f"Bearer {API_KEY}"


async def test_openalex_waits_for_an_exhausted_quota_unless_an_api_key_is_added(harness):
    exhausted_headers = {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": 7200, "Retry-After": 7200}
    with FakeOpenAlex(generate_publication_dates(250)) as source:
        source.faults[1] = StubResponse({"error": "Too fast"}, 429, {"X-RateLimit-Remaining": 900})
        source.faults[2] = StubResponse({"error": "Spent"}, 429, exhausted_headers)
        await harness.add_harvester("openalex", source, query="tides")
        assert harness.get_seconds_until_due(await harness.run_when_due()) < 2
        report = await harness.run_when_due()
        assert "budget" in report.error
        assert round(harness.get_seconds_until_due(report), -1) == 7200
        await harness.add_harvester("openalex", source, query="tides", api_key=API_KEY)
        assert (await harness.harvester_repository.list_harvesters())[
            0
        ].due_at <= harness.get_current_time()
        await harness.complete_cycle()
    assert harness.fake_gateway.backfilled_numbers == list(generate_publication_dates(250))


@pytest.mark.parametrize("query", [FakeOpenAlex.ORCID, "https://ror.org/02mhbdp94", "i27837315"])
async def test_a_bootstrap_harvests_authored_works_references_and_topics(harness, query):
    authored_numbers = range(1, 121)
    cited_numbers = range(1001, 1121)
    publication_dates = dict.fromkeys(
        [*authored_numbers, *cited_numbers, 2002, 2003], format_date_days_ago(900)
    ) | {2000: format_date_days_ago(3), 2001: format_date_days_ago(3)}
    topics = dict.fromkeys([*authored_numbers, 2000, 2002, 2004], 7) | {1: 8, 2001: 8}
    with FakeOpenAlex(
        publication_dates,
        authored_numbers,
        {number: [1000 + number, 1001, 5555] for number in authored_numbers},
        topics,
    ) as source:
        source.faults = {1: StubResponse({"error": "Bad cursor"}, 400), 6: StubResponse("", 500)}
        await harness.add_harvester("bootstrap", source, query=query, topics=1)
        assert len(await harness.complete_cycle()) == 2
        assert set(harness.fake_gateway.backfilled_numbers) == {
            *authored_numbers,
            *cited_numbers,
            2000,
        }
        assert harness.fake_gateway.pushed_numbers == []
        source.publication_dates |= {2004: format_date_days_ago(0), 121: format_date_days_ago(0)}
        source.authored_numbers = [*authored_numbers, 121]
        await harness.complete_cycle()
    assert harness.fake_gateway.pushed_numbers == [121, 2000, 2004]


async def test_a_bootstrap_without_works_reports_an_error(harness):
    with FakeOpenAlex(generate_publication_dates(5)) as source:
        await harness.add_harvester("bootstrap", source, query=FakeOpenAlex.ORCID)
        assert "no works" in (await harness.run_when_due()).error


async def test_crossref_never_resends_a_cursor_whose_page_was_lost(harness):
    with FakeCrossref(generate_publication_dates(1200)) as source:
        harness.fake_gateway.faults[1] = StubResponse({"detail": "Broken"}, 500)
        source.faults[3] = source.remaining_by_cursor.clear  # expired
        source.faults[5] = StubResponse("<html>Slow down</html>", 429)
        source.faults[7] = StubResponse({"message": {"total-results": 0, "items": []}})
        await harness.add_harvester(
            "crossref", source, filter="prefix:10.5555", email="me@example.org"
        )
        assert len(await harness.complete_cycle()) == 4
    assert set(harness.fake_gateway.backfilled_numbers) == set(source.publication_dates)
    assert source.requests[0].params["mailto"] == "me@example.org"


async def test_crossref_limits_the_window_size_and_obeys_rate_limit_headers(harness, monkeypatch):
    monkeypatch.setattr(crossref, "MAX_WINDOW_RECORDS", 600)
    with FakeCrossref(generate_publication_dates(2000)) as source:
        rate_limit_headers = {"x-rate-limit-limit": 5, "x-rate-limit-interval": "1s"}
        source.faults[0] = lambda: source.build_response(source.requests[0])._replace(
            headers=rate_limit_headers
        )
        await harness.add_harvester("crossref", source, query="reefs")
        assert await harness.complete_cycle() == []
    assert sorted(harness.fake_gateway.backfilled_numbers) == list(source.publication_dates)
    assert source.requests[1].received_at - source.requests[0].received_at >= 0.2


async def test_the_page_size_shrinks_until_responses_fit_the_size_limit(harness, monkeypatch):
    monkeypatch.setattr(http_client, "MAX_SOURCE_RESPONSE_BYTES", 10_000)
    with FakeCrossref(generate_publication_dates(600)) as source:
        await harness.add_harvester("crossref", source, query="reefs")
        assert "larger than" in (await harness.complete_cycle())[0]
    assert harness.fake_gateway.backfilled_numbers == list(source.publication_dates)


async def test_pubmed_splits_by_date_and_then_by_id(harness):
    same_day_dates = dict.fromkeys(range(40_000_000, 40_010_050), format_date_days_ago(4))
    with FakePubMed(generate_publication_dates(300) | same_day_dates) as source:
        await harness.add_harvester("pubmed", source, query="yeast")
        assert await harness.complete_cycle() == []
    assert sorted(harness.fake_gateway.backfilled_numbers) == list(source.publication_dates)


async def test_pubmed_errors_with_status_200_are_not_empty_results(harness, capsys):
    with FakePubMed(generate_publication_dates(450) | {900: format_date_days_ago(400)}) as source:
        source.faults = {
            0: StubResponse("<eSearchResult><ERROR>Search Backend failed</ERROR></eSearchResult>"),
            1: StubResponse({"error": "API rate limit exceeded", "api-key": API_KEY}),
            4: source.search_history.clear,
            6: StubResponse("<PubmedArticleSet/>"),
        }
        await harness.add_harvester("pubmed", source, query="yeast", api_key=API_KEY)
        errors = await harness.complete_cycle()
        assert (len(errors), set(harness.fake_gateway.backfilled_numbers)) == (
            4,
            set(generate_publication_dates(450)),
        )
        assert "rate limit" in errors[1]
        output = capsys.readouterr()
        reports = await harness.harvester_repository.list_reports()
        assert API_KEY not in f"{errors} {output} {reports}"
        source.revision_dates = {15: format_date_days_ago(0), 900: format_date_days_ago(0)}
        await harness.complete_cycle()
    assert 15 in harness.fake_gateway.pushed_numbers
    assert {16, 900} & set(harness.fake_gateway.pushed_numbers) == set()
    assert source.requests[0].params.items() >= {"tool": "paperwake", "api_key": API_KEY}.items()


async def test_arxiv_retries_empty_pages_and_splits_long_lists(harness, monkeypatch):
    monkeypatch.setattr(arxiv, "ARXIV_MAX_RESULTS", 1000)
    with FakeArxiv(generate_publication_dates(1200)) as source:
        source.max_result_offset = 1000
        source.faults = {3: source.build_feed_response(960), 4: source.build_feed_response(0)}
        await harness.add_harvester("arxiv", source, query="cat:astro-ph.GA")
        assert ["empty page" in error for error in await harness.complete_cycle()] == [True, True]
    assert sorted(harness.fake_gateway.backfilled_numbers) == list(source.publication_dates)


async def test_arxiv_revisions_are_harvested_since_the_last_cycle(harness):
    with FakeArxiv(generate_publication_dates(1200, days=28)) as source:
        await harness.add_harvester("arxiv", source, query="cat:astro-ph.GA", overlap_days=1)
        await harness.complete_cycle()
        source.revision_dates[27] = format_date_days_ago(0)
        await harness.complete_cycle()
    assert 27 in harness.fake_gateway.pushed_numbers
    assert 55 not in harness.fake_gateway.pushed_numbers


@pytest.mark.parametrize("status", [200, 400])
async def test_an_arxiv_error_entry_is_not_pushed_as_a_paper(harness, status):
    with FakeArxiv({}) as source:
        source.faults[0] = source.build_error_response("malformed query", status)
        await harness.add_harvester("arxiv", source, query="((")
        assert await harness.complete_cycle() == ["arXiv answered: malformed query"]
    assert harness.fake_gateway.requests == []
