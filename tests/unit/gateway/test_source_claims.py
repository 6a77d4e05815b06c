"""Alert windows, and each source's own dates and retractions. All records are synthetic."""

from datetime import date
from itertools import permutations

import pytest

from paperwake.proto.v1.catalogue_pb2 import Subscriber
from paperwake.ranker.alert_eligibility import build_eligibility
from paperwake.shared.recommender.text.feature_extraction import extract_work_features
from paperwake.shared.records.alert_window import WINDOW_SECONDS, get_window_start, is_window_open
from paperwake.shared.records.work_clusters import (
    get_active_records,
    is_recommendable,
    is_work_active,
)
from tests.support.catalogues import make_paper, make_work_key
from tests.support.registry import InMemoryCatalogueWriter

DOI = "10.1000/otters"
PAPER = make_paper(DOI, "Otters return to the kelp coast", ["oak"], published="2024-05-01")
RETRACTION = {"id": "x", "doi": DOI, "retracted": True}
SOURCES = {"first", "second", "portal"}


@pytest.fixture
def writer():
    writer = InMemoryCatalogueWriter()
    writer.push_records(make_paper("anchor", "Tides", published="2024-05-01"), backfill=True)
    return writer


def is_recent(writer, id_=DOI):
    return (
        writer.resolve_work_key(id_)
        in writer.catalogue.papers.keys[writer.catalogue.select_papers()]
    )


def find_recommending_sources(writer):
    return {source for source in SOURCES if is_recommendable(writer.get_cluster(DOI), source)}


def test_the_first_live_push_by_any_source_opens_the_window_for_thirty_days(writer):
    writer.push_records(PAPER, source="second", backfill=True)
    writer.push_records(PAPER, source="second")
    writer.push_records(RETRACTION, source="third")
    writer.push_records({"id": "x", "deleted": True}, source="third")
    assert not is_window_open(writer.get_cluster(DOI), writer.now)
    writer.push_records(PAPER, source="first")
    start = writer.now
    assert writer.list_alertable_keys() == [make_work_key(DOI)]
    writer.push_records(PAPER | {"venue": "Revised"}, source="second")
    assert writer.list_alertable_keys() == []
    assert is_window_open(writer.get_cluster(DOI), start + WINDOW_SECONDS - 1)
    assert not is_window_open(writer.get_cluster(DOI), start + WINDOW_SECONDS)


def test_a_merge_keeps_the_earlier_window_and_a_split_restores_both(writer):
    writer.push_records(PAPER)
    first_start = writer.now
    other_paper = make_paper("other", "Sea urchins graze", ["oak"], doi=DOI)
    assert writer.push_records(other_paper) == ["joined"]
    second_start = writer.now
    assert get_window_start(writer.get_cluster("other")) == first_start
    writer.push_records(other_paper | {"doi": "10.1000/urchins"})
    starts = [get_window_start(writer.get_cluster(id_)) for id_ in (DOI, "other")]
    assert starts == [first_start, second_start]


def test_a_corrected_date_makes_the_work_recent(writer):
    writer.push_records(PAPER | {"published": "2017"})
    assert not is_recent(writer)
    writer.push_records(PAPER)
    assert is_recent(writer)


def test_a_revision_keeps_the_inferred_date_of_a_year_only_record(writer):
    writer.push_records(PAPER | {"published": "2024"})
    writer.now += 100 * 86_400
    writer.push_records(PAPER | {"published": "2024", "venue": "Revised"})
    assert writer.get_cluster(DOI).source_records[0].date_ordinal == date(2024, 5, 9).toordinal()


@pytest.mark.parametrize(
    ("published", "expected"), [("2001", {"first", "portal"}), ("2099", SOURCES), ("", SOURCES)]
)
def test_an_old_date_excludes_a_work_only_for_its_own_source(writer, published, expected):
    writer.push_records(PAPER, source="first")
    writer.push_records(PAPER | {"published": published}, source="second")
    eligibility = build_eligibility(writer.get_cluster(DOI), writer.now, writer.catalogue.watermark)
    assert is_recent(writer)
    assert {
        source for source in SOURCES if eligibility.includes(Subscriber(source=source))
    } == expected


