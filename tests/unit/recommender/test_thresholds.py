"""The default alert threshold gives relevant digests at both low and high publication rates."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from paperwake.shared.recommender.ranking.default_model import load_default_model
from paperwake.shared.recommender.text.text_model import TextModel
from paperwake.shared.settings import Settings
from paperwake.trainer.datasets.labelled_queries import LabelledQueries
from paperwake.trainer.datasets.temporal_dataset import TemporalDataset
from paperwake.trainer.evaluation.replay import ReplayOptions, simulate_weekly_digests
from paperwake.trainer.evaluation.temporal_split import TemporalSplit
from paperwake.trainer.fit import refit_model
from tests.support.catalogues import (
    LAST_PUBLICATION_DATE,
    generate_papers,
    make_corpus,
    make_person_key,
    make_work_key,
)

USER_COUNT = 40


@pytest.mark.parametrize(
    ("papers_per_day", "days", "week_count", "topic_count"), [(5, 700, 8, 40), (1000, 21, 1, 200)]
)
def test_most_authors_get_a_few_papers_on_their_own_topic(
    papers_per_day, days, week_count, topic_count
):
    papers = generate_papers(
        papers_per_day * days, people=topic_count * 12, days=days, topics=topic_count
    )
    corpus = make_corpus(papers)
    last_day = LAST_PUBLICATION_DATE.toordinal()
    first_day = last_day - 7 * week_count + 1
    model = refit_model(
        replace(corpus, works=[work for work in corpus.works if work.date_ordinal < first_day]),
        load_default_model(),
    ).model
    dataset = TemporalDataset(corpus, TextModel(model.text))
    users = dataset.ground_truth.people.get_indices(
        np.array([make_person_key(f"a{index}") for index in range(USER_COUNT)])
    )
    queries = LabelledQueries(
        None, users, dataset.ground_truth.select_papers(since=first_day), None, None
    )
    defaults = Settings()
    replay_options = ReplayOptions(defaults.alert_lift, defaults.feed_size, defaults.mail_size)
    split = TemporalSplit(corpus, dataset, model, queries, first_day, last_day)

    topic_by_work_key = {
        make_work_key(paper["id"]): int(paper["keywords"][0][1:].partition("w")[0])
        for paper in papers
    }
    received_counts = Counter()
    distances = []
    for _, _, digests in simulate_weekly_digests(split, users, replay_options):
        for user, mailed_papers in digests.items():
            received_counts[user] += len(mailed_papers)
            offsets = [
                (topic_by_work_key[work_key] - user) % topic_count
                for work_key in dataset.ground_truth.papers.keys[mailed_papers]
            ]
            distances += [min(offset, topic_count - offset) for offset in offsets]
    assert len(received_counts) >= 0.8 * USER_COUNT
    assert 0.2 <= received_counts.total() / USER_COUNT / week_count <= min(10, 0.7 * papers_per_day)
    assert np.mean(np.array(distances) <= 2) >= 0.95
