"""The whole system, in two shards, on a Redis Cluster that loses a primary."""

import re
from collections import defaultdict

import pytest

from paperwake.shared.redis import keys
from tests.support.cluster import run_redis_cluster
from tests.support.load import run_background_requests
from tests.support.mail_server import get_plain_text_body
from tests.support.sample import SAMPLE_AUTHOR_IDS, SAMPLE_PAPERS, make_relevant_paper
from tests.support.system import run_system, wait_until

READERS = SAMPLE_AUTHOR_IDS[:8]


def make_new_paper(number):
    return make_relevant_paper(READERS[number % len(READERS)], f"new{number}")


def get_scores(system):
    system.wait_for_empty_backlog()
    feeds = system.get_feeds(READERS, top=100)
    return {(reader, pick["id"]): pick["score"] for reader in feeds for pick in feeds[reader]}


def group_message_ids_by_alert(system):
    message_ids = defaultdict(set)
    for mail in system.smtp_server.accepted_emails:
        for id_ in re.findall(r"^\d+\. .*\((new\d+)\)", get_plain_text_body(mail), re.MULTILINE):
            message_ids[mail["To"].partition("@")[0], id_].add(mail["Message-ID"])
    return message_ids


def test_a_failover_loses_and_repeats_nothing_and_a_backup_restores(tmp_path):
    acknowledged = []
    backup_path = tmp_path / "backup"
    with (
        run_redis_cluster(tmp_path) as cluster,
        run_system(tmp_path / "cluster", ["--shards", 2], redis_url=cluster.url) as system,
    ):
        system.push_papers(*SAMPLE_PAPERS, backfill=True)
        system.wait_for_empty_backlog()
        system.subscribe_authors(*READERS, cadence="instant")
        api = system.create_source_client()

        def push_next_paper(_):
            """Retry the same record until it is acknowledged, as a platform does."""
            response = api.post("papers", json=make_new_paper(len(acknowledged)))
            assert response.status_code in (200, 503), response.text
            status_codes.append(response.status_code)
            if response.is_success:
                acknowledged.append(make_new_paper(len(acknowledged)))

        def wait_for_growth(extra_count, items):
            expected_count = len(items) + extra_count
            wait_until(lambda: len(items) >= expected_count)

        status_codes = []
        with run_background_requests(push_next_paper, interval_seconds=0.4):
            system.start_replica("ranker")
            system.start_replica("notifier")
            primary, replica = cluster.get_nodes_for_key(keys.PAPERS)
            replica.break_replication()
            wait_for_growth(2, status_codes)
            primary.kill_process()
            wait_for_growth(3, acknowledged)
            for process in system.extra_processes:
                process.terminate()
            wait_for_growth(3, acknowledged)
        assert cluster.get_nodes_for_key(keys.PAPERS) == [replica]
        system.flush_digests()
        assert system.get_status()["papers"] == len(SAMPLE_PAPERS) + len(acknowledged)
        assert set(system.push_papers(*acknowledged)) == {"unchanged"}
        alerts = group_message_ids_by_alert(system)
        expected_alerts = {
            (READERS[n % len(READERS)], paper["id"]) for n, paper in enumerate(acknowledged)
        }
        assert expected_alerts <= alerts.keys()
        assert all(len(message_ids) == 1 for message_ids in alerts.values())
        cluster_scores = get_scores(system)

        system.run_cli("backup", backup_path)
        system.push_papers(make_relevant_paper(READERS[0], "after the backup"))
        system.run_cli("restore", backup_path, "--replace")
        assert get_scores(system) == pytest.approx(cluster_scores, abs=0.02)
        assert "Traceback" not in system.read_log()

    with run_system(tmp_path / "single") as single_node_system:
        single_node_system.load_catalogue(SAMPLE_PAPERS, READERS)
        single_node_system.push_papers(*acknowledged)
        # Sums are added in another order, so a feature may round the other way.
        assert cluster_scores == pytest.approx(get_scores(single_node_system), abs=0.02)
