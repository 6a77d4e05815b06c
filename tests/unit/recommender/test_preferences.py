import numpy as np
import pytest
from scipy.stats import ttest_rel

from paperwake.gateway.study_report import build_study_report
from paperwake.profiler.topic_preferences import TopicPreferences, build_topic_definition
from paperwake.proto.v1.catalogue_pb2 import Preferences, Subscriber
from paperwake.proto.v1.state_pb2 import StudyResponse
from paperwake.shared.recommender.catalogue.catalogue import Catalogue
from paperwake.shared.recommender.catalogue.user_profiles import (
    compute_eligibility_mask,
    get_authored_papers,
)
from paperwake.shared.recommender.text.text_model import TextModel
from paperwake.shared.records.facets import get_keyword_facet, get_venue_facet
from tests.support.catalogues import (
    fit_snapshot_and_model,
    make_corpus,
    make_paper,
    make_person_key,
    make_work_key,
)
from tests.support.sample import SAMPLE_PAPERS

PAPERS = [
    make_paper("own", "Reefs", ["me"]),
    make_paper("german", "Riffe", ["a"], language="de", type="article", venue="Reef Letters"),
    make_paper("thesis", "Large language models of tides", ["b"], language="en", type="thesis"),
    make_paper("plain", "Models of language", ["c"], keywords=["Larvae"]),
    make_paper("homonym", "Basalt") | {"authors": ["Meadow, M."]},
]


def list_eligible_ids(**subscriber_fields):
    catalogue = Catalogue()
    catalogue.apply_works(make_corpus(PAPERS).works)
    users, _ = catalogue.apply_subscribers(
        [Subscriber(key=7, people=[make_person_key("me")], **subscriber_fields)]
    )
    papers = catalogue.papers.get_indices(
        np.array([make_work_key(paper["id"]) for paper in PAPERS])
    )
    return [
        paper["id"]
        for paper, is_eligible in zip(
            PAPERS, compute_eligibility_mask(catalogue, users, papers)[0], strict=True
        )
        if is_eligible
    ]


def build_mute_fields(facet):
    return {"tastes": {"rules": [Preferences.Rule(kind="keyword", facets=[facet], muted=True)]}}


@pytest.mark.parametrize(
    ("subscriber_fields", "excluded_ids"),
    [
        ({}, []),
        ({"tastes": {"languages": ["en"]}}, ["german"]),
        ({"tastes": {"languages": ["en"], "types": ["article"]}}, ["german", "thesis"]),
        (build_mute_fields(get_keyword_facet("Language model")), ["thesis"]),
        (build_mute_fields(get_keyword_facet("larvae")), ["plain"]),
        (build_mute_fields(get_venue_facet("REEF LETTERS.")), ["german"]),
        ({"spellings": ["Mia Meadow"]}, ["homonym"]),
        ({"spellings": ["Mia Meadow"], "disclaimed": [make_work_key("homonym")]}, []),
        ({"claimed": [make_work_key("plain")]}, ["plain"]),
    ],
)
def test_preferences_exclude_exactly_the_matching_papers(subscriber_fields, excluded_ids):
    assert list_eligible_ids(**subscriber_fields) == [
        paper["id"] for paper in PAPERS[1:] if paper["id"] not in excluded_ids
    ]


def test_claimed_papers_do_not_affect_other_users_profiles():
    catalogue = Catalogue()
    catalogue.apply_works(make_corpus(PAPERS).works)
    catalogue.apply_subscribers(
        [
            Subscriber(
                key=make_person_key("me"),
                claimed=[make_work_key("plain")],
                disclaimed=[make_work_key("own")],
            )
        ]
    )
    papers = get_authored_papers(
        catalogue,
        catalogue.people.get_indices(np.array([make_person_key("me"), make_person_key("c")])),
    )
    assert catalogue.papers.keys[papers.indices].tolist() == [make_work_key("plain")] * 2
    assert (
        catalogue.authorship.backward.degree[catalogue.people.get_index(make_person_key("me"))] == 1
    )


def test_a_muted_topic_stays_muted_under_a_model_with_other_topics():
    def compute_muted_mask(papers, topic):
        snapshot, model = fit_snapshot_and_model(make_corpus(papers))
        text_model = TextModel(model.text)
        paper_indices = snapshot.catalogue.papers.get_indices(first_keys)
        topic = topic or build_topic_definition(text_model, text_model.taxonomy.labels[-1])
        preferences = TopicPreferences(text_model)
        topic.muted = True
        preferences.set_user_topics(np.array([1]), [Subscriber(tastes={"topics": [topic]})])
        concepts = snapshot.content_store.get_concepts(paper_indices)
        return topic, preferences.compute_score_adjustments(np.array([1]), concepts)[0] < 0

    first_keys = np.array([make_work_key(paper["id"]) for paper in SAMPLE_PAPERS[:200]])
    topic, muted_before = compute_muted_mask(SAMPLE_PAPERS[:200], None)
    topic.label = "a name that the next model lacks"
    _, muted_after = compute_muted_mask(SAMPLE_PAPERS, topic)
    assert 0 < muted_before.sum() < 100
    assert (muted_before & muted_after).sum() >= 0.8 * muted_before.sum()
    assert muted_after.sum() <= 2 * muted_before.sum(), "a new topic may be somewhat broader"


def test_the_study_report_has_mean_ratings_and_paired_t_tests():
    ranked_lists = [{"method": "one", "works": [1, 2]}, {"method": "other", "works": [2, 3]}]
    volunteer_ratings = [{1: 1, 2: 2, 3: 4}, {1: 1, 2: 1, 3: 3}, {1: 3, 2: 4, 3: 1}, {1: 1}]
    report = build_study_report(
        ["one", "other"],
        [
            StudyResponse(ranked_lists=ranked_lists, ratings=ratings)
            for ratings in volunteer_ratings
        ],
    )
    assert (report.volunteers, report.unfinished) == (3, 1)
    assert report.methods[0].means == pytest.approx([1, 4 / 3, 5 / 3])
    expected = ttest_rel([1, 2, 0], [0, 1, 1], alternative="greater").pvalue
    assert report.methods[1].p_values[0] == pytest.approx(expected)
