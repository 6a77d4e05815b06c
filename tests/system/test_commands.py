import gzip
import json
import re

import grpc
import httpx
import pytest

from paperwake.proto.v1.classifier_pb2 import Text
from paperwake.proto.v1.classifier_pb2_grpc import ClassifierStub
from paperwake.shared.redis import keys
from paperwake.shared.runtime.grpc_transport import create_channel
from paperwake.shared.settings import Settings
from tests.support.catalogues import make_paper, make_person_key
from tests.support.sample import make_relevant_paper
from tests.support.system import build_environment, run_cli, wait_until


def get_single_error_line(result):
    assert not result.stdout
    assert result.stderr.count("\n") == 1
    return result.stderr


def test_a_malformed_record_is_reported_and_its_neighbours_are_stored(system):
    initial_count = system.get_status()["papers"]
    lines = [
        '{"id": "good-1"}',
        *[""] * 1200,
        '{"id": "bad", "published": "soon"}',
        "{oops",
        '{"id": "good-2"}',
    ]
    input_path = system.write_input_file("\n".join(lines))
    result = system.run_cli("import", input_path, status=1)
    assert result.stdout == "Records: 2 added, 2 refused.\n"
    first_error, second_error = result.stderr.splitlines()
    assert first_error.startswith(f"{input_path}:1202: published: 'soon' is not a date")
    assert second_error.startswith(f"{input_path}:1203: invalid JSON")
    assert system.get_status()["papers"] == initial_count + 2


def test_a_truncated_file_is_reported_and_its_complete_lines_are_stored(system):
    lines = "".join(
        json.dumps({"id": f"cut-{n}", "deleted": True, "padding": str(n**9)}) + "\n"
        for n in range(3000)
    )
    (input_path := system.temp_directory / "cut.gz").write_bytes(
        gzip.compress(lines.encode())[:-200]
    )
    result = system.run_cli("push", input_path, status=1)
    assert f"{input_path}: cannot be read" in result.stderr
    assert "unchanged" in result.stdout


def test_a_missing_file_stops_the_command_before_anything_is_sent(system):
    initial_count = system.get_status()["papers"]
    assert "no such file" in get_single_error_line(
        system.run_cli("push", system.write_input_file([{"id": "unsent"}]), "typo.jsonl", status=1)
    )
    assert system.get_status()["papers"] == initial_count


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["feed", "nobody"], "No author in the catalogue has the id, ORCID or name 'nobody'."),
        (["feed", "nobody", "--since", "2020"], "No author"),
        (["feed", "nobody", "--since", "later"], "since: 'later' is not a date"),
        (["feed", "nobody", "--method", "magic"], "method: 'magic' is not one of hybrid, "),
        (["serve", "oracle"], "There is no service 'oracle'"),
        (["up"], "already running"),
    ],
)
def test_a_usage_error_prints_one_line(system, arguments, expected_message):
    assert expected_message in get_single_error_line(system.run_cli(*arguments, status=1))


def test_a_system_that_is_not_running_prints_one_error_line(tmp_path):
    assert "is not running" in get_single_error_line(
        run_cli("status", env=build_environment(data=tmp_path), status=1)
    )


def test_an_encoder_that_cannot_be_downloaded_names_the_setting(tmp_path):
    env = build_environment(data=tmp_path) | {
        "HF_HUB_CACHE": str(tmp_path / "empty"),
        "HF_HUB_OFFLINE": "1",
    }
    assert "PAPERWAKE_ENCODER=none" in get_single_error_line(run_cli("up", env=env, status=1))


def test_a_remote_system_needs_its_key(system):
    url, key = (
        system.data_directory.read_variables()[f"PAPERWAKE_{name}"] for name in ("URL", "API_KEY")
    )
    assert (
        json.loads(run_cli("status", "--json", env=build_environment(url=url, api_key=key)).stdout)[
            "papers"
        ]
        >= 480
    )
    assert "key is missing or wrong" in get_single_error_line(
        run_cli("status", env=build_environment(url=url, api_key="x"), status=1)
    )
    routes = system.client.get("openapi.json")["paths"]
    assert len(routes) >= 7
    for path, methods in routes.items():
        for method in methods:
            assert (
                httpx.request(method, url + re.sub("{.*?}", "1", path), trust_env=False).status_code
                == 401
            )


