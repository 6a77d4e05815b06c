import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from paperwake.proto.v1.signals_pb2 import ReadVersion
from paperwake.proto.v1.state_pb2 import StoredFeed
from paperwake.ranker.batching import estimate_batch_cost, group_into_batches
from paperwake.ranker.feed_merge import ScoringScope, merge_scores, needs_rebuild, unpack_feed
from paperwake.shared.recommender.ranking.scored_list import ScoredList


def merge_into_feed(
    feed, scores, offset, model_version=1, size=100, is_complete=False, scope=ScoringScope.SOME
):
    scored_list = ScoredList(
        np.array(list(scores), np.int64), np.array(list(scores.values()), np.float32)
    )
    return merge_scores(
        feed,
        scored_list,
        ReadVersion(model_version=model_version, min_offset=offset),
        size,
        ScoringScope.ALL if is_complete else scope,
    )


def get_feed_scores(feed):
    return dict(
        zip(unpack_feed(feed).work_keys.tolist(), unpack_feed(feed).scores.tolist(), strict=True)
    )


writes_strategy = st.lists(
    st.tuples(st.dictionaries(st.integers(1, 8), st.integers(-5, 5)), st.booleans()), max_size=6
)


@given(writes_strategy, st.randoms(use_true_random=False))
def test_writes_in_any_order_and_repeated_give_the_same_feed(writes, rng):
    numbered_writes = list(enumerate(writes, 1))
    expected = {}
    for scores, is_complete in writes:
        expected = scores if is_complete else expected | scores
    feed = StoredFeed()
    for offset, (scores, is_complete) in rng.sample(numbered_writes * 2, 2 * len(numbered_writes)):
        feed = merge_into_feed(feed, scores, offset, is_complete=is_complete)
    assert get_feed_scores(feed) == expected


def test_a_feed_is_bounded_sorted_and_excludes_filtered_works():
    feed = merge_into_feed(
        StoredFeed(), {1: 1, 2: 3, 3: 2, 4: -np.inf}, 1, size=2, is_complete=True
    )
    assert list(get_feed_scores(feed)) == [2, 3]


def test_an_older_model_never_overwrites_a_newer_one():
    feed = merge_into_feed(StoredFeed(), {1: 1}, 5, model_version=2, is_complete=True)
    assert merge_into_feed(feed, {2: 9}, 6, model_version=1, is_complete=True) == feed


def test_a_feed_needs_a_rebuild_when_depleted_or_built_by_an_older_model():
    read_version = ReadVersion(model_version=1, min_offset=9)
    full_feed = merge_into_feed(
        StoredFeed(), dict.fromkeys(range(1, 6), 1), 1, size=4, is_complete=True
    )
    assert not needs_rebuild(full_feed, read_version, 4)
    assert needs_rebuild(
        merge_into_feed(full_feed, dict.fromkeys([1, 2, 3], -np.inf), 2, size=4), read_version, 4
    )
    assert needs_rebuild(
        merge_into_feed(full_feed, {9: 1}, 2, model_version=2, size=4),
        ReadVersion(model_version=2, min_offset=9),
        4,
    )


def test_an_approximate_rebuild_keeps_a_paper_that_it_missed_in_either_order():
    def rebuild_from_candidates(feed):
        return merge_into_feed(feed, {1: 2, 2: -np.inf}, 11, scope=ScoringScope.SUGGESTED)

    initial_feed = merge_into_feed(StoredFeed(), {1: 1, 2: 1}, 5, is_complete=True)
    for feed in (
        rebuild_from_candidates(merge_into_feed(initial_feed, {9: 9}, 10)),
        merge_into_feed(rebuild_from_candidates(initial_feed), {9: 9, 1: 0}, 10),
    ):
        assert (get_feed_scores(feed), feed.rebuilt_at_offset) == ({9: 9, 1: 2}, 11)


@given(st.lists(st.builds(range, st.integers(0, 9000), st.integers(0, 9000)).map(set), max_size=40))
def test_batches_cover_every_pair_and_cost_no_more_than_one_batch_per_row(requested_keys):
    covered = []
    for rows, columns in group_into_batches(
        [np.array(sorted(row_keys), np.int64) for row_keys in requested_keys]
    ):
        assert set(columns.tolist()) == set().union(*requested_keys[rows])
        unbatched_cost = sum(
            estimate_batch_cost(1, len(row_keys)) for row_keys in requested_keys[rows]
        )
        assert estimate_batch_cost(len(requested_keys[rows]), len(columns)) <= unbatched_cost
        covered += requested_keys[rows]
    assert covered == requested_keys
