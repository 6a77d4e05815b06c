import numpy as np
import pytest

from paperwake.proto.v1.model_pb2 import EntityRelations, Model
from paperwake.shared.recommender.content.features import compute_content_features
from paperwake.shared.recommender.graph.baselines import RWR_RELATIONS
from paperwake.shared.recommender.graph.features import (
    compute_graph_features,
    compute_metapath_features,
)
from paperwake.shared.recommender.graph.metapath import MetaPath
from paperwake.shared.recommender.ranking.default_model import load_default_model
from paperwake.shared.recommender.ranking.feature_names import (
    FIXED_FEATURES,
    METAPATH_RELATIONS,
    RESTART_WALK_RELATIONS,
    SEED_SETS,
    UnknownFeatureError,
    find_unknown_features,
    validate_feature_names,
)
from paperwake.shared.recommender.ranking.scoring_model import Network
from paperwake.trainer.ranking.metapath_enumeration import (
    enumerate_hops,
    enumerate_metapaths,
    generate_metapath_variants,
)
from tests.support.catalogues import fit_snapshot_and_model, generate_papers, make_corpus


def copy_default_model():
    model = Model()
    model.CopyFrom(load_default_model())
    return model


def test_the_known_names_are_those_that_the_services_compute():
    snapshot, model = fit_snapshot_and_model(
        make_corpus(generate_papers(size=60, people=24, days=400))
    )
    users = papers = np.arange(2)
    features = [
        *compute_graph_features(snapshot.graph, [], users, papers),
        *compute_content_features(snapshot.catalogue, snapshot.content_store, users, papers),
    ]
    assert {feature.name for feature in features} == FIXED_FEATURES
    assert set(RWR_RELATIONS) == RESTART_WALK_RELATIONS
    assert find_unknown_features(model) == []

    names = [f"{seed_set} cites" for seed_set in SEED_SETS]
    names += [f"wrote {name} ~{name}" for name in METAPATH_RELATIONS if name != "related"]
    names += ["wrote tag related ~tag"]
    features = compute_metapath_features(
        snapshot.graph, map(MetaPath.from_string, names), users, papers
    )
    assert [feature.name for feature in features] == names


def test_every_metapath_that_training_can_select_is_known():
    entity_relations = EntityRelations(
        groups=[EntityRelations.RelationGroup(kind="gene", other_kind="mesh_major")]
    )
    allowed_hops = enumerate_hops(["tag", "gene", "mesh_major"], entity_relations, has_saves=True)
    paths = enumerate_metapaths(allowed_hops)
    paths += [
        extension for path in paths for extension in generate_metapath_variants(path, allowed_hops)
    ]
    assert find_unknown_features(Model(paths=map(str, paths))) == []


@pytest.mark.parametrize(
    ("name", "add_name"),
    [
        ("paper: renamed", lambda model, name: model.network.signals.append(name)),
        ("wrote cites cites", lambda model, name: model.network.signals.append(name)),
        ("authored ~cites", lambda model, name: model.paths.append(name)),
        ("wrote ~quotes", lambda model, name: model.paths.append(name)),
        ("wrote ~cites | symmetric", lambda model, name: model.paths.append(name)),
        ("wrote ~cites | peak even", lambda model, name: model.paths.append(name)),
        ("paper: authors", lambda model, name: model.pra.signals.append(name)),
        ("paper: renamed", lambda model, name: model.scales.add(signal=name)),
        ("authored", lambda model, name: model.relation_weights.update({name: 1})),
    ],
)
def test_an_unknown_name_anywhere_in_a_model_is_reported(name, add_name):
    model = copy_default_model()
    add_name(model, name)
    with pytest.raises(UnknownFeatureError) as raised:
        validate_feature_names(model)
    assert f"compute: {name!r}." in str(raised.value)


def test_aligning_features_gives_new_inputs_zero_weight_and_rejects_missing_inputs():
    network = Network.from_message(load_default_model().network)
    extended = network.align_features(["paper: new", *network.feature_names])
    assert extended.linear_weights.tolist() == [0, *network.linear_weights.tolist()]
    assert not extended.hidden_weights[:, 0].any()
    with pytest.raises(UnknownFeatureError, match="'paper: terms'"):
        network.align_features([name for name in network.feature_names if name != "paper: terms"])
