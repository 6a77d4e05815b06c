import gzip
import re

import pytest

from paperwake.cli.input.taxonomies.reader import read_taxonomy
from paperwake.proto.v1.model_pb2 import TaxonomyDefinition
from paperwake.shared.errors import UserError
from paperwake.shared.recommender.sparse.csr import top_k_per_row
from paperwake.shared.recommender.text.text_model import TextModel
from paperwake.trainer.text.fit import fit_text_model
from tests.support.catalogues import make_corpus, make_paper, make_work
from tests.support.sample import SAMPLE_PAPERS

SKOS_NAMESPACE = "http://www.w3.org/2004/02/skos/core#"
TAXONOMY_TEXT_BY_FORMAT = {
    "parents by id": "id,label,parent\n3,Corals,2\n2,Sea,1\n1,Life,\n4,Sleep,1\n",
    "parents by label": "Our topics\n\nName;Parent\nLife;\nSea;Life\nCorals;Sea\nSleep;Life\n",
    "levels": "Level 1,Level 2,Level 3\nLife,Sea,Corals\nLife,Sleep,\nLife,Sea,\n",
    "levels with ids": "id,level1,level2,level3\n1,Life\n3,Life,Sea,Corals\n4,Life,Sleep",
    "tree numbers": (
        "tree_number\tid\tname\nA01\tD1\tLife\nA01.1\tD2\tSea\nA01.1.5\tD3\tCorals\nA01.2\tD4\tSleep"
    ),
    "mtrees": "Life;A01\nSea;A01.1\nCorals;A01.1.5\nSleep;A01.2\n",
    "OpenAlex": "topic_id,topic_name,subfield_name,field_name\n1,Corals,Sea,Life\n2,Sleep,,Life\n",
    "arXiv": """id,label,archive_label,group,alias_of
        s.C,Corals,Sea,Life,
        x.C,Corals,Other,Life,s.C
        z,Sleep,Sleep,Life,""",
    "Turtle": f"""@prefix s: <{SKOS_NAMESPACE}> . @prefix foaf: <http://xmlns.com/foaf/0.1/> .
        <l> s:prefLabel "Leben"@de, "Life"@en ; s:narrower <s>, <z> .
        <s> s:prefLabel "Sea" . <z> s:prefLabel "Sleep" .
        <c> s:prefLabel "Corals" ; s:broader <s> .""",
    "RDF/XML": f"""<r:RDF xmlns:r="http://www.w3.org/1999/02/22-rdf-syntax-ns#"
        xmlns="{SKOS_NAMESPACE}">
        <Concept r:about="1"><prefLabel lang="en">Life</prefLabel><narrower r:resource="2"/>
        </Concept>
        <Concept r:about="2"><prefLabel xml:lang="en">Sea</prefLabel></Concept>
        <Concept r:about="3"><prefLabel>Corals</prefLabel><broader r:resource="2"/></Concept>
        <Concept r:about="4"><prefLabel>Sleep</prefLabel><broader r:resource="1"/></Concept>
        </r:RDF>""",
}


@pytest.mark.parametrize("format_name", TAXONOMY_TEXT_BY_FORMAT)
@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_all_formats_parse_to_the_same_tree(tmp_path, format_name, compress):
    (tmp_path / "file").write_bytes(compress(TAXONOMY_TEXT_BY_FORMAT[format_name].encode()))
    paths = []
    for concept in read_taxonomy(tmp_path / "file"):
        prefix = paths[concept["parent"]] + "/" if concept["parent"] >= 0 else ""
        paths.append(prefix + concept["label"])
    assert sorted(paths) == ["Life", "Life/Sea", "Life/Sea/Corals", "Life/Sleep"]


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ("id,label,parent\n1,A,2\n2,B,1\n", "is its own ancestor"),
        ("id,label,parent\n1,A,9\n", "the parent '9' of 'A' is not in the file"),
        ("Life;A01\nSea\n", ":2: is not of the form"),
        ("label\n", "holds no concepts"),
        (f'<a xmlns="{SKOS_NAMESPACE}"><b>', "is not valid SKOS"),
        ("just some words", "is not SKOS, MeSH trees or a table"),
    ],
)
def test_invalid_taxonomy_error_names_the_cause(tmp_path, text, expected_error):
    (tmp_path / "file").write_text(text)
    with pytest.raises(UserError, match=expected_error):
        read_taxonomy(tmp_path / "file")


def predict_label_path(model_message, title):
    text_model = TextModel(model_message)
    tfidf = text_model.compute_tfidf([make_work(make_paper("new", title))])
    (concept_index,) = top_k_per_row(text_model.taxonomy.classify_papers(tfidf), 1).indices
    return text_model.taxonomy.get_label_path(concept_index)


def test_classifier_trains_on_labels_and_descriptions_without_labelled_papers():
    concepts = [
        TaxonomyDefinition.Concept(
            label="Oceans", parent=-1, description="Corals, reefs and whales"
        ),
        TaxonomyDefinition.Concept(label="Insomnia", parent=-1),
    ]
    model_message, summary = fit_text_model(
        make_corpus(SAMPLE_PAPERS, taxonomy_definition=TaxonomyDefinition(concepts=concepts))
    )
    assert "labels and descriptions" in summary
    assert predict_label_path(model_message, "Whale song") == ["Oceans"]
    assert predict_label_path(model_message, "Chronic insomnia") == ["Insomnia"]


def test_taxonomy_from_record_concepts_trains_on_labelled_papers():
    labelled_papers = [
        paper | {"concepts": [f"F{index % 12 // 3} > T{index % 12}"]}
        for index, paper in enumerate(SAMPLE_PAPERS)
    ]
    model_message, summary = fit_text_model(
        make_corpus(labelled_papers, taxonomy_definition=TaxonomyDefinition(from_records="concept"))
    )
    assert predict_label_path(model_message, "Perovskite stability") == ["F3", "T10"]
    assert int(re.search(r"first choice is right for (\d+)%", summary)[1]) >= 95
