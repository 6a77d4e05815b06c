import pytest

from paperwake.graph_walk.read_model import GraphReadModel
from paperwake.profiler.read_model import ProfileReadModel
from paperwake.proto.v1.signals_pb2 import GetEvidenceRequest
from paperwake.shared.recommender.ranking.default_model import load_default_model
from paperwake.shared.recommender.ranking.reasons import format_reason
from paperwake.shared.recommender.text.concepts import ConceptTreeOptions
from tests.support.catalogues import (
    make_corpus,
    make_interaction_history,
    make_paper,
    make_person_key,
    make_work,
    make_work_key,
)

EXISTING_PAPERS = [
    make_paper("mine", "Coral bleaching in lagoons", ["me", "ash"], ["r1", "r2", "r3", "r4"]),
    make_paper("r1", "Tides", ["elm"]),
    make_paper("r2", "Currents", ["elm"]),
    make_paper("r3", "Salinity", ["elm"]),
    make_paper("r4", "Urchin barrens", ["yew"]),
    make_paper("kept", "Whale song", ["fir"], ["other"]),
    make_paper("other", "Other", ["oak"], ["r1"]),
]


@pytest.mark.parametrize(
    ("new_paper_fields", "expected"),
    [
        ({"cites": ["mine"]}, "Cites your “Coral bleaching in lagoons”."),
        ({"title": "Whale song at night"}, "Close in subject to “Whale song”, which you saved."),
        ({"title": "Other"}, ""),
        ({"by": ["ash"]}, "By your co-author Ash."),
        ({"by": ["oak", "elm"]}, "By Elm, whom you cite often."),
        ({"by": ["yew"]}, "By Yew, whom you have cited."),
        ({"cites": ["r1", "r2"]}, "Shares 2 references with your papers, such as “Currents”."),
        ({"cites": ["r3"]}, "Cites “Salinity”, as you do."),
        ({"title": "Bleaching of coral"}, "Close in subject to your “Coral bleaching in lagoons”."),
        (
            {"title": "Urchin barrens again"},
            "Close in subject to “Urchin barrens”, which you cite.",
        ),
        (
            {"title": "Coral bleaching", "cites": ["mine"], "by": ["ash"]},
            "Cites your “Coral bleaching in lagoons”. By your co-author Ash.",
        ),
        ({"title": "Query planning", "by": ["oak"]}, ""),
    ],
)
def test_a_reason_states_a_relation_that_exists(new_paper_fields, expected):
    papers = [*EXISTING_PAPERS, make_paper("new", **new_paper_fields)]
    request = GetEvidenceRequest(
        user_works=[
            GetEvidenceRequest.UserWorks(
                user_key=make_person_key("me"), works=[make_work_key("new")]
            )
        ]
    )
    graph_read_model = GraphReadModel(load_default_model())
    profile_read_model = ProfileReadModel(load_default_model(), ConceptTreeOptions())
    for read_model in graph_read_model, profile_read_model:
        read_model.apply_works([make_work(paper) for paper in papers])
        read_model.apply_interactions(
            [
                make_interaction_history("me", saved=["kept"]),
                make_interaction_history("stranger", saved=["kept", "other"]),
            ]
        )
    evidence = graph_read_model.get_evidence(request).evidence[0]
    evidence.MergeFrom(profile_read_model.get_evidence(request).evidence[0])
    records = make_corpus(papers).records
    assert format_reason(evidence, records[make_work_key("new")], records) == expected
