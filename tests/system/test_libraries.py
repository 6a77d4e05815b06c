import re
import subprocess
import sys
from pathlib import Path

import httpx

from paperwake.cli.api_client.polling import wait_for_backlog
from tests.support.catalogues import LAST_PUBLICATION_DATE
from tests.support.mail_server import get_plain_text_body
from tests.support.oai_repository import FakeOaiRepository
from tests.support.sample import SAMPLE_AUTHOR_IDS, get_sample_papers_by_author, make_relevant_paper
from tests.support.system import build_environment, wait_until

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"


def build_arxiv_entry(paper, version):
    return f"""<feed xmlns="http://www.w3.org/2005/Atom" xmlns:arxiv="http://arxiv.org/schemas/atom">
    <entry><id>http://arxiv.org/abs/2406.01234v{version}</id><title>{paper["title"]}</title>
    <summary>{paper["abstract"]} Version {version}.</summary>
    <published>{LAST_PUBLICATION_DATE}T10:00:00Z</published>
    <author><name>Nia Fern</name></author><author><name>{paper["coauthor"]}</name></author>
    </entry></feed>"""


def get_statuses(response):
    return [result["status"] for result in response.json()["results"]]


def test_a_preprint_its_revision_and_its_published_version_alert_once(system, reader):
    own_paper = [
        paper for paper in get_sample_papers_by_author(reader) if len(paper["authors"]) > 1
    ][-1]
    coauthor = next(author["name"] for author in own_paper["authors"] if author["id"] != reader)
    preprint = {
        "title": f"{own_paper['title']}, seen anew",
        "abstract": own_paper["abstract"],
        "coauthor": coauthor,
    }
    crossref = {
        "DOI": "10.1000/seen-anew",
        "type": "journal-article",
        "title": [preprint["title"].upper()],
        "issued": {"date-parts": [[LAST_PUBLICATION_DATE.year, LAST_PUBLICATION_DATE.month]]},
        "author": [{"given": "N.", "family": "Fern"}, {"name": coauthor}],
        "reference": [{"DOI": "10.1000/elsewhere"}],
    }
    system.flush_digests()
    sent_count = len(system.smtp_server.accepted_emails)
    preprints = system.create_source_client()
    publisher = system.create_source_client("publisher")
    for api, request, status in (
        (preprints, {"content": build_arxiv_entry(preprint, 1)}, "added"),
        (preprints, {"content": build_arxiv_entry(preprint, 2)}, "revised"),
        (
            publisher,
            {"json": {"status": "ok", "message-type": "work", "message": crossref}},
            "joined",
        ),
    ):
        assert get_statuses(api.post("papers", **request)) == [status]
        system.flush_digests()
    mails = [
        get_plain_text_body(mail).lower()
        for mail in system.smtp_server.accepted_emails[sent_count:]
        if reader in mail["To"]
    ]
    assert [text.count(preprint["title"].lower()) for text in mails] == [1]
    assert publisher.get("papers/10.1000/seen-anew").json()["records"] == [
        "@default/arxiv:2406.01234",
        "10.1000/seen-anew",
    ]
    assert system.get_feed_ids(reader, sources=["publisher"]) == ["arxiv:2406.01234"]
    assert get_statuses(publisher.delete("papers/arxiv:2406.01234")) == ["unchanged"]
    publisher.post("papers", json={"id": "10.1000/seen-anew", "retracted": True})
    system.wait_for_empty_backlog()
    assert "arxiv:2406.01234" in system.get_feed_ids(reader, top=100)
    preprints.post("papers", json={"id": "arxiv:2406.01234", "retracted": True})
    assert "arxiv:2406.01234" not in system.get_feed_ids(reader, top=100)


