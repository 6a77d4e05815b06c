import json
import os
import signal
import subprocess

import pytest

from paperwake.proto.v1.model_pb2 import Model
from paperwake.shared.recommender.ranking.methods import RANKING_METHODS
from paperwake.shared.redis import keys
from tests.support.catalogues import collect_author_ids, generate_papers
from tests.support.system import PAPERWAKE_EXECUTABLE, run_system, wait_until

PAPERS = generate_papers(size=1500, people=240, days=1700)
AUTHORS = collect_author_ids(PAPERS)[:20]


@pytest.fixture(scope="module")
def loaded_system(tmp_path_factory):
    with run_system(tmp_path_factory.mktemp("models")) as system:
        system.run_cli("import", system.write_input_file(PAPERS))
        assert system.get_status()["model"] == 1, "the first fit needs no command"
        system.subscribe_authors(*AUTHORS)
        yield system


def test_a_model_goes_live_and_is_rolled_back_with_no_restart_and_no_mail(loaded_system):
    children = loaded_system.get_child_processes()
    initial_feeds = loaded_system.get_feeds(AUTHORS)
    version = loaded_system.get_status()["model"]
    assert "On held-out time" in loaded_system.run_cli("train").stdout
    assert loaded_system.get_status()["model"] == version + 1
    assert loaded_system.get_feeds(AUTHORS) != initial_feeds
    loaded_system.run_cli("rollback")
    assert loaded_system.get_feeds(AUTHORS) == initial_feeds
    loaded_system.flush_digests()
    assert (loaded_system.get_child_processes(), loaded_system.smtp_server.accepted_emails) == (
        children,
        [],
    )


def test_training_runs_on_a_schedule_but_only_if_something_changed(loaded_system):
    version = loaded_system.get_status()["model"]
    loaded_system.push_papers(PAPERS[0] | {"title": "Revised"})
    loaded_system.wait_for_empty_backlog()
    loaded_system.redis.hincrby(keys.VERSIONS, "trained", -8 * 86_400)
    wait_until(lambda: loaded_system.get_status()["model"] > version)
    wait_until(
        lambda: (
            int(loaded_system.redis.hget(keys.VERSIONS, "trained_position"))
            == loaded_system.get_status()["stages"]["ranking"]["end"]
        )
    )


def test_the_model_is_printed_with_weights_and_meanings(loaded_system):
    top_path = json.loads(loaded_system.run_cli("model", "--json").stdout)["pra"][0]
    assert (
        f"{top_path['weight']:.2f}  {top_path['signal']}\n           {top_path['meaning']}"
        in loaded_system.run_cli("model").stdout
    )


def test_every_method_ranks_differently_for_any_author(loaded_system):
    non_subscriber = collect_author_ids(PAPERS)[-1]
    feeds = {
        tuple(loaded_system.get_feed_ids(non_subscriber, method=method, since="2023", top=60))
        for method in RANKING_METHODS
    }
    assert len(feeds) == len(RANKING_METHODS)
    assert all(feeds)


def test_feeds_keep_working_while_the_taxonomy_changes(loaded_system):
    rows = "".join(f"Topic {n},Everything,t{n}w0 t{n}w1 t{n}w2\n" for n in range(24))
    taxonomy_path = loaded_system.write_input_file(
        f"label,parent,description\nEverything,,\n{rows}", ".csv"
    )
    with subprocess.Popen(
        [PAPERWAKE_EXECUTABLE, "taxonomy", taxonomy_path],
        env=loaded_system.env,
        stdout=subprocess.PIPE,
    ) as command:
        while command.poll() is None:
            assert loaded_system.get_feed_ids(AUTHORS[0])
        assert b"25 concepts" in command.stdout.read()
    assert loaded_system.run_cli("model", "--topics").stdout.startswith("Everything\n  Topic 0\n")
    assert "topics were induced" in loaded_system.run_cli("taxonomy", "--induce").stdout


def test_relations_are_refused_whole_or_trained_on(loaded_system):
    invalid_path = loaded_system.write_input_file(
        "kind,from,to\nkeyword,t0w0,t1w0\nkeyword,t0w0,\n", ".csv"
    )
    assert (
        f"{invalid_path}:3: to: is empty"
        in loaded_system.run_cli("relations", invalid_path, status=1).stderr
    )
    assert not loaded_system.redis.exists(keys.ENTITY_RELATIONS)
    assert (
        "held-out time"
        in loaded_system.run_cli(
            "relations", loaded_system.write_input_file("kind,from,to\nkeyword,t0w0,t1w0\n", ".csv")
        ).stdout
    )
    assert loaded_system.redis.exists(keys.ENTITY_RELATIONS)


def test_a_stored_model_with_an_unknown_feature_is_named_and_training_replaces_it(tmp_path):
    papers = PAPERS[:120]
    with run_system(tmp_path) as system:
        system.run_cli("import", system.write_input_file(papers))
        model_key = keys.get_model_key(system.get_status()["model"])
        model = Model.FromString(system.redis.get(model_key))
        model.network.signals[-1] = "paper: renamed"
        system.redis.set(model_key, model.SerializeToString())
        for service in "ranker", "graph-walk":
            os.kill(system.get_child_pid(f"serve {service}"), signal.SIGKILL)
        wait_until(lambda: "'paper: renamed'" in system.read_log())
        assert system.push_papers(PAPERS[120]) == ["added"]
        assert "'paper: renamed'" in system.run_cli("doctor", status=1).stdout
        system.run_cli("train")
        system.wait_for_empty_backlog()
        assert system.client.get(f"papers/{PAPERS[120]['id']}")["stage"] == "ranked"
        assert "'paper: renamed'" in system.run_cli("rollback", status=1).stderr
        assert system.get_feed_ids(collect_author_ids(papers)[0], since="2000")
