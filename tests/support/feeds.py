import pytest

# Sums are added in the order of arrival, so a feature can round differently.
SCORE_TOLERANCE = 0.02


def assert_same_feeds(actual_feeds, expected_feeds):
    """Assert equal papers and scores, allowing one difference from a tie at the end of a feed."""
    assert actual_feeds.keys() == expected_feeds.keys()
    for author in actual_feeds:
        actual_scores, expected_scores = (
            {pick["id"]: pick["score"] for pick in feeds[author]}
            for feeds in (actual_feeds, expected_feeds)
        )
        assert len(actual_scores) == len(expected_scores)
        common_ids = actual_scores.keys() & expected_scores.keys()
        assert len(common_ids) >= len(actual_scores) - 1, author
        assert {paper_id: actual_scores[paper_id] for paper_id in common_ids} == pytest.approx(
            {paper_id: expected_scores[paper_id] for paper_id in common_ids}, abs=SCORE_TOLERANCE
        )
        assert sorted(actual_scores.values()) == pytest.approx(
            sorted(expected_scores.values()), abs=SCORE_TOLERANCE
        )