def test_imported_records_are_revised_cited_and_deleted_by_key_and_by_harvester(system):
    api = system.create_source_client()
    ids = [f"oai:shelf:{n}" for n in range(4)]

    def get_paper_progress(id_):
        system.wait_for_empty_backlog()
        return api.get(f"papers/{id_}").json()

    with FakeOaiRepository() as repository:
        for id_, subject in zip(ids, ("Runes", "Sagas", "Kennings", "Skalds"), strict=True):
            repository.put_record(id_, title=subject, creator="Quillfeather, U.", date="2001")
        page = httpx.get(repository.url, params={"verb": "ListRecords", "metadataPrefix": "oai_dc"})
        assert (
            system.run_cli("import", system.write_input_file(page.text, ".xml")).stdout
            == "Records: 4 added.\n"
        )
        api_records = [
            {"id": ids[0], "title": "Runes, revised", "published": "2001", "references": [ids[2]]},
            {"id": "shelf-citing", "title": "Zither", "published": "2002", "references": [ids[2]]},
            {"id": ids[1], "deleted": True},
        ]
        assert get_statuses(api.post("papers", json=api_records)) == ["revised", "added", "deleted"]
        assert get_paper_progress(ids[1])["state"] == "deleted"
        assert api.get("papers/shelf-citing/related").json()["picks"][0]["id"] == ids[0]
        repository.put_record(ids[2], title="Kennings, revised", date="2001")
        repository.delete_record(ids[3])
        system.run_cli("harvest", "add", "oai", repository.url, "--name", "shelf", "--wait")
        system.run_cli("harvest", "remove", "shelf")
    assert get_paper_progress(ids[2])["title"] == "Kennings, revised"
    assert (get_paper_progress(ids[3])["state"], get_paper_progress(ids[3])["stage"]) == (
        "deleted",
        "ranked",
    )


def test_a_bad_load_is_undone_and_leaves_other_sources_alone(system, reader):
    own_paper = get_sample_papers_by_author(reader)[0]
    initial_count = system.get_status()["papers"]
    bad_records = [make_relevant_paper(reader, "1"), own_paper | {"id": "2", "references": []}]
    assert system.run_cli(
        "import", system.write_input_file(bad_records), "--source", "oops"
    ).stdout == ("Records: 1 added, 1 joined.\n")
    assert "@oops/1" in system.get_feed_ids(reader)
    assert "oops  2 records" in system.run_cli("sources", "list").stdout
    system.run_cli("sources", "remove", "oops")
    assert "@oops/1" not in system.get_feed_ids(reader)
    assert system.get_status()["papers"] == initial_count
    assert "no such records" in system.run_cli("sources", "remove", "oops", status=1).stderr


def test_staff_are_matched_by_name_and_follow_corrections(system, reader):
    first, second = (
        make_relevant_paper(reader, id_) | {"authors": [name], "title": title, "keywords": []}
        for id_, name, title in (("js1", "Smith, Jane", "Moths"), ("js2", "Jane Smith", "Basalt"))
    )
    system.push_papers(first, second, backfill=True)
    staff = system.write_input_file("author,email\nJane Smith,jane@example.org\n", ".csv")
    assert "could be 2 people" in system.run_cli("subscribe", staff, status=1).stderr
    ids = re.findall(r"^~\S+", system.run_cli("authors", "find", "J. Smith").stdout, re.MULTILINE)
    assert system.subscribe_authors(*ids[:1]) == ["subscribed"]
    system.run_cli("authors", "merge", *reversed(ids))
    assert not {"js1", "js2"} & set(system.get_feed_ids("Jane Smith", top=100))
    output = system.run_cli("subscribe", staff, "--dry-run").stdout
    assert re.fullmatch(r"Jane Smith is .* \(2 papers\)\nWould subscribe 1\.\n", output)
    assert system.client.get(f"subscribers/{ids[0]}")["email"] != "jane@example.org"
    assert system.create_source_client().get(f"subscribers/{ids[1]}").status_code == 404
    assert "(1 paper(s))" in system.run_cli("authors", "split", "Jane Smith", "js2").stdout


