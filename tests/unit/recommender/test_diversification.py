"""Feed diversification: secondary interests, near duplicates and the effect of feedback."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from paperwake.proto.v1.profiler_pb2 import AssignInterestsResponse
from paperwake.shared.recommender.ranking.diversification import compute_diversified_order
from tests.support.catalogues import (
    fit_snapshot_and_model,
    generate_papers,
    make_corpus,
    make_interaction_history,
    make_paper,
    make_work_key,
    rank_recent_papers,
)

PAPERS = generate_papers(size=1500, people=240, days=600, topics=12)


def get_main_topic(paper):
    topics = [word.partition("w")[0] for word in paper["abstract"].split()]
    return max(sorted(set(topics)), key=topics.count)


TOPIC_BY_WORK_KEY = {make_work_key(paper["id"]): get_main_topic(paper) for paper in PAPERS}


def select_topic_papers(topic, count, skip=0):
    return [paper for paper in PAPERS if get_main_topic(paper) == topic][skip : skip + count]


def copy_as_authored(papers):
    return [paper | {"id": f"my-{paper['id']}", "authors": [{"id": "me"}]} for paper in papers]


def get_top_keys(extra_papers=(), count=10, **feedback):
    history = make_interaction_history("me", **feedback)
    corpus = make_corpus([*PAPERS, *extra_papers], interaction_histories=[history])
    return rank_recent_papers(*fit_snapshot_and_model(corpus), "me")[:count]


def test_a_secondary_interest_gets_its_share_of_the_feed():
    topics = [
        TOPIC_BY_WORK_KEY[work_key]
        for work_key in get_top_keys(
            copy_as_authored(
                select_topic_papers("t0", 12, skip=30) + select_topic_papers("t6", 4, skip=30)
            )
        )
    ]
    assert topics.count("t6") >= 1
    assert topics.count("t0") >= 5


def test_only_one_of_several_near_duplicates_is_in_the_top_ten():
    authored_papers = copy_as_authored(select_topic_papers("t0", 5))
    duplicates = [
        make_paper(
            f"copy{index}",
            authored_papers[0]["title"],
            [f"x{index}"],
            [authored_papers[0]["id"]],
            abstract=authored_papers[0]["abstract"] + f" v{index}",
        )
        for index in range(6)
    ]
    assert (
        len(
            {make_work_key(paper["id"]) for paper in duplicates}
            & set(get_top_keys(authored_papers + duplicates))
        )
        == 1
    )


def test_a_user_without_papers_gets_a_feed_from_their_saves():
    saved = [paper["id"] for paper in select_topic_papers("t3", 4, skip=100)]
    feed = get_top_keys(saved=saved)
    assert [TOPIC_BY_WORK_KEY[work_key] for work_key in feed].count("t3") >= 8
    assert not set(feed) & set(map(make_work_key, saved))


@pytest.mark.parametrize(("feedback_type", "sign"), [("liked", 1), ("disliked", -1)])
def test_feedback_changes_the_rank_of_similar_papers(feedback_type, sign):
    authored_papers = copy_as_authored(select_topic_papers("t0", 4) + select_topic_papers("t6", 4))
    rated_ids = [paper["id"] for paper in select_topic_papers("t6", 2, skip=100)]

    def count_topic_papers(**feedback):
        return [
            TOPIC_BY_WORK_KEY[work_key]
            for work_key in get_top_keys(authored_papers, 20, **feedback)
            if work_key not in map(make_work_key, rated_ids)
        ].count("t6")

    assert sign * (count_topic_papers(**{feedback_type: rated_ids}) - count_topic_papers()) >= 2


@given(
    st.lists(st.tuples(st.floats(-3, 5), st.integers(-1, 1), st.booleans()), max_size=30),
    st.floats(0, 1),
    st.integers(0, 30),
)
def test_diversification_is_a_permutation_that_ranks_positive_scores_first(
    papers, interest_weight, head_size
):
    papers.sort(reverse=True)
    scores = np.array([score for score, _, _ in papers])
    duplicate_flags = [is_duplicate for _, _, is_duplicate in papers[:head_size]]
    assignment = AssignInterestsResponse.InterestAssignment(
        interest_weights=[interest_weight, 1 - interest_weight],
        interest_indices=[interest for _, interest, _ in papers[:head_size]],
        is_near_duplicate=duplicate_flags,
    )
    order = compute_diversified_order(scores, assignment).tolist()
    assert sorted(order) == list(range(len(papers)))
    distinct_scores = scores[order[: duplicate_flags.count(False)]]
    assert (distinct_scores > 0).tolist() == sorted(distinct_scores > 0, reverse=True)
