import random

from paperwake.proto.v1.model_pb2 import EntityRelations
from paperwake.shared.hashed_keys import compute_tag_key
from paperwake.shared.recommender.graph.metapath import MetaPath, describe_metapath
from paperwake.shared.recommender.ranking.default_model import load_default_model
from paperwake.shared.recommender.sparse.arrays import pack_keys
from paperwake.trainer.fit import train_model
from paperwake.trainer.ranking.metapath_enumeration import (
    enumerate_hops,
    enumerate_metapaths,
    generate_metapath_variants,
)
from tests.support.catalogues import make_corpus, make_interaction_history, make_paper


def test_paths_follow_the_schema_up_to_length_four():
    entity_relations = EntityRelations(
        groups=[EntityRelations.RelationGroup(kind="chemical", other_kind="gene")]
    )
    allowed_hops = enumerate_hops(["gene", "chemical"], entity_relations, has_saves=False)
    paths = set(map(str, enumerate_metapaths(allowed_hops)))
    assert {
        "cited author ~author",
        "cited ~cites author ~author",
        "wrote has:gene ~has:gene ~cites",
        "wrote has:gene related ~has:chemical",
        "year has:chemical ~has:chemical",
    } <= paths
    assert not {"wrote has:gene related ~has:gene", "wrote has:gene ~has:chemical"} & paths
    assert not any("saver" in path for path in paths)
    longer_path = "wrote author ~author recent has:gene ~has:gene"
    assert longer_path not in paths
    assert longer_path in map(
        str, generate_metapath_variants(MetaPath.from_string("wrote author ~author"), allowed_hops)
    )


def test_a_metapath_has_a_readable_description():
    assert (
        describe_metapath(MetaPath.from_string("wrote cites ~cites"))
        == "papers that share references with your papers"
    )
    assert (
        describe_metapath(MetaPath.from_string("cited author ~author"))
        == "papers by the authors of papers you read"
    )
    assert (
        describe_metapath(MetaPath.from_string("wrote has:gene ~has:gene"))
        == "papers with gene tags of your papers"
    )


def test_the_metapath_that_explains_the_data_is_selected_and_used_by_hybrid():
    """Each user saves papers of one pathway, whose genes only the entity relations connect."""
    rng = random.Random(0)
    pathways = [[f"g{pathway_index}-{index}" for index in range(30)] for pathway_index in range(30)]
    papers = [
        make_paper(
            gene, published="", entities={"gene": [gene], "chemical": [f"c{rng.randrange(50)}"]}
        )
        for genes in pathways
        for gene in genes
    ]
    pairs = [
        (compute_tag_key("gene", gene), compute_tag_key("gene", other_gene))
        for genes in pathways
        for gene in genes
        for other_gene in genes
        if gene < other_gene
    ]
    keys, other_keys = map(pack_keys, zip(*pairs, strict=True))
    entity_relations = EntityRelations(
        groups=[
            EntityRelations.RelationGroup(
                kind="gene", other_kind="gene", keys=keys, other_keys=other_keys
            )
        ]
    )
    saves = [
        make_interaction_history(f"reader{index}", saved=rng.sample(pathways[index % 30], 4))
        for index in range(200)
    ]
    model = train_model(
        make_corpus(papers, interaction_histories=saves, entity_relations=entity_relations),
        load_default_model(),
    ).model
    assert "has:gene related ~has:gene" in model.pra.signals[0]
    assert not any(path.endswith("wrote has:chemical ~has:chemical") for path in model.pra.signals)
    assert model.pra.signals[0] in model.paths
