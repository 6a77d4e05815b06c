"""Reduces a work's records to the keys and terms that ranking uses."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import repeat

import numpy as np

from paperwake.proto.v1.catalogue_pb2 import Concepts, Record, Work
from paperwake.proto.v1.classifier_pb2 import Classification
from paperwake.proto.v1.registry_pb2 import WorkCluster
from paperwake.shared.hashed_keys import compute_tag_key, compute_work_key
from paperwake.shared.recommender.sparse.arrays import pack_keys
from paperwake.shared.recommender.text.text_model import TextModel
from paperwake.shared.recommender.text.tokenization import (
    count_terms,
    extract_surface_forms,
    hash_word,
    pack_terms,
    tokenize_text,
)
from paperwake.shared.records.dates import get_work_day
from paperwake.shared.records.facets import extract_facets, get_withheld_facet
from paperwake.shared.records.work_clusters import (
    get_active_records,
    get_cluster_author_keys,
    get_withholding_sources,
    is_ancillary_work,
    is_work_active,
    merge_records,
)


def get_record_text(record: Record) -> str:
    if record.title or record.abstract:
        return f"{record.title}. {record.abstract}"
    return ", ".join(record.keywords)


def extract_work_features(key: int, revision: int, cluster: WorkCluster) -> Work:
    """Return a `Work` with the fields that are independent of the model version."""
    aliases = pack_keys(cluster.aliases)
    if not is_work_active(cluster):
        return Work(key=key, revision=revision, deleted=True, aliases=aliases)
    records = get_active_records(cluster)
    record = merge_records(records)
    date_ordinal, has_date = get_work_day(cluster)
    facets = extract_facets(records)
    if withholding_sources := get_withholding_sources(cluster):
        facets |= {get_withheld_facet(), *map(get_withheld_facet, withholding_sources)}
    references: set[int] = set()
    for source_record in records:
        references.update(
            map(
                compute_work_key,
                repeat(source_record.source),
                filter(None, source_record.references[:]),
            )
        )
    # The title is counted twice, because it is the best indicator of the subject.
    text = " . ".join([record.title, record.title, record.abstract, *record.keywords])
    terms, term_counts = pack_terms(count_terms(text))
    return Work(
        key=key,
        revision=revision,
        aliases=aliases,
        date_ordinal=date_ordinal,
        has_date=has_date,
        has_title=bool(record.title),
        is_ancillary=is_ancillary_work(cluster),
        authors=pack_keys(get_cluster_author_keys(cluster)),
        references=pack_keys(sorted(references - {key})),
        facets=np.array(sorted(facets), "<i4").tobytes(),
        title_words=pack_keys(sorted(set(map(hash_word, tokenize_text(record.title))) - {0})),
        tags=_extract_tags(record),
        terms=terms,
        term_counts=term_counts,
    )


def classify_works(works: Sequence[Work], text_model: TextModel, version: int) -> list[Concepts]:
    matrix = text_model.taxonomy.classify_papers(text_model.compute_tfidf(works))
    ids = matrix.indices.tolist()
    weights = matrix.data.tolist()
    return [
        Concepts(model_version=version, ids=ids[start:end], weights=weights[start:end])
        for start, end in zip(matrix.indptr, matrix.indptr[1:], strict=False)
    ]


def build_classification(work: Work, text: str, text_model: TextModel) -> Classification:
    """Return the concept labels and term weights of a classified `work`, given its `text`."""
    concepts = sorted(zip(work.concepts.weights, work.concepts.ids, strict=True), reverse=True)
    surface_forms = dict(extract_surface_forms(text))
    weights = text_model.compute_tfidf([work]).toarray()[0]
    columns = text_model.get_term_columns(np.array(list(surface_forms), np.uint32))
    return Classification(
        model=work.concepts.model_version,
        concepts=[
            Classification.Concept(path=text_model.taxonomy.get_label_path(concept), weight=weight)
            for weight, concept in concepts
        ],
        terms={
            term: weights[column]
            for term, column in zip(surface_forms.values(), columns, strict=True)
            if column >= 0
        },
        embedding=work.embedding,
    )


def _extract_tags(record: Record) -> dict[str, bytes]:
    groups = [("venue", [record.venue]), ("keyword", record.keywords), ("concept", record.concepts)]
    keys_by_type: dict[str, set[int]] = defaultdict(set)
    for entity_type, names in (
        *groups,
        *((entity.kind, entity.names) for entity in record.entities),
    ):
        for name in filter(None, names[:]):
            keys_by_type[entity_type].add(compute_tag_key(entity_type, name))
    return {
        entity_type: pack_keys(sorted(tag_keys)) for entity_type, tag_keys in keys_by_type.items()
    }
