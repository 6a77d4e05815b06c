"""Summarizes a profile for display: its weighted concept tree and its interests."""

from collections.abc import Mapping

import numpy as np

from paperwake.proto.v1.catalogue_pb2 import Preferences
from paperwake.proto.v1.profiler_pb2 import ProfileSummary
from paperwake.shared.recommender.catalogue.catalogue import Catalogue
from paperwake.shared.recommender.catalogue.user_profiles import UserProfiles, get_authored_papers
from paperwake.shared.recommender.content.content_store import ContentStore
from paperwake.shared.recommender.content.interest_assignment import MAX_PROFILE_INTERESTS
from paperwake.shared.recommender.sparse.arrays import FloatArray, IntArray
from paperwake.shared.recommender.sparse.csr import l1_normalize_rows, top_k_per_row
from paperwake.shared.recommender.text.concepts import Taxonomy

MIN_CONCEPT_SHARE = 0.02
MIN_INTEREST_SHARE = 0.08
DOMINANT_BRANCH_SHARE = 0.9
MAX_PAPERS_PER_INTEREST = 24


def build_profile_summary(
    catalogue: Catalogue,
    content_store: ContentStore,
    user: int,
    topic_preferences: Mapping[int, int],
) -> ProfileSummary:
    taxonomy = content_store.text_model.taxonomy
    users = np.array([user])
    profiles = UserProfiles(catalogue, users)
    shares = (
        l1_normalize_rows(content_store.sum_concepts(profiles.interest_papers))
        @ taxonomy.ancestor_matrix
    ).toarray()[0]
    authored = get_authored_papers(catalogue, users).indices
    summary = ProfileSummary(
        own=catalogue.papers.keys[
            authored[np.argsort(-catalogue.date_ordinals[authored])]
        ].tolist(),
        recent_papers=catalogue.count_recent_papers(),
    )
    index_by_concept = {-1: -1}
    for concept in np.flatnonzero(shares >= MIN_CONCEPT_SHARE).tolist():
        index_by_concept[concept] = len(summary.concepts)
        summary.concepts.add(
            label=taxonomy.labels[concept],
            parent=index_by_concept[taxonomy.parents[concept]],
            share=shares[concept],
            choice=topic_preferences.get(concept, 0),
        )
    profile_papers = top_k_per_row(profiles.authored_papers, profiles.authored_papers.nnz).indices
    paper_ancestors = (
        top_k_per_row(content_store.get_concepts(profile_papers), 1) @ taxonomy.ancestor_matrix
    )
    for concept in _select_interests(taxonomy, shares).tolist():
        papers = profile_papers[np.sort(paper_ancestors[:, [concept]].nonzero()[0])][
            :MAX_PAPERS_PER_INTEREST
        ]
        if len(papers):
            work_keys = catalogue.papers.keys[papers].tolist()
            summary.interests.append(
                Preferences.Interest(name=taxonomy.labels[concept], works=work_keys)
            )
    return summary


def _select_interests(taxonomy: Taxonomy, shares: FloatArray) -> IntArray:
    """Return the largest branches at the first level where no single branch is dominant."""
    level = np.flatnonzero(taxonomy.parents < 0)
    while len(level) and shares[level].max() >= DOMINANT_BRANCH_SHARE:
        children = np.flatnonzero(taxonomy.parents == level[shares[level].argmax()])
        if not len(children):
            break
        level = children
    level = level[shares[level] >= MIN_INTEREST_SHARE]
    return level[np.argsort(-shares[level])][:MAX_PROFILE_INTERESTS]
