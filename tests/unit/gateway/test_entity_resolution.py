from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from paperwake.gateway.entity_resolution.manual_overrides import merge_people, split_person
from paperwake.proto.v1.registry_pb2 import Person, WorkCluster
from paperwake.shared.errors import UserError
from paperwake.shared.recommender.sparse.arrays import unpack_keys
from paperwake.shared.records.dates import get_work_day
from paperwake.shared.records.identifiers import parse_public_id
from paperwake.shared.records.name_parsing import split_name
from paperwake.shared.records.work_clusters import (
    get_active_records,
    get_cluster_author_keys,
    get_display_record,
    is_work_active,
)
from tests.support.catalogues import make_paper, make_person_key, make_record, make_work_key
from tests.support.registry import InMemoryCatalogueWriter

TITLE = "Larval settlement on restored coral reefs"
ORCID = "0000-0002-1825-0097"


@pytest.fixture
def writer():
    return InMemoryCatalogueWriter()


def make_record_fields(
    id_, title=TITLE, authors=("Ada van Dijk", "Bo Oak"), published="2024", **fields
):
    return {"id": id_, "title": title, "authors": list(authors), "published": published, **fields}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("https://doi.org/10.1000/AB%3Cc", "10.1000/ab<c"),
        ("arXiv:2202.12139v3", "arxiv:2202.12139"),
        ("10.48550/arXiv.2202.12139", "arxiv:2202.12139"),
        ("math.GT/0309136", "arxiv:math/0309136"),
        ("https://pubmed.ncbi.nlm.nih.gov/123/", "pmid:123"),
        ("https://openalex.org/w12", "openalex:W12"),
        ("2202.12139", ""),
        ("W12", ""),
    ],
)
def test_public_identifiers_are_normalized(text, expected):
    assert parse_public_id(text) == expected


@pytest.mark.parametrize(
    "text", ["A. van Dijk", "van Dijk, A.", "Dijk, A. van", "van Dijk A.", "Dr. A. van Dijk Jr."]
)
def test_a_name_is_split_identically_in_any_word_order(text):
    assert split_name(text) == ("A.", "van Dijk")


def test_a_repeated_push_changes_nothing_and_only_the_first_arrival_is_alertable(writer):
    first = make_paper("x", "One")
    second = make_paper("x", "Two")
    deletion = {"id": "x", "deleted": True}
    assert writer.push_records(deletion, first, first) == ["unchanged", "added", "unchanged"]
    assert writer.list_alertable_keys() == [make_work_key("x")]
    assert writer.push_records(first) == ["unchanged"]
    assert not writer.last_wal_record.work_clusters
    assert writer.push_records(second, deletion, deletion, second) == [
        "revised",
        "deleted",
        "unchanged",
        "added",
    ]
    assert writer.list_alertable_keys() == []
    assert writer.paper_count == 1


def test_a_revision_replaces_the_date_which_is_capped_at_the_arrival_date(writer):
    dates = []
    for published in "", "2024", "2024-02", "2024-04", "2019", "":
        writer.push_records(make_paper("x", published=published))
        date_ordinal, has_date = get_work_day(writer.get_cluster("x"))
        dates.append(str(date.fromordinal(date_ordinal)) if has_date else None)
    assert dates == [None, "2024-05-09", "2024-02-29", "2024-04-30", "2019-12-31", None]


def test_a_revision_event_lists_the_previous_authors(writer):
    writer.push_records(make_paper("x", by=["a", "b"]))
    writer.push_records(make_paper("x", by=["c"]))
    (event,) = writer.last_wal_record.work_events
    assert unpack_keys(event.previous_author_keys).tolist() == [
        make_person_key("a"),
        make_person_key("b"),
    ]
    assert not writer.last_transaction.author_resolver.identity_map[make_person_key("a")].works