def test_subscribers_are_found_by_id_orcid_or_name(system):
    authors = [
        {"id": "w1", "name": "Wei Wang"},
        {"id": "w2", "name": "Wei Wang"},
        {"id": "d1", "name": "Åda van Dijk"},
        {"id": "o1", "name": "Oak", "orcid": "0000-0002-1825-0097"},
    ]
    system.push_papers({"id": "people", "authors": authors}, backfill=True)
    rows = [
        "w1",
        '"van Dijk, Ada"',
        "https://orcid.org/0000-0002-1825-0097",
        "Wei Wang",
        "Yet To Publish",
    ]
    text = "author,email,cadence\n" + "".join(
        f"{row},r{n}@example.org,Weekly\n" for n, row in enumerate(rows)
    )
    input_path = system.write_input_file(
        text + "w2,not-an-address\nw2,w@example.org,hourly\nw1,other@example.org\n", ".csv"
    )
    result = system.run_cli("subscribe", input_path, status=1)
    assert result.stdout == "Subscribed 4 (1 with no papers yet, 4 refused).\n"
    expected_prefixes = [
        "5: author: 'Wei Wang' could be 2 people",
        "6: author: 'Yet To Publish' has no papers",
        "7: email",
        "8: cadence",
        "9: author: an earlier row",
    ]
    for line, start in zip(result.stderr.splitlines(), expected_prefixes, strict=True):
        assert line.startswith(f"{input_path}:{start}")
    assert all(system.get_feeds(["d1", "o1"]).values())
    assert "is not a subscriber" in get_single_error_line(system.run_cli("feed", "w2", status=1))


def test_a_name_with_no_papers_is_matched_once_one_arrives(system, reader):
    assert system.subscribe_authors("Late Comer") == ["no papers"]
    assert system.get_feed_ids("Late Comer") == []
    initial_count = system.get_status()["subscribers"]
    system.push_papers(
        make_relevant_paper(reader, "debut") | {"authors": [{"id": "lc", "name": "Late Comer"}]},
        backfill=True,
    )
    wait_until(
        lambda: (
            not system.redis.sismember(keys.UNMATCHED_SUBSCRIBERS, make_person_key("Late Comer"))
        )
    )
    assert system.get_feed_ids("lc")
    assert system.get_status()["subscribers"] == initial_count


def test_a_feed_prints_in_every_format(system, reader):
    system.push_papers(make_relevant_paper(reader, "formats", venue="R&D {Letters}"), backfill=True)
    system.wait_for_empty_backlog()

    def print_feed(format_, *options):
        return system.run_cli("feed", reader, "--top", 3, "--format", format_, *options).stdout

    picks = json.loads(print_feed("json"))["picks"]
    assert all(pick["reason"] for pick in picks)
    trec = [line.split() for line in print_feed("trec", "--since", 2024).splitlines()]
    assert [(len(line), line[0], line[3]) for line in trec] == [(6, reader, rank) for rank in "123"]
    assert trec[0][2] == json.loads(print_feed("json", "--since", 2024))["picks"][0]["id"]
    assert "Cites your" in print_feed("table", "--top", 100)
    assert r"journal = {R\&D \textbraceleft{}Letters\textbraceright{}}," in print_feed(
        "bibtex", "--top", 100
    )


def test_a_paper_with_thousands_of_authors_and_references_is_processed(system, reader):
    authors = [f"member-{n}" for n in range(6000)]
    references = [f"cited-{n}" for n in range(3000)]
    system.push_papers(make_paper("huge", "A collaboration's paper", authors, references))
    system.wait_for_empty_backlog()
    assert "huge" in system.get_feed_ids(reader, since="2024", top=1000)
    assert "huge" not in system.get_feed_ids("member-5999", since="2024", top=1000)


async def test_the_classifier_answers_calls_that_carry_the_secret(system):
    port = (
        system.get_child_processes()[system.get_child_pid("serve classifier")]
        .split("--port ")[1]
        .split()[0]
    )

    async def classify_text(secret):
        async with create_channel(f"127.0.0.1:{port}", Settings(secret=secret)) as channel:
            return await ClassifierStub(channel).Classify(
                Text(title="Coral bleaching on restored reefs")
            )

    response = await classify_text(system.data_directory.read_variables()["PAPERWAKE_SECRET"])
    assert len(response.concepts) in (1, 2, 3)
    assert response.terms["coral bleaching"] > 0
    with pytest.raises(grpc.aio.AioRpcError) as raised:
        await classify_text("another")
    assert raised.value.code() == grpc.StatusCode.UNAUTHENTICATED
