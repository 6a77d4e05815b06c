"""Trains the concept classifier for an operator-supplied taxonomy."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from paperwake.proto.v1 import model_pb2
from paperwake.proto.v1.catalogue_pb2 import Record, Work
from paperwake.shared.hashed_keys import compute_tag_key
from paperwake.shared.recommender.sparse.arrays import BoolArray, unpack_keys
from paperwake.shared.recommender.sparse.csr import CsrMatrix, build_csr_from_coo, top_k_per_row
from paperwake.shared.recommender.text.concepts import Taxonomy
from paperwake.shared.recommender.text.text_model import TextModel
from paperwake.shared.recommender.text.tokenization import count_terms, pack_terms
from paperwake.trainer.text.rocchio import train_rocchio

ConceptDefinition = model_pb2.TaxonomyDefinition.Concept

MIN_PAPERS_WITH_LABEL = 3
MAX_CONCEPTS = 5000
LABEL_WEIGHT = 1.0  # a concept's label and description count as this many labelled papers
MIN_HELD_OUT_PAPERS = 30
_LEVEL_SEPARATOR = re.compile(r"\s*(?:>|→|~|::)\s*")


def extract_concept_definitions(
    records: Iterable[Record], entity_type: str
) -> list[ConceptDefinition]:
    """Return concepts for the most frequent labels. "Physics > Optics" gives one per level."""

    def get_labels(record: Record) -> Iterable[str]:
        labels_by_field = {
            "concept": record.concepts,
            "keyword": record.keywords,
            "venue": [record.venue],
        }
        field_labels = labels_by_field.get(entity_type, ())
        return {
            *field_labels,
            *(
                name
                for entity in record.entities
                if entity.kind == entity_type
                for name in entity.names
            ),
        }

    label_counts = Counter(
        label for record in records for label in sorted(get_labels(record)) if label
    )
    concepts: list[ConceptDefinition] = []
    concept_indices: dict[tuple[int, str], int] = {}
    for label, count in label_counts.most_common(MAX_CONCEPTS):
        if count >= MIN_PAPERS_WITH_LABEL:
            parent = -1
            for level in filter(None, _LEVEL_SEPARATOR.split(label)):
                if concept_indices.setdefault((parent, level.casefold()), len(concepts)) == len(
                    concepts
                ):
                    concepts.append(ConceptDefinition(label=level, parent=parent))
                parent = concept_indices[parent, level.casefold()]
            if parent >= 0:
                concepts[parent].aliases.append(label)
    return concepts


def train_supervised_taxonomy(
    concepts: Sequence[ConceptDefinition],
    entity_type: str,
    works: Sequence[Work],
    tfidf: CsrMatrix,
    text_model: TextModel,
) -> tuple[model_pb2.Taxonomy, str]:
    """Train on the labelled `works` and on each concept's label and description.

    `tfidf` has shape (works, terms). Returns the taxonomy and a summary.
    """
    label_matrix = _build_label_matrix(concepts, entity_type, works)
    description_tfidf = _compute_description_tfidf(concepts, text_model)
    labels = [concept.label for concept in concepts]
    parents = [concept.parent for concept in concepts]

    def train_on_rows(rows: BoolArray) -> model_pb2.Taxonomy:
        training_labels = label_matrix[rows]
        # Down-weight concepts with few papers, or any match of their few terms would rank first.
        paper_counts = training_labels.sum(axis=0)
        centroid_weights = (
            (paper_counts + 1) / (paper_counts + 3)
            if training_labels.nnz
            else np.ones(len(concepts))
        )
        return train_rocchio(
            labels,
            parents,
            training_labels.T @ tfidf[rows] + LABEL_WEIGHT * description_tfidf,
            centroid_weights,
        )

    has_label = np.diff(label_matrix.indptr) > 0
    held_out = has_label & (np.array([work.key % 10 for work in works]) == 0)
    summary = f"The taxonomy has {len(concepts):,} concepts, trained from "
    summary += (
        f"{has_label.sum():,} labelled papers."
        if has_label.any()
        else "their labels and descriptions."
    )
    if held_out.sum() >= MIN_HELD_OUT_PAPERS:
        predictions = Taxonomy(train_on_rows(~held_out), text_model.column_count).classify_papers(
            tfidf[held_out]
        )
        top_1_hits, top_3_hits = (
            (predicted * label_matrix[held_out]).sum(axis=1) > 0
            for predicted in (top_k_per_row(predictions, 1), predictions)
        )
        summary += f" On held-out papers its first choice is right for {top_1_hits.mean():.0%}, "
        summary += f"and one of its three for {top_3_hits.mean():.0%}."
    return train_on_rows(has_label), summary


def _build_label_matrix(
    concepts: Sequence[ConceptDefinition], entity_type: str, works: Sequence[Work]
) -> CsrMatrix:
    """Return a (works, concepts) matrix. Of concepts with equal names, the first is labelled."""
    entity_types = (
        {entity_type}
        if entity_type
        else {tag_type for work in works for tag_type in work.tags} - {"venue", "keyword"}
    )
    concept_indices: dict[int, int] = {}
    for concept_index, concept in enumerate(concepts):
        for key in (
            compute_tag_key(tag_type, name)
            for tag_type in entity_types
            for name in (concept.label, *concept.aliases)
        ):
            concept_indices.setdefault(key, concept_index)
    pairs = {
        (row, concept_indices[key])
        for row, work in enumerate(works)
        for key in unpack_keys(b"".join(work.tags.values())).tolist()
        if key in concept_indices
    }
    rows, columns = np.array(sorted(pairs), np.int64).reshape(-1, 2).T
    return build_csr_from_coo(np.ones(len(rows)), rows, columns, (len(works), len(concepts)))


def _compute_description_tfidf(
    concepts: Sequence[ConceptDefinition], text_model: TextModel
) -> CsrMatrix:
    """Return one row per concept. A duplicate's row is empty, or both would take top ranks."""
    works = []
    seen = set()
    for concept in concepts:
        description = f"{concept.label}. {concept.label}. {concept.description}"
        terms, counts = pack_terms(count_terms("" if description in seen else description))
        works.append(Work(terms=terms, term_counts=counts))
        seen.add(description)
    return text_model.compute_tfidf(works)
