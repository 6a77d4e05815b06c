"""Promise 4, on a catalogue with more recent papers than a feed holds, and more subscribers than
a paper is first offered to."""

import random
from datetime import timedelta
from statistics import fmean

import pytest

from paperwake.proto.v1.state_pb2 import Heartbeat, StoredFeed
from paperwake.ranker.feed_store import MAX_PAPERS_FOR_EXACT_REBUILD
from paperwake.shared.redis import keys
from tests.support.catalogues import (
    LAST_PUBLICATION_DATE,
    collect_author_ids,
    generate_papers,
    make_person_key,
)
from tests.support.feeds import assert_same_feeds
from tests.support.system import run_system, wait_until

ALL_PAPERS = generate_papers(size=2600, people=720, days=700)
BACKFILL_PAPERS = ALL_PAPERS[:-70]
NEW_PAPERS = ALL_PAPERS[-70:]
SUBSCRIBERS = collect_author_ids(BACKFILL_PAPERS)


def generate_event_batches(seed):
    """Batches of new papers, late references, revisions and deletions."""
    rng = random.Random(seed)
    events = list(NEW_PAPERS)
    recent = rng.sample(BACKFILL_PAPERS[-1000:], 60)
    events += [{"id": paper["id"], "deleted": True} for paper in recent[:15]]
    # Another paper's text, references or authors, which moves a work to quite different readers.
    for paper, fields in zip(
        recent[15:], [("title", "abstract"), ("references",), ("authors",)] * 15, strict=True
    ):
        donor_paper = rng.choice(BACKFILL_PAPERS[-1000:])
        events.append(paper | {field: donor_paper[field] for field in fields})
    rng.shuffle(events)  # so that many references name a paper that arrives later
    return [events[start : start + 10] for start in range(0, len(events), 10)]


def get_paper_ids(feeds):
    return {author: [pick["id"] for pick in picks] for author, picks in feeds.items()}


def count_active_workers(system, service):
    heartbeats = map(Heartbeat.FromString, system.redis.hvals(keys.HEARTBEATS))
    return sum(
        heartbeat.service == service and heartbeat.handled_count > 0 for heartbeat in heartbeats
    )


def replay_events(directory, extra_services):
    with run_system(directory) as system:
        for service in extra_services:
            system.start_replica(service)
        system.load_catalogue(BACKFILL_PAPERS, SUBSCRIBERS)
        initial_feeds = system.get_feeds(SUBSCRIBERS, bare=True)
        rebuild_watermark = system.redis.get(keys.FULL_REBUILD_WATERMARK)
        for number, batch in enumerate(generate_event_batches(seed=1)):
            system.push_papers(*batch)
            if number % 3 == 0:
                system.wait_for_empty_backlog()
        system.wait_for_empty_backlog()
        assert system.redis.get(keys.FULL_REBUILD_WATERMARK) == rebuild_watermark, (
            "a full rebuild would hide stale feeds"
        )
        stored_feeds = system.get_feeds(SUBSCRIBERS, bare=True)
        dates = sorted(paper["published"] for paper in ALL_PAPERS)
        since = LAST_PUBLICATION_DATE.fromisoformat(dates[-20]) - timedelta(364)
        recomputed_feeds = system.get_feeds(SUBSCRIBERS, bare=True, since=str(since))

        for service in extra_services:
            wait_until(lambda service=service: count_active_workers(system, service) == 2)
        return initial_feeds, stored_feeds, recomputed_feeds


@pytest.fixture(scope="module")
def single_replica_feeds(tmp_path_factory):
    return replay_events(tmp_path_factory.mktemp("single"), [])


def compute_recall(feeds, expected_feeds):
    return fmean(
        len(set(get_paper_ids(feeds)[a]) & set(expected_ids)) / len(expected_ids)
        for a, expected_ids in get_paper_ids(expected_feeds).items()
        if expected_ids
    )


def test_stored_feeds_contain_the_top_ten_computed_from_scratch(single_replica_feeds):
    initial_feeds, stored_feeds, recomputed_feeds = single_replica_feeds
    assert compute_recall(initial_feeds, recomputed_feeds) < 0.9, "the events must matter"
    assert compute_recall(stored_feeds, recomputed_feeds) >= 0.99


def test_two_classifiers_and_two_rankers_share_the_work_and_give_the_same_feeds(
    single_replica_feeds, tmp_path
):
    _, expected_feeds, _ = single_replica_feeds
    _, replicated_feeds, _ = replay_events(tmp_path, ["classifier", "ranker"])
    assert_same_feeds(replicated_feeds, expected_feeds)


def test_among_very_many_recent_papers_a_feed_is_built_from_retrieved_candidates(empty_system):
    papers = generate_papers(size=MAX_PAPERS_FOR_EXACT_REBUILD + 200, people=720, days=300)
    readers = collect_author_ids(papers)[:5]
    empty_system.load_catalogue(papers, readers)
    stored = empty_system.redis.hget(
        keys.get_feed_table_key(make_person_key(readers[0])), make_person_key(readers[0])
    )
    assert StoredFeed.FromString(stored[8:]).is_approximate
    stored_feeds = empty_system.get_feeds(readers, bare=True)
    recomputed_feeds = empty_system.get_feeds(readers, bare=True, since="2000")
    assert compute_recall(stored_feeds, recomputed_feeds) >= 0.95
