import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from paperwake.proto.v1.model_pb2 import EntityRelations
from paperwake.shared.hashed_keys import compute_tag_key
from paperwake.shared.recommender.catalogue.user_profiles import build_seed_sets
from paperwake.shared.recommender.graph import graph as graph_module
from paperwake.shared.recommender.graph import walks
from paperwake.shared.recommender.graph.graph import Graph
from paperwake.shared.recommender.graph.metapath import MetaPath
from paperwake.shared.recommender.graph.walks import MetaPathEvaluator
from paperwake.shared.recommender.ranking.default_model import load_default_model
from paperwake.shared.recommender.sparse.arrays import pack_keys
from tests.support.catalogues import (
    make_interaction_history,
    make_paper,
    make_person_key,
    make_work,
    make_work_key,
)

PAPER_IDS = [f"p{index}" for index in range(9)]
AUTHOR_IDS = list("abcde")
ENTITY_PATHS = "wrote has:gene ~has:gene", "wrote has:gene related ~has:gene"
PATHS = [MetaPath.from_string(text) for text in (*load_default_model().paths, *ENTITY_PATHS)]
ENTITY_RELATIONS = EntityRelations(
    groups=[
        EntityRelations.RelationGroup(
            keys=pack_keys([compute_tag_key("gene", "CDC28")]),
            other_keys=pack_keys([compute_tag_key("gene", "YAP1")]),
        )
    ]
)


def build_subset_strategy(choices):
    return st.lists(st.sampled_from(choices), max_size=4, unique=True)


record_strategy = st.one_of(
    st.builds(
        make_paper,
        st.sampled_from(PAPER_IDS),
        build_subset_strategy(["alpha", "beta", "gamma"]).map(" ".join),
        build_subset_strategy(AUTHOR_IDS),
        build_subset_strategy([*PAPER_IDS, "never-arrives"]),
        st.sampled_from(["2020", "2022-05", "2024-01-15"]),
        entities=st.fixed_dictionaries({"gene": build_subset_strategy(["CDC28", "YAP1"])}),
    ),
    st.builds(lambda id_: {"id": id_, "deleted": True}, st.sampled_from(PAPER_IDS)),
)
history_strategy = st.lists(record_strategy, min_size=5, max_size=25)


SAVES = [
    make_interaction_history("a", saved=["p1", "p2"]),
    make_interaction_history("b", liked=["p2", "p3"]),
]


def build_graph(*batches, saves=SAVES):
    graph = Graph(["gene"], ENTITY_RELATIONS)
    graph.catalogue.apply_interactions(saves)
    for batch in batches:
        graph.apply_works(batch)
    return graph


def build_evaluator(graph, author_ids=AUTHOR_IDS, paper_ids=PAPER_IDS):
    catalogue = graph.catalogue
    papers = catalogue.papers.get_indices(np.array([make_work_key(id_) for id_ in paper_ids]))
    users = catalogue.people.get_indices(
        np.array([make_person_key(author) for author in author_ids])
    )
    return MetaPathEvaluator(graph, build_seed_sets(catalogue, users), papers)


@given(history_strategy, st.sampled_from([2, 4096]), st.sampled_from([0, 30, 10**9]))
def test_forward_reverse_and_dense_walks_give_the_same_values(history, hub_degree, step_cost):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            walks, "SPARSE_STEP_COST", step_cost
        )  # the highest cost makes every step dense
        patch.setattr(graph_module, "HUB_DEGREE", hub_degree)
        evaluate_path = build_evaluator(
            build_graph([make_work(paper, index + 1) for index, paper in enumerate(history)])
        )
        for path in PATHS:
            forward_values = evaluate_path(path, forward_steps=len(path.steps))
            for split in (*range(len(path.steps)), None):
                np.testing.assert_allclose(
                    evaluate_path(path, split), forward_values, rtol=1e-5, err_msg=str(path)
                )


@given(history_strategy, st.randoms(use_true_random=False))
def test_events_in_any_order_give_the_graph_of_the_final_revisions(history, rng):
    works = [make_work(paper, index + 1) for index, paper in enumerate(history)]
    final_graph = build_graph(list({work.key: work for work in works}.values()))
    events = works + rng.sample(works, 3)
    rng.shuffle(events)
    updated_graph = build_graph(*([event] for event in events))
    assert updated_graph.catalogue.watermark == final_graph.catalogue.watermark
    evaluate_updated = build_evaluator(updated_graph)
    evaluate_final = build_evaluator(final_graph)
    for path in PATHS:
        np.testing.assert_allclose(
            evaluate_updated(path), evaluate_final(path), rtol=1e-5, err_msg=str(path)
        )


def test_a_walk_divides_its_probability_at_each_step():
    papers = [
        make_paper("mine", by=["a"], cites=["x", "outside"]),
        make_paper("one", by=["b"], cites=["outside"]),
        make_paper("two", by=["b", "c"], cites=["x", "outside"]),
    ]
    evaluate_path = build_evaluator(
        build_graph([make_work(paper) for paper in papers], saves=[]), ["a"], ["one", "two"]
    )
    # Half of the probability starts on x (cited by two papers), half on "outside" (by three).
    np.testing.assert_allclose(
        evaluate_path(MetaPath.from_string("cited ~cites")), [[1 / 6, 1 / 4 + 1 / 6]], rtol=1e-6
    )
    probability_b = 1 / 6 + 5 / 24
    probability_c = 5 / 24
    author_path_values = evaluate_path(MetaPath.from_string("cited ~cites author ~author"))
    np.testing.assert_allclose(
        author_path_values, [[probability_b / 2, probability_b / 2 + probability_c]], rtol=1e-6
    )
    np.testing.assert_allclose(
        evaluate_path(MetaPath.from_string("cited ~cites author ~author | peak")),
        [[probability_b, probability_b]],
        rtol=1e-6,
    )


def test_no_walk_passes_through_a_paper_with_thousands_of_authors():
    def compute_coauthor_value(other_author_count):
        papers = [
            make_paper("big", by=["a", "b", *(f"x{index}" for index in range(other_author_count))]),
            make_paper("new", by=["b"]),
        ]
        graph = build_graph([make_work(paper) for paper in papers], saves=[])
        evaluate_path = build_evaluator(graph, ["a"], ["new"])
        return evaluate_path(MetaPath.from_string("wrote author ~author"))

    assert compute_coauthor_value(10) > 0
    assert compute_coauthor_value(3000) == 0