@pytest.mark.parametrize(
    ("evidence", "source"),
    [
        (PAPER | {"published": "2001"}, "default"),
        (PAPER | {"published": "2001"}, "second"),
        (PAPER | {"published": ""}, "second"),
        (make_paper("citing", "Kelp", cites=[DOI], published="2001"), "second"),
        ({"id": "arxiv:0704.0001", "doi": DOI, "title": PAPER["title"]}, "second"),
    ],
)
def test_an_undated_record_of_an_old_work_is_not_new(writer, evidence, source):
    writer.push_records(evidence, source=source, backfill=True)
    writer.push_records(PAPER | {"published": ""})
    assert not is_recent(writer)


def test_an_undated_push_is_new_while_nothing_shows_that_it_is_old(writer):
    writer.push_records({"id": "thin", "doi": DOI}, source="second", backfill=True)
    writer.push_records(PAPER | {"published": ""}, {"id": "hep-th/9901001", "title": "Strings"})
    assert is_recent(writer)
    assert not is_recent(writer, "hep-th/9901001")
    writer.push_records(make_paper("citing", "Kelp", cites=[DOI], published="2001"))
    assert not is_recent(writer)
    writer.push_records({"id": "citing", "deleted": True})
    assert is_recent(writer)


@pytest.mark.parametrize("reversal", [{"deleted": True}, {"doi": DOI}])
@pytest.mark.parametrize("claim", [RETRACTION, {"id": "x", "doi": DOI, "type": "erratum"}])
def test_a_claim_applies_to_its_own_source_until_it_is_reverted(writer, claim, reversal):
    writer.push_records(PAPER, source="first")
    writer.push_records(claim, source="second")
    assert find_recommending_sources(writer) == {"first", "portal"}
    assert is_recent(writer)
    writer.push_records({"id": "x"} | reversal, source="second")
    assert find_recommending_sources(writer) == SOURCES


@pytest.mark.parametrize("claim", [{"retracted": True}, {"type": "erratum"}])
def test_a_claim_by_every_source_applies_to_all_sources(writer, claim):
    for source in "first", "second":
        writer.push_records(PAPER | claim, source=source)
    assert find_recommending_sources(writer) == set()
    assert not is_recent(writer)


def test_a_notice_under_the_doi_of_its_paper_does_not_hide_the_paper(writer):
    notice = PAPER | {"id": "notice", "doi": DOI, "title": f"Erratum: {PAPER['title']}"}
    assert writer.push_records(notice, PAPER, source="first") == ["added", "joined"]
    assert find_recommending_sources(writer) == SOURCES


def test_only_a_registry_undoes_its_retraction_in_a_shared_source(writer):
    writer.push_records(PAPER, source="first")
    writer.push_records(RETRACTION)
    assert is_work_active(writer.get_cluster(DOI), "first")
    assert writer.push_records(RETRACTION, from_registry=True) == ["revised"]
    assert writer.push_records(RETRACTION, from_registry=True) == ["unchanged"]
    writer.push_records(RETRACTION | {"retracted": False})
    assert find_recommending_sources(writer) == set()
    writer.push_records(RETRACTION | {"retracted": False}, from_registry=True)
    assert find_recommending_sources(writer) == SOURCES


def test_trust_applies_to_stored_retractions_and_can_be_undone(writer):
    writer.push_records(PAPER, source="first")
    writer.push_records(RETRACTION, source="second")
    records = get_active_records(writer.get_cluster(DOI))
    for trusted_sources, expected in ({"second"}, set()), (set(), {"first", "portal"}):
        writer.trusted_sources = trusted_sources
        writer.run_transaction(lambda transaction: transaction.apply_trust(records))
        assert find_recommending_sources(writer) == expected
        assert writer.paper_count == 1 + bool(expected)


def test_the_order_of_sources_does_not_change_the_extracted_features():
    records = {
        "first": PAPER | {"abstract": "Otters eat urchins.", "venue": "Kelp Letters"},
        "second": PAPER | {"title": "Otters come back", "published": "2024-04", "venue": "Coasts"},
        "third": {"id": DOI, "abstract": "Urchins decline where otters live.", "keywords": ["sea"]},
    }
    feature_sets = set()
    for sources in permutations(records):
        writer = InMemoryCatalogueWriter()
        for source in sources:
            writer.push_records(records[source], source=source)
        work = extract_work_features(make_work_key(DOI), 1, writer.get_cluster(DOI))
        feature_sets.add(
            (work.terms, work.title_words, work.date_ordinal, frozenset(work.tags.items()))
        )
    assert len(feature_sets) == 1