@pytest.mark.parametrize(
    ("first_record", "second_record"),
    [
        (
            make_record_fields("a", doi="10.1000/X"),
            make_record_fields("10.1000/x", "Where larvae settle on reefs"),
        ),
        (make_record_fields("a", identifiers=["pmid:1"]), make_record_fields("pmid:1", "", [])),
        (
            make_record_fields("a"),
            make_record_fields("b", TITLE.upper() + ".", ["van Dijk A", "Oak B", "Elm C"]),
        ),
        (make_record_fields("arxiv:2101.00001", published="2021"), make_record_fields("10.1000/x")),
        (make_record_fields("10.1101/2023.01.01.1"), make_record_fields("10.1000/x")),
        (
            make_record_fields("a", doi="10.1101/2021.01.01.1", published="2021"),
            make_record_fields("10.1000/x"),
        ),
        (
            make_record_fields("a", authors=["Wei Li", "Ann Lee"]),
            make_record_fields("b", authors=["Wei LI", "Ann LEE"]),
        ),
        (
            make_record_fields("a", authors=["Jo Smith"]),
            make_record_fields("b", authors=["SMITH JA"]),
        ),
        (
            make_record_fields("a", authors=["Wei Wang"]),
            make_record_fields("b", authors=[{"name": "Wang Wei", "family": "Wang"}]),
        ),
        (
            make_record_fields("a", abstract="No abstract available."),
            make_record_fields("b", abstract=f"We study {TITLE} at length."),
        ),
    ],
)
def test_versions_of_a_paper_merge_into_one_work(writer, first_record, second_record):
    writer.push_records(first_record)
    assert writer.push_records(second_record, source="other") == ["joined"]
    assert writer.list_alertable_keys() == []
    assert writer.paper_count == 1
    assert (
        get_display_record(get_active_records(writer.get_cluster(first_record["id"])), "other").id
        == second_record["id"]
    )


@pytest.mark.parametrize(
    ("first_record", "second_record"),
    [
        (make_record_fields("a", "Editorial"), make_record_fields("b", "Editorial")),
        (
            make_record_fields("a", "Letter from the guest editors"),
            make_record_fields("b", "Letter from the guest editors"),
        ),
        (make_record_fields("a", f"{TITLE}: Part I"), make_record_fields("b", f"{TITLE}: Part II")),
        (
            make_record_fields("a", f"{TITLE} I", abstract="Larvae settle sooner on tiles."),
            make_record_fields("b", f"{TITLE} II", abstract="Larvae settle sooner on tiles."),
        ),
        (make_record_fields("a"), make_record_fields("b", f"Erratum: {TITLE}")),
        (make_record_fields("a"), make_record_fields("b", type="erratum")),
        (make_record_fields("a"), make_record_fields("b", authors=["Cy Elm"])),
        (make_record_fields("a"), make_record_fields("b", published="2019")),
        (
            make_record_fields("a", published="2024-01"),
            make_record_fields("b", published="2024-02"),
        ),
        (make_record_fields("10.1000/a"), make_record_fields("10.1000/b")),
        (
            make_record_fields("a", doi="10.1000/book"),
            make_record_fields("b", "Tax law", ["Cy Elm"], doi="10.1000/book"),
        ),
    ],
)
def test_different_papers_are_not_merged(writer, first_record, second_record):
    assert writer.push_records(first_record, second_record) == ["added", "added"]
    assert writer.paper_count == 2


def test_a_source_changes_only_its_own_records(writer):
    writer.push_records(
        make_record_fields("123"),
        make_record_fields("10.1000/x", "Tides of shallow lagoons"),
        source="a",
    )
    deletions = [{"id": id_, "deleted": True} for id_ in ("123", "10.1000/x")]
    assert "another source" in make_record({"id": "@a/123", "retracted": True}, "b").message
    assert writer.push_records(*deletions, source="b") == ["unchanged"] * 2
    assert writer.push_records(
        make_record_fields("123", "Tax law"), make_record_fields("10.1000/x", "Spam"), source="b"
    ) == ["added", "joined"]
    assert (
        get_display_record(get_active_records(writer.get_cluster("10.1000/x"))).title
        == "Tides of shallow lagoons"
    )
    writer.push_records(*deletions, source="b")
    assert writer.paper_count == 2


def test_a_retraction_deactivates_the_work(writer):
    writer.push_records(
        make_record_fields("arxiv:2401.00001"), make_record_fields("10.1000/x", retracted=True)
    )
    assert not is_work_active(writer.get_cluster("arxiv:2401.00001"))
    assert writer.paper_count == 0


def test_a_corrected_doi_splits_the_records_that_it_had_merged(writer):
    writer.push_records(
        make_record_fields("a", doi="10.1000/a"),
        make_record_fields("b", "Tides of lagoons", doi="10.1000/a"),
    )
    assert writer.paper_count == 1
    writer.push_records(make_record_fields("b", "Tides of lagoons", doi="10.1000/b"))
    assert writer.paper_count == 2
    assert writer.list_alertable_keys() == []
    assert [writer.resolve_work_key(f"10.1000/{suffix}") for suffix in "ab"] == [
        make_work_key("a"),
        make_work_key("b"),
    ]


