"""Graph features for a batch of users and papers."""

from collections.abc import Iterable, Iterator

import numpy as np

from paperwake.shared.recommender.catalogue.catalogue import Catalogue
from paperwake.shared.recommender.catalogue.user_profiles import (
    YEARLY_DECAY,
    SeedSets,
    build_seed_sets,
)
from paperwake.shared.recommender.graph.graph import Graph
from paperwake.shared.recommender.graph.metapath import MetaPath
from paperwake.shared.recommender.graph.walks import MetaPathEvaluator
from paperwake.shared.recommender.ranking.quantization import RawFeature
from paperwake.shared.recommender.sparse.arrays import FloatArray, IntArray, apply_to_unique
from paperwake.shared.recommender.sparse.csr import max_per_row, sum_per_row

_CITATION_YEARLY_DECAY = 0.1


def compute_metapath_features(
    graph: Graph,
    metapaths: Iterable[MetaPath],
    users: IntArray,
    papers: IntArray,
    seed_sets: SeedSets | None = None,
) -> Iterator[RawFeature]:
    """Yield a feature per metapath: shape (users, papers), or (1, papers) for `year` paths."""
    evaluate = MetaPathEvaluator(
        graph, seed_sets or build_seed_sets(graph.catalogue, users), papers
    )
    return (RawFeature(str(metapath), evaluate(metapath)) for metapath in metapaths)


def compute_graph_features(
    graph: Graph, metapaths: Iterable[MetaPath], users: IntArray, papers: IntArray
) -> Iterator[RawFeature]:
    """Yield features of shape (users, papers), (1, papers) or (users, 1)."""
    seed_sets = build_seed_sets(graph.catalogue, users)
    yield from compute_metapath_features(graph, metapaths, users, papers, seed_sets)
    for name, values in _compute_paper_features(graph.catalogue, papers).items():
        yield RawFeature(name, values[None, :])
    for name, values in _compute_user_features(graph.catalogue, seed_sets).items():
        yield RawFeature(name, values[:, None])


def _compute_paper_features(catalogue: Catalogue, papers: IntArray) -> dict[str, FloatArray]:
    citation_counts = catalogue.citation.backward.degree
    references = catalogue.citation.forward.get_neighbours(papers, len(catalogue.papers))
    paper_authors = catalogue.authorship.forward.get_neighbours(papers, len(catalogue.people))
    reference_count = np.diff(references.indptr)
    author_count = np.diff(paper_authors.indptr)
    time_decay = catalogue.compute_time_decay(references.indices, YEARLY_DECAY)
    author_statistics = apply_to_unique(
        lambda authors: _compute_author_statistics(catalogue, authors), paper_authors.indices
    )
    max_statistics = max_per_row(paper_authors, author_statistics)
    inverse_reference_count = 1 / np.maximum(reference_count, 1)
    return {
        "paper: citations": citation_counts[papers].astype(float),
        "paper: citations for its age": citation_counts[papers]
        * catalogue.compute_time_decay(papers, _CITATION_YEARLY_DECAY),
        "paper: lack of references": (reference_count == 0).astype(float),
        "paper: references": reference_count.astype(float),
        "paper: newness of references": sum_per_row(references, time_decay)
        * inverse_reference_count,
        "paper: citations of new references": inverse_reference_count
        * sum_per_row(references, time_decay * citation_counts[references.indices]),
        "paper: authors": author_count.astype(float),
        "paper: its authors' papers": max_statistics[:, 0],
        "paper: its authors' new papers": max_statistics[:, 1],
        "paper: its authors' citations": max_statistics[:, 2],
        "paper: citations of its authors' new papers": max_statistics[:, 3],
        "paper: its authors' citations a paper": sum_per_row(
            paper_authors, author_statistics[:, 2] / author_statistics[:, 0]
        )
        / np.maximum(author_count, 1),
    }


def _compute_author_statistics(catalogue: Catalogue, authors: IntArray) -> FloatArray:
    """Return shape (authors, 4): counts of papers and citations, each plain and decayed."""
    authored = catalogue.authorship.backward.get_neighbours(authors, len(catalogue.papers))
    citation_counts = catalogue.citation.backward.degree[authored.indices]
    time_decay = catalogue.compute_time_decay(authored.indices, YEARLY_DECAY)
    statistics = authored.data, time_decay, citation_counts, time_decay * citation_counts
    return np.stack([sum_per_row(authored, values) for values in statistics], axis=1)


def _compute_user_features(catalogue: Catalogue, seed_sets: SeedSets) -> dict[str, FloatArray]:
    """These are constant per user, and let the network weight each seed set's reliability."""
    authored = seed_sets["wrote"]
    lacks_references = catalogue.citation.forward.degree[authored.indices] == 0
    return {
        "person: papers": np.diff(authored.indptr).astype(float),
        "person: share of papers without references": sum_per_row(
            authored, authored.data * lacks_references
        ),
        "person: references": np.diff(seed_sets["cited"].indptr).astype(float),
    }
