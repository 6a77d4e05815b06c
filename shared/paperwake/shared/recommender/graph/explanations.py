"""Explanation evidence from the citations and authors that connect a user and a paper."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from paperwake.proto.v1.signals_pb2 import ExplanationEvidence
from paperwake.shared.recommender.catalogue.catalogue import HUB_AUTHOR_COUNT, Catalogue
from paperwake.shared.recommender.catalogue.user_profiles import get_authored_papers
from paperwake.shared.recommender.sparse.arrays import IntArray
from paperwake.shared.recommender.sparse.csr import get_row_columns

MAX_SHARED_REFERENCES = 3


def collect_graph_evidence(
    catalogue: Catalogue, users: IntArray, paper_lists: Sequence[IntArray]
) -> Iterator[ExplanationEvidence]:
    """Yield evidence for each user's papers, in order.

    `users` has shape (users,), and `paper_lists` has a 1-D array for each user.
    """
    for user, papers in zip(users.tolist(), paper_lists, strict=True):
        yield from _collect_user_evidence(catalogue, user, papers)


def _collect_user_evidence(
    catalogue: Catalogue, user: int, papers: IntArray
) -> Iterator[ExplanationEvidence]:
    paper_keys = catalogue.papers.keys
    person_keys = catalogue.people.keys
    citation_counts = catalogue.citation.backward.degree

    def count_authors(paper_indices: IntArray) -> Counter[int]:
        paper_authors = catalogue.authorship.forward
        non_hubs = paper_indices[paper_authors.degree[paper_indices] <= HUB_AUTHOR_COUNT]
        return Counter(
            paper_authors.get_neighbours(non_hubs, len(catalogue.people)).indices.tolist()
        )

    authored = get_authored_papers(catalogue, np.array([user])).indices
    cited = np.setdiff1d(
        catalogue.citation.forward.get_neighbours(authored, len(catalogue.papers)).indices, authored
    )
    coauthors = count_authors(authored)
    cited_authors = count_authors(cited)
    authored_set = set(authored.tolist())
    cited_set = set(cited.tolist())
    references = catalogue.citation.forward.get_neighbours(papers, len(catalogue.papers))
    paper_authors = catalogue.authorship.forward.get_neighbours(papers, len(catalogue.people))
    for row, follow_reason in enumerate(catalogue.user_filters.get_follow_reasons(user, papers)):
        # A rarely cited reference is more informative. Keys break ties, so that replicas agree.
        sorted_references = sorted(
            get_row_columns(references, row).tolist(),
            key=lambda paper: (citation_counts[paper], paper_keys[paper]),
        )
        shared_references = [paper for paper in sorted_references if paper in cited_set]
        authors = [
            author for author in get_row_columns(paper_authors, row).tolist() if author != user
        ]
        coauthor = max(authors, key=coauthors.__getitem__, default=0)
        cited_author = max(authors, key=cited_authors.__getitem__, default=0)
        yield ExplanationEvidence(
            follow_reason=follow_reason,
            cited_own_work=paper_keys[
                next((paper for paper in sorted_references if paper in authored_set), 0)
            ],
            coauthor=person_keys[coauthor if coauthors[coauthor] else 0],
            cited_author=person_keys[cited_author if cited_authors[cited_author] else 0],
            cited_author_count=cited_authors[cited_author],
            shared_references=[
                paper_keys[paper] for paper in shared_references if catalogue.has_title[paper]
            ][:MAX_SHARED_REFERENCES],
            shared_reference_count=len(shared_references),
        )
