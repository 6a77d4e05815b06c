"""Subscribers spread over shards, and moved between them while papers arrive."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from paperwake.shared.clients.stubs import get_shard_address
from paperwake.shared.errors import TransientError
from paperwake.shared.redis import keys
from paperwake.shared.sharding import BUCKET_COUNT, Shard
from tests.support.catalogues import (
    collect_author_ids,
    generate_papers,
    make_person_key,
    make_work_key,
)
from tests.support.feeds import assert_same_feeds
from tests.support.system import run_system

ALL_PAPERS = generate_papers(size=700, people=120, days=500)
BACKFILL_PAPERS = ALL_PAPERS[:-60]
NEW_PAPERS = ALL_PAPERS[-60:]
SUBSCRIBERS = collect_author_ids(BACKFILL_PAPERS)


@pytest.mark.parametrize("shard_count", [1, 2, 3, 64])
def test_each_bucket_has_one_shard_and_each_shard_a_bucket(shard_count):
    owners = [
        [n for n in range(64) if Shard(n, shard_count).owns_key(bucket)]
        for bucket in range(BUCKET_COUNT)
    ]
    assert {len(shard_indices) for shard_indices in owners} == {1}
    assert {shard_indices[0] for shard_indices in owners} == set(range(shard_count))


def test_a_shard_is_found_by_its_index_in_a_template_or_a_list():
    assert get_shard_address("ranker-{shard}:7713", 2) == "ranker-2:7713"
    assert get_shard_address("a:1,a:2; b:1", 1) == "b:1"
    with pytest.raises(TransientError, match="no shard 1"):
        get_shard_address("a:1", 1)


def list_citation_alerts():
    """Return the (author, paper id) pairs that must alert regardless of score."""
    authors = {paper["id"]: collect_author_ids([paper]) for paper in BACKFILL_PAPERS}
    return {
        (author, new_paper["id"])
        for new_paper in NEW_PAPERS
        for cited in new_paper["references"]
        for author in authors.get(cited, ())
    }


def test_resharding_under_load_fails_no_read_and_loses_no_paper_or_alert(tmp_path):
    with run_system(tmp_path, ["--shards", 2]) as system:
        system.load_catalogue(BACKFILL_PAPERS, SUBSCRIBERS)
        assert system.get_status()["services"]["ranker-1"] == 1
        assert "ranker-2" in system.run_cli("reshard", 3, status=1).stderr
        two_shard_feeds = system.get_feeds(SUBSCRIBERS)
        stop_reading = Event()
        assert "1 shard." in system.run_cli("reshard", 1).stdout
        system.wait_for_empty_backlog()
        assert_same_feeds(system.get_feeds(SUBSCRIBERS), two_shard_feeds)

        def read_feeds():
            while not stop_reading.wait(0.2):
                assert len(system.get_feeds(SUBSCRIBERS[:8], bare=True)) == 8

        with ThreadPoolExecutor() as pool:
            read_future = pool.submit(read_feeds)
            try:
                for shard_count, start_index in (2, 0), (1, 20), (2, 40):
                    reshard_future = pool.submit(system.run_cli, "reshard", shard_count)
                    for paper in NEW_PAPERS[start_index : start_index + 20]:
                        system.push_papers(paper)
                        stop_reading.wait(0.1)
                    reshard_future.result()
            finally:
                stop_reading.set()
            read_future.result()
        system.wait_for_empty_backlog()
        expected_alerts = list_citation_alerts()
        assert len(expected_alerts) > 200
        assert expected_alerts == {
            (a, id_)
            for a, id_ in expected_alerts
            if system.redis.zscore(
                keys.get_pending_alerts_key(make_person_key(a)), make_work_key(id_)
            )
        }
        resharded_feeds = system.get_feeds(SUBSCRIBERS, bare=True)
        system.run_cli("reshard", 1)
        system.wait_for_empty_backlog()
        assert_same_feeds(system.get_feeds(SUBSCRIBERS, bare=True), resharded_feeds)
        system.run_cli("reshard", 2)
        system.client.post("model/taxonomy", json={})  # a fit, which shard 1 will never build
        system.stop_services()
        system.up_options = ["--shards", 1]
        system.start_services()
        system.wait_for_empty_backlog()
        assert "ranker-1" not in system.get_status()["services"]
        assert system.get_status()["model_summary"].startswith(
            f"Fitted on {len(ALL_PAPERS)} papers"
        )