def test_citations_resolve_to_a_work_under_any_of_its_ids(writer):
    writer.push_records(
        make_paper("early", cites=["10.1000/x", "pmid:7"]), make_record_fields("arxiv:2401.00001")
    )
    writer.push_records(
        make_record_fields("10.1000/x", "A quite new title", identifiers=["pmid:7"])
    )
    writer.push_records(
        make_record_fields("arxiv:2401.00001", doi="10.1000/x"),
        make_paper("late", cites=["pmid:7"]),
    )
    catalogue = writer.catalogue
    assert catalogue.is_active.sum() == writer.paper_count == 3
    assert (
        catalogue.citation.backward.degree[
            catalogue.papers.get_index(make_work_key("arxiv:2401.00001"))
        ]
        == 2
    )


def test_initials_match_a_name_through_a_coauthor_and_homonyms_stay_separate(writer):
    writer.push_records(
        make_record_fields("1", authors=["Jane Smith", "Bo Oak"]),
        make_record_fields("2", "Tides of lagoons", ["J. Smith", "Oak, B."]),
        make_record_fields("3", "Inheritance law in Iceland", ["J. Smith"]),
        make_record_fields("4", "Sand in shallow water", ["John Smith", "Bo Oak"]),
        make_record_fields("5", "Join ordering for column stores", ["Wei Wang", "Cy Elm"]),
        make_record_fields("6", "Protein folding kinetics", ["Wei Wang", "Di Yew"]),
        make_record_fields("7", "Query plans", ["Wang, Wei", "Cy Elm"]),
    )
    jane, abbreviated, unrelated, john, wei, other_wei, wei_again = map(
        writer.get_author_key, "1234567"
    )
    assert (abbreviated, wei_again) == (jane, wei)
    assert len({jane, unrelated, john, wei, other_wei}) == 5


def test_an_orcid_merges_people_across_sources_but_a_name_never_merges_two_ids(writer):
    ada = {"id": "1", "name": "Ada van Dijk"}
    writer.push_records(make_record_fields("a", authors=[ada | {"orcid": ORCID}]), source="a")
    writer.push_records(
        make_record_fields("b", "Tides", [{"id": "2", "name": "Ada van Dijk"}]), source="a"
    )
    writer.push_records(
        make_record_fields("c", "Tax", [{"id": "2", "name": "A. Dijk", "orcid": ORCID}]), source="b"
    )
    first = writer.get_author_key("a", source="a")
    assert writer.get_author_key("c", source="b") == first != writer.get_author_key("b", source="a")


def test_manual_overrides_survive_a_new_harvest(writer):
    papers = [
        make_paper("1", TITLE, ["a"]),
        make_paper("2", "Tax law", ["a"]),
        make_paper("3", "Tides", ["b"]),
    ]
    writer.push_records(*papers)
    split_key = writer.run_transaction(
        lambda transaction: split_person(
            transaction, make_person_key("a"), {"2": make_work_key("2")}
        )
    )
    writer.run_transaction(
        lambda transaction: merge_people(transaction, [make_person_key("a"), make_person_key("b")])
    )
    writer.push_records({"id": "2", "deleted": True})
    writer.push_records(
        *(paper | {"abstract": "Revised."} for paper in papers), make_paper("4", by=["b"])
    )
    assert list(map(writer.get_author_key, "1234")) == [
        make_person_key("a"),
        split_key,
        make_person_key("a"),
        make_person_key("a"),
    ]
    with pytest.raises(UserError, match="'2' is not one of"):
        writer.run_transaction(
            lambda transaction: split_person(
                transaction, make_person_key("a"), {"2": make_work_key("2")}
            )
        )


