"""Papers' facets, and each subscriber's follow, mute, language and type rules."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from paperwake.proto.v1.catalogue_pb2 import Preferences, Subscriber, Work
from paperwake.proto.v1.signals_pb2 import WorkFilter
from paperwake.shared.recommender.sparse.adjacency import Adjacency
from paperwake.shared.recommender.sparse.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    ensure_capacity,
    unpack_rows,
)
from paperwake.shared.recommender.sparse.csr import (
    CsrMatrix,
    build_csr,
    build_csr_from_coo,
    get_row_columns,
)
from paperwake.shared.recommender.sparse.matmul import matmul_dense, matmul_sparse
from paperwake.shared.records.facets import (
    FACET_WILDCARD,
    get_own_name_facet_weights,
    get_withheld_facet,
    hash_facet,
)

FACET_SPACE_SIZE = 2**31 - 1
# A paper is filtered out if its facets' weights sum to more than 0. Having any language or type
# adds the weight, and having a selected one subtracts it again.
MUTED_FILTER_WEIGHT = 10_000
LANGUAGE_FILTER_WEIGHT = 100
TYPE_FILTER_WEIGHT = 1
_FOLLOW_REASON_TEMPLATES = {
    "author": "By {}, whom you follow.",
    "venue": "In {}, which you follow.",
    "keyword": "About “{}”, which you follow.",
}


class UserFilters:
    def __init__(self) -> None:
        self._paper_facets = Adjacency()
        self._name_rules = Adjacency(weighted=True)
        self._filter_rules = Adjacency(weighted=True)
        self._follow_rules = Adjacency(weighted=True)
        # by user: their source's facet
        self._withheld_facets = Adjacency(weighted=True)
        # by paper: withheld by any source
        self._is_withheld: BoolArray = np.zeros(1, bool)
        self._follow_reasons: dict[int, dict[int, str]] = {}  # by user and followed facet
        self.ignores_citations: BoolArray = np.zeros(1, bool)

    def reserve_capacity(self, paper_count: int, person_count: int) -> None:
        self._paper_facets.reserve_capacity(paper_count)
        for adjacency in (
            self._name_rules,
            self._filter_rules,
            self._follow_rules,
            self._withheld_facets,
        ):
            adjacency.reserve_capacity(person_count)
        self._is_withheld = ensure_capacity(self._is_withheld, paper_count)
        self.ignores_citations = ensure_capacity(self.ignores_citations, person_count)

    def set_paper_facets(self, papers: IntArray, works: Sequence[Work]) -> None:
        """Replace the facets of `papers`, shape (papers,), with those of the matching `works`."""
        rows, facets = unpack_rows([work.facets for work in works], "<i4")
        self._paper_facets.clear_edges(papers)
        self._paper_facets.add_edges(papers[rows], facets)
        self._is_withheld[papers] = False
        self._is_withheld[papers[rows[facets == get_withheld_facet()]]] = True

    def set_user_rules(self, users: IntArray, subscribers: Sequence[Subscriber]) -> None:
        """Replace the rules of `users`, shape (users,), with those of their `subscribers`."""
        follow_reasons = [_build_follow_reasons(subscriber.tastes) for subscriber in subscribers]
        for user, reasons in zip(users.tolist(), follow_reasons, strict=True):
            self._follow_reasons[user] = reasons
            if not reasons:
                del self._follow_reasons[user]
        _replace_rules(self._name_rules, users, map(get_own_name_facet_weights, subscribers))
        _replace_rules(
            self._filter_rules,
            users,
            (_build_filter_weights(subscriber.tastes) for subscriber in subscribers),
        )
        _replace_rules(
            self._follow_rules, users, (dict.fromkeys(reasons, 1) for reasons in follow_reasons)
        )
        withheld_facets = ({get_withheld_facet(subscriber.source): 1} for subscriber in subscribers)
        _replace_rules(self._withheld_facets, users, withheld_facets)
        self.ignores_citations[users] = [
            subscriber.tastes.ignores_citations for subscriber in subscribers
        ]

    def filter_by_facets(
        self, papers: IntArray, clauses: Sequence[WorkFilter.FacetClause]
    ) -> IntArray:
        """Return the `papers` that have a facet of every clause. Both arrays are 1-D."""
        for clause in clauses:
            rows, _ = self._paper_facets.find_edges_to(
                papers, np.unique(np.array(clause.facets, np.int32))
            )
            papers = papers[np.unique(rows)]
        return papers

    def compute_name_match_mask(self, users: IntArray, papers: IntArray) -> BoolArray:
        """Return a mask, shape (users, papers): an author's name matches the user's."""
        return self._compute_rule_weights(self._name_rules, users, papers) > 0

    def compute_filtered_out_mask(self, users: IntArray, papers: IntArray) -> BoolArray:
        """Return a mask, shape (users, papers): excluded by a rule, or withheld by the source."""
        is_filtered_out = self._compute_rule_weights(self._filter_rules, users, papers) > 0
        if len(columns := np.flatnonzero(self._is_withheld[papers])):
            weights = self._compute_rule_weights(self._withheld_facets, users, papers[columns])
            is_filtered_out[:, columns] |= weights > 0
        return is_filtered_out

    def compute_followed_mask(self, users: IntArray, papers: IntArray) -> BoolArray:
        """Return a mask, shape (users, papers): the user follows a facet of the paper."""
        return self._compute_rule_weights(self._follow_rules, users, papers) > 0

    def has_follow_rules(self, user: int) -> bool:
        return user in self._follow_reasons

    def get_followers(self, papers: IntArray, person_count: int) -> CsrMatrix:
        """Return a matrix, (papers, person_count), with an entry where a user follows a paper."""
        followers = np.array(sorted(self._follow_reasons), np.int64)
        pairs = matmul_sparse(
            *self._build_rule_factors(
                self._follow_rules.get_neighbours(followers, FACET_SPACE_SIZE), papers
            )
        ).tocoo()
        return build_csr_from_coo(
            pairs.data, pairs.col, followers[pairs.row], (len(papers), person_count)
        )

    def get_follow_reasons(self, user: int, papers: IntArray) -> list[str]:
        """Return one reason for each of `papers`, shape (papers,); "" if it is not followed."""
        if not (reasons := self._follow_reasons.get(user)):
            return [""] * len(papers)
        facets = self._paper_facets.get_neighbours(papers, FACET_SPACE_SIZE)
        return [
            min(
                (reasons[facet] for facet in get_row_columns(facets, row) if facet in reasons),
                default="",
            )
            for row in range(len(papers))
        ]

    def _compute_rule_weights(
        self, adjacency: Adjacency, users: IntArray, papers: IntArray
    ) -> FloatArray:
        if not adjacency.degree[users].any():
            return np.zeros((len(users), len(papers)), np.float32)
        return matmul_dense(
            *self._build_rule_factors(adjacency.get_neighbours(users, FACET_SPACE_SIZE), papers)
        )

    def _build_rule_factors(
        self, rules: CsrMatrix, papers: IntArray
    ) -> tuple[CsrMatrix, CsrMatrix]:
        """Return matrices of shapes (users, facets) and (facets, papers), for facets in `rules`."""
        facets, columns = np.unique(rules.indices, return_inverse=True)
        rows, facet_indices = self._paper_facets.find_edges_to(papers, facets)
        weights = build_csr(rules.data, columns, rules.indptr, len(facets))
        ones = np.ones(len(rows), np.float32)
        return weights, build_csr_from_coo(ones, facet_indices, rows, (len(facets), len(papers)))


def _build_follow_reasons(preferences: Preferences) -> dict[int, str]:
    return {
        facet: _FOLLOW_REASON_TEMPLATES[rule.kind].format(rule.name)
        for rule in preferences.rules
        for facet in (() if rule.muted else rule.facets)
    }


def _build_filter_weights(preferences: Preferences) -> dict[int, int]:
    weights = {
        facet: MUTED_FILTER_WEIGHT
        for rule in preferences.rules
        if rule.muted
        for facet in rule.facets
    }
    for facet_type, names, weight in (
        ("language", preferences.languages, LANGUAGE_FILTER_WEIGHT),
        ("type", preferences.types, TYPE_FILTER_WEIGHT),
    ):
        if names:
            weights |= {hash_facet(facet_type, FACET_WILDCARD): weight} | {
                hash_facet(facet_type, name): -weight for name in names
            }
    return weights


def _replace_rules(
    adjacency: Adjacency, users: IntArray, weights: Iterable[Mapping[int, int]]
) -> None:
    entries = [
        (row, *pair) for row, facet_weights in enumerate(weights) for pair in facet_weights.items()
    ]
    rows, facets, values = np.array(entries, np.int64).reshape(-1, 3).T
    adjacency.clear_edges(users)
    adjacency.add_edges(users[rows], facets, values.astype(np.float32))