def test_a_key_does_only_what_its_scopes_allow_and_sees_only_its_own(system, reader):
    key = system.run_cli(
        "keys", "create", "Reader", "--source", "nosy", "--scope", "subscribers"
    ).stdout
    api = system.create_source_client(key=key.strip())
    assert api.get("subscribers").json() == []
    for path, status in (
        (f"subscribers/@default/{reader}", 404),
        ("subscribers?source=default", 403),
        (f"authors/{reader}/feed", 403),
        ("keys", 403),
    ):
        assert api.get(path).status_code == status
    assert key.strip().encode() not in b"".join(map(system.redis.dump, system.redis.keys("*keys")))
    assert "nosy  subscribers  Reader" in system.run_cli("keys", "list").stdout
    system.run_cli("keys", "revoke", "Reader")
    assert api.get("subscribers").status_code == 401


def test_a_paper_that_is_deleted_leaves_a_mail_that_is_not_yet_sent(system, reader):
    system.flush_digests()
    system.smtp_server.data_response = "451 4.3.0 try later"
    system.push_papers(
        deleted_paper := make_relevant_paper(reader, "withdrawn"),
        remaining_paper := make_relevant_paper(reader, "standing"),
    )
    wait_for_backlog(system.client)
    system.client.post("digest")
    first = wait_until(
        lambda: [mail for mail in system.smtp_server.unaccepted_emails if reader in mail["To"]]
    )[-1]
    assert deleted_paper["title"] in get_plain_text_body(first)
    system.client.delete("papers/withdrawn")
    system.smtp_server.data_response = "250 OK"
    system.flush_digests()
    (mail,) = (
        mail
        for mail in system.smtp_server.find_emails_with_paper(remaining_paper["title"])
        if reader in mail["To"]
    )
    assert deleted_paper["title"] not in get_plain_text_body(mail)
    assert mail["Message-ID"] == first["Message-ID"]


def test_the_examples_in_the_manual_work(system):
    manual = (DOCS_DIRECTORY / "platforms.md").read_text()
    key = system.run_cli("keys", "create", "Our library", "--source", "our-library").stdout.strip()
    env = build_environment(url=system.api_url, api_key=key) | {"NO_PROXY": "*"}
    for language, program in ("sh", ["sh", "-ec"]), ("python", [sys.executable, "-c"]):
        (code,) = re.findall(f"```{language}\n(.*?)```", manual, re.DOTALL)
        result = subprocess.run(
            [*program, code], env=env, capture_output=True, text=True, timeout=120
        )
        assert result.returncode == 0, result.stderr + result.stdout
    assert "2 Why corals bleach Cites your “Bleaching of restored coral reefs”" in result.stdout
    assert "'id': '10.1000/oak'" in result.stdout


def test_generated_requests_cause_no_server_error(empty_system):
    empty_system.load_catalogue(
        get_sample_papers_by_author(SAMPLE_AUTHOR_IDS[0]), SAMPLE_AUTHOR_IDS[:1]
    )
    key = empty_system.data_directory.read_variables()["PAPERWAKE_API_KEY"]
    arguments = [
        *(
            "run",
            f"{empty_system.api_url}/v1/openapi.json",
            "--header",
            f"Authorization: Bearer {key}",
        ),
        *("--seed", "1", "--max-examples", "8", "--phases", "fuzzing"),
        *("--checks", "not_a_server_error,response_schema_conformance,content_type_conformance"),
        *("--exclude-name", "POST /v1/harvesters"),  # which would go and call generated addresses
    ]
    program = Path(sys.executable).with_name("schemathesis")
    result = subprocess.run(
        [program, *arguments], capture_output=True, text=True, cwd=empty_system.temp_directory
    )
    assert result.returncode == 0, result.stdout + empty_system.read_log()
    assert "Traceback" not in empty_system.read_log()
