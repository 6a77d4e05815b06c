"""Two libraries and their synthetic records, from the API to the mail."""

import pytest

from tests.support.catalogues import make_paper
from tests.support.mail_server import get_plain_text_body
from tests.support.split_records import NEW_WORKS, READERS, SOURCES, list_split_pushes
from tests.support.system import run_system

READER = "openalex:A9"
OWN = make_paper("10.1000/tides", "Tides of lagoons", [READER], published="2023")


class Libraries:
    def __init__(self, system):
        self.system = system
        self.apis = {source: system.create_source_client(source) for source in SOURCES}

    def push(self, source, record, **query):
        self.apis[source].post("papers", json=record, params=query).raise_for_status()

    def subscribe(self, source, author):
        row = {"author": author, "email": f"{source}.{author[9:]}@example.org"}
        self.apis[source].post("subscribers", json=row).raise_for_status()

    def count_mails(self, source, author, title):
        address = f"{source}.{author[9:]}@".lower()
        mails = (
            mail
            for mail in self.system.smtp_server.accepted_emails
            if address in mail["To"].lower()
        )
        return sum(title in get_plain_text_body(mail) for mail in mails)

    def find_sources_listing(self, path, doi):
        self.system.wait_for_empty_backlog()
        return {
            source
            for source, api in self.apis.items()
            if doi in (pick["doi"] for pick in api.get(path, params={"top": 100}).json()["picks"])
        }

    def explain(self, source, id_):
        self.system.wait_for_empty_backlog()
        response = self.apis[source].get(f"authors/{READER}/why", params={"paper": id_})
        return " ".join(response.json()["sentences"])


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    with run_system(tmp_path_factory.mktemp("claims")) as system:
        libraries = Libraries(system)
        libraries.push("first", OWN, backfill=True)
        for source in SOURCES:
            libraries.subscribe(source, READER)
        system.wait_for_empty_backlog()
        yield libraries


def build_citing(name, title, **fields):
    doi = f"10.1000/{name}"
    return make_paper(doi, title, [name], [OWN["id"]], "2024-05-01", doi=doi) | fields


def test_split_and_shuffled_records_mail_each_cited_reader_once(libraries):
    for index, reader in enumerate(READERS):
        libraries.push(
            "first", make_paper(f"seed{index}", "", [reader], published="2010"), backfill=True
        )
        libraries.subscribe("first", reader)
    for index, push in enumerate(list_split_pushes(seed=100)):
        libraries.push(push.source, push.record, backfill=push.backfill)
        if index % 8 == 0:
            libraries.system.wait_for_empty_backlog()
    libraries.system.flush_digests()
    titles = {work["doi"].removeprefix("10.1000/"): work["title"] for work in NEW_WORKS}
    for name, index, expected in (
        ("citing", 0, 1),
        ("written", 0, 1),
        ("distant", 1, 1),
        ("distant", 2, 1),
        ("written", 2, 0),
        ("old", 2, 0),
        ("notice", 1, 0),
    ):
        assert libraries.count_mails("first", READERS[index], titles[name]) == expected, name


def test_a_retraction_holds_for_its_own_library_until_the_operator_trusts_it(libraries):
    system = libraries.system
    record = build_citing("disputed", "Tides of deep lagoons")
    paths = f"authors/{READER}/feed", f"papers/{OWN['id']}/related"
    libraries.push("first", record)
    libraries.push("second", {"id": "x", "doi": record["doi"], "retracted": True})
    for path in paths:
        assert libraries.find_sources_listing(path, record["doi"]) == {"first"}
    assert "Their own source, 'second', has retracted it" in libraries.explain("second", "x")
    assert "retracted" not in libraries.explain("first", record["id"])
    states = [api.get(f"papers/{record['id']}").json()["state"] for api in libraries.apis.values()]
    assert states == ["live", "retracted"]
    system.flush_digests()
    assert [libraries.count_mails(source, READER, record["title"]) for source in SOURCES] == [1, 0]

    assert "1 retraction(s)" in system.run_cli("sources", "trust", "second").stdout
    assert system.run_cli("sources", "list").stdout.splitlines()[-1].endswith("records  trusted")
    assert libraries.find_sources_listing(paths[0], record["doi"]) == set()
    system.run_cli("sources", "untrust", "second")
    assert system.client.get("trusted-sources") == []
    assert libraries.find_sources_listing(paths[0], record["doi"]) == {"first"}


def test_only_an_admin_key_makes_a_retraction_hold_for_all(libraries):
    record = build_citing("withdrawn", "Tides of salt marshes")
    retraction = {"id": record["id"], "retracted": True}
    libraries.push("first", record)
    api = libraries.apis["second"]
    assert api.post("trusted-sources/second").status_code == 403
    assert api.post("papers?from_registry=true", json=retraction).status_code == 403
    assert libraries.find_sources_listing(f"authors/{READER}/feed", record["doi"]) == set(SOURCES)
    libraries.system.client.post("papers", json=retraction, params={"from_registry": True})
    assert libraries.find_sources_listing(f"authors/{READER}/feed", record["doi"]) == set()


def test_why_names_the_one_cause_and_follows_each_correction(libraries):
    record = build_citing("explained", "Tides of fjords")
    libraries.push("first", record, backfill=True)
    explanation = libraries.explain("first", record["id"])
    assert "only imported" in explanation
    assert "needs no score" not in explanation
    for revision, expected in (
        ({"published": "2099"}, "too far in the future"),
        ({"published": "2017"}, "not recent by the catalogue's clock"),
        ({"type": "erratum"}, "It is an erratum"),
    ):
        libraries.push("first", record | revision)
        explanation = libraries.explain("first", record["id"])
        assert expected in explanation
        assert "No alert about it is on record" in explanation
        assert "needs no score" not in explanation
    libraries.push("second", record | {"published": "2001"})
    libraries.push("first", record)
    explanation = libraries.explain("first", record["id"])
    assert "An alert is waiting" in explanation
    assert "needs no score" in explanation
    explanation = libraries.explain("second", record["id"])
    assert "not recent by the date that their own source, 'second', gives it" in explanation
    assert "No alert about it is on record" in explanation
