"""A seeded synthetic catalogue with realistic skew: hub papers, prolific authors, common words."""

from collections.abc import Iterator
from datetime import date, timedelta

import numpy as np

from benchmarks.speed.harness import BenchmarkPaper
from paperwake.shared.recommender.sparse.arrays import IntArray

CATALOGUE_SPAN_YEARS = 20
PAPERS_PER_TOPIC = 500
AUTHORS_PER_TOPIC = 250
SYNTHETIC_VOCABULARY_SIZE = 30_000
WORDS_PER_TOPIC = 300
TITLE_WORD_COUNT = 9
TEXT_WORD_COUNT = 110
REFERENCES_PER_PAPER = 14
CATALOGUE_END_DATE = date(2024, 12, 31)
TOPIC_WORD_PROBABILITY = 0.3
CROSS_TOPIC_CITATION_PROBABILITY = 0.15
CROSS_TOPIC_AUTHOR_PROBABILITY = 0.1


def compute_topic_count(paper_count: int) -> int:
    return max(paper_count // PAPERS_PER_TOPIC, 1)


def format_synthetic_author_id(rank: int, topic: int) -> str:
    return f"a{topic}-{rank}"


def generate_benchmark_papers(
    paper_count: int, start_index: int, end_index: int
) -> Iterator[BenchmarkPaper]:
    """Yield papers `start_index` to `end_index` (exclusive), oldest first.

    Papers with an index of `paper_count` or more are dated `CATALOGUE_END_DATE`.
    """
    rng = np.random.default_rng(start_index)
    topic_count = compute_topic_count(paper_count)

    def sample_zipf(limit: int, count: int) -> IntArray:
        """Return `count` integers below `limit`, with probability about 1 / (value + 1)."""
        return np.asarray(limit ** rng.random(count) - 1, np.int64)

    for index in range(start_index, end_index):
        topic = index % topic_count
        index_in_topic = index // topic_count
        topic_words = topic * WORDS_PER_TOPIC + sample_zipf(WORDS_PER_TOPIC, TEXT_WORD_COUNT)
        words = np.where(
            rng.random(TEXT_WORD_COUNT) < TOPIC_WORD_PROBABILITY,
            SYNTHETIC_VOCABULARY_SIZE + topic_words,
            sample_zipf(SYNTHETIC_VOCABULARY_SIZE, TEXT_WORD_COUNT),
        ).tolist()
        same_topic_papers = index - topic_count * (
            1 + sample_zipf(index_in_topic + 1, REFERENCES_PER_PAPER)
        )
        cited_papers = np.where(
            rng.random(REFERENCES_PER_PAPER) < CROSS_TOPIC_CITATION_PROBABILITY,
            sample_zipf(index + 1, REFERENCES_PER_PAPER),
            same_topic_papers,
        )
        ranks = (AUTHORS_PER_TOPIC * rng.random(1 + rng.poisson(2)) ** 2).astype(int).tolist()
        author_topics = (
            topic + (rng.random(len(ranks)) < CROSS_TOPIC_AUTHOR_PROBABILITY)
        ) % topic_count
        author_ids = list(
            map(format_synthetic_author_id, ranks, author_topics.tolist(), strict=True)
        )
        yield {
            "id": f"p{index}",
            "title": " ".join(f"w{word}" for word in words[:TITLE_WORD_COUNT]),
            "abstract": " ".join(f"w{word}" for word in words[TITLE_WORD_COUNT:]),
            "published": str(
                CATALOGUE_END_DATE
                - timedelta(max(paper_count - index, 0) * CATALOGUE_SPAN_YEARS * 365 // paper_count)
            ),
            "authors": [
                {"id": author_id, "name": f"Given Family{author_id.replace('-', 'x')}"}
                for author_id in author_ids
            ],
            "references": [
                f"p{cited_index}" for cited_index in cited_papers.tolist() if cited_index >= 0
            ],
            "venue": f"Venue {chr(97 + topic % 26)}{chr(97 + topic // 26 % 26)}",
        }
