"""Third-party baselines. Each CPU time is measured on a sample of authors and extrapolated."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.svm import LinearSVC
from sknetwork.ranking import PageRank

from benchmarks.speed.harness import BenchmarkPaper, measure_in_process

BASELINE_AUTHOR_SAMPLE_SIZE = 100
SVM_VOCABULARY_SIZE = 20_000


def join_title_and_abstract(paper: BenchmarkPaper) -> str:
    return f"{paper.get('title', '')}. {paper.get('abstract') or ''}"


def compute_baseline_tfidf(
    papers: Sequence[BenchmarkPaper], max_term_count: int | None = None
) -> Any:
    vectorizer = TfidfVectorizer(
        stop_words="english", ngram_range=(1, 2), max_features=max_term_count
    )
    return vectorizer.fit_transform(map(join_title_and_abstract, papers))


def estimate_batch_walk_cpu_seconds(
    papers: Sequence[BenchmarkPaper], authors: Sequence[str]
) -> float:
    """Time scikit-network's random walk with restart over papers, authors and title words."""
    authorship, author_columns = _build_authorship_matrix(papers)
    reference_vectorizer = CountVectorizer(
        analyzer=lambda paper: paper.get("references", []),
        vocabulary=[paper["id"] for paper in papers],
    )
    citations = reference_vectorizer.transform(papers)
    word_vectorizer = CountVectorizer(stop_words="english", min_df=2, binary=True)
    paper_edges = sparse.hstack(
        [authorship, word_vectorizer.fit_transform(paper["title"] for paper in papers)]
    )
    graph = sparse.csr_matrix(
        sparse.bmat([[citations + citations.T, paper_edges], [paper_edges.T, None]]), dtype=float
    )
    walk = PageRank(damping_factor=0.5)
    seed_nodes = [
        len(papers) + author_columns[author] for author in authors[:BASELINE_AUTHOR_SAMPLE_SIZE]
    ]
    timing = measure_in_process(
        lambda: [walk.fit_predict(graph, {seed_node: 1}) for seed_node in seed_nodes]
    )
    return timing.cpu_seconds * len(authors) / len(seed_nodes)


def estimate_svm_cpu_seconds(papers: Sequence[BenchmarkPaper], authors: Sequence[str]) -> float:
    """Time arxiv-sanity's method: one linear SVM on TF-IDF per user."""
    (authorship, author_columns) = _build_authorship_matrix(papers)
    tfidf = compute_baseline_tfidf(papers, SVM_VOCABULARY_SIZE)
    svm = LinearSVC(C=0.01, class_weight="balanced", max_iter=10_000, tol=1e-6)
    labels = [
        np.ravel(authorship[:, author_columns[author]].toarray()) > 0
        for author in authors[:BASELINE_AUTHOR_SAMPLE_SIZE]
    ]
    timing = measure_in_process(lambda: [svm.fit(tfidf, author_labels) for author_labels in labels])
    return timing.cpu_seconds * len(authors) / len(labels)


def _build_authorship_matrix(papers: Sequence[BenchmarkPaper]) -> tuple[Any, dict[str, int]]:
    vectorizer = CountVectorizer(
        analyzer=lambda paper: [author["id"] for author in paper["authors"]]
    )
    return vectorizer.fit_transform(papers), vectorizer.vocabulary_