@pytest.mark.parametrize(
    "later_record",
    [
        make_record_fields("2", authors=[{"id": "w"}], doi="10.1000/q"),
        make_record_fields(
            "2", authors=["W. Wang", {"id": "w", "name": "Wang Wei"}], doi="10.1000/q"
        ),
        make_record_fields("3", authors=[{"id": "w", "name": "Wei Wang"}], doi="10.1000/q"),
    ],
)
def test_a_split_persists_for_any_later_name_variant(writer, later_record):
    wei = [{"id": "w", "name": "Wei Wang"}]
    writer.push_records(
        make_record_fields("1", "Tax law", wei),
        make_record_fields("2", authors=wei, doi="10.1000/q"),
    )
    split_key = writer.run_transaction(
        lambda transaction: split_person(
            transaction, make_person_key("w"), {"2": make_work_key("2")}
        )
    )
    writer.push_records(later_record)
    assert {split_key, make_person_key("w")} & set(
        get_cluster_author_keys(writer.get_cluster("2"))
    ) == {split_key}


def test_homonyms_in_one_author_list_keep_their_keys_after_a_revision(writer):
    homonym_record = make_record_fields("1", authors=["Y. Wang", "Y. Wang"])
    writer.push_records(homonym_record)
    original_keys = get_cluster_author_keys(writer.get_cluster("1"))
    writer.push_records(homonym_record | {"venue": "Revised"})
    assert get_cluster_author_keys(writer.get_cluster("1")) == original_keys
    assert len(original_keys) == 2


def test_neither_an_initial_nor_an_incorrect_orcid_merges_two_people(writer):
    writer.push_records(
        make_record_fields("1", "Tax law", [{"name": "Jane Smith", "orcid": ORCID}, "Bo Oak"])
    )
    writer.push_records(make_record_fields("2", authors=["J. Smith", "Bo Oak"]))
    writer.push_records(make_record_fields("2", authors=["John Smith", "Bo Oak"]))
    writer.push_records(
        make_record_fields("3", "Tides", [{"id": "b", "name": "Bob Roe", "orcid": ORCID}])
    )
    assert len(set(map(writer.get_author_key, "123"))) == 3


def test_a_deleted_paper_returns_under_another_id_with_no_alert_and_a_fresh_date(writer):
    writer.push_records(make_record_fields("1", published="1924"))
    writer.push_records({"id": "1", "deleted": True})
    writer.push_records(make_record_fields("2"))
    assert writer.list_alertable_keys() == []
    assert writer.paper_count == 1
    writer.push_records(make_record_fields("1"))
    assert date.fromordinal(get_work_day(writer.get_cluster("1"))[0]).year == 2024


IDS = ["a", "b", "c", "10.1000/1", "10.1000/2", "arxiv:2401.00001"]
AUTHORS = ["Ada Oak", "A. Oak", {"id": "1", "name": "Ada Oak"}, {"orcid": ORCID, "name": "A. Oak"}]
push_strategy = st.tuples(
    st.sampled_from("xy"),
    st.builds(
        make_record_fields,
        st.sampled_from(IDS),
        st.sampled_from([TITLE, "Tides of shallow lagoons", ""]),
        st.lists(st.sampled_from([*AUTHORS, "Cy Elm"]), max_size=2),
        identifiers=st.lists(st.sampled_from(IDS[3:]), max_size=2),
        deleted=st.sampled_from([False, False, False, True]),
    ),
)


@given(st.lists(push_strategy, min_size=4, max_size=14))
def test_no_sequence_of_pushes_loses_or_duplicates_a_record(sequence):
    writer = InMemoryCatalogueWriter()
    latest_fields = {}
    for source, fields in sequence:
        writer.push_records(fields, source=source)
        assert writer.push_records(fields, source=source) == ["unchanged"]
        latest_fields[source, fields["id"]] = fields
    clusters = {key: WorkCluster.FromString(row) for key, row in writer.tables[WorkCluster].items()}
    active_records = [
        (record.source, record.id, record.title)
        for cluster in clusters.values()
        for record in get_active_records(cluster)
    ]
    assert sorted(active_records) == sorted(
        (source, id_, fields["title"])
        for (source, id_), fields in latest_fields.items()
        if not fields["deleted"]
    )
    for source, id_, _ in active_records:
        cluster_records = get_active_records(writer.get_cluster(id_, source))
        assert (source, id_) in ((record.source, record.id) for record in cluster_records)
    assert (
        writer.paper_count
        == sum(map(is_work_active, clusters.values()))
        == writer.catalogue.is_active.sum()
    )
    people = {key: Person.FromString(row) for key, row in writer.tables[Person].items()}
    assert {
        (person_key, work_key) for person_key, person in people.items() for work_key in person.works
    } == {
        (person_key, work_key)
        for work_key, cluster in clusters.items()
        for person_key in get_cluster_author_keys(cluster)
    }
