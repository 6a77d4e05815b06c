"""The papers that count as a user's own. This affects only that user's profile and ranking."""

import numpy as np

from paperwake.shared.recommender.sparse.adjacency import BidirectionalAdjacency, propagate_weights
from paperwake.shared.recommender.sparse.arrays import IntArray
from paperwake.shared.recommender.sparse.csr import filter_entries, get_row_indices, intersect_mask
from paperwake.shared.recommender.sparse.matmul import add_matrices

EdgeList = tuple[IntArray, IntArray]  # rows and targets


class Ownership(BidirectionalAdjacency):
    """Edges from papers to their authors, those authors' subscribers, and claiming users."""

    def __init__(self, authorship: BidirectionalAdjacency) -> None:
        super().__init__()
        self._authorship = authorship
        self._paper_count = 1
        self._person_count = 1
        self._author_links = BidirectionalAdjacency()
        self._claims = BidirectionalAdjacency()
        self.disclaimers = BidirectionalAdjacency()

    def reserve_capacity(self, paper_count: int, person_count: int) -> None:
        super().reserve_capacity(paper_count, person_count)
        self._paper_count = paper_count
        self._person_count = person_count
        self._author_links.reserve_capacity(person_count, person_count)
        self._claims.reserve_capacity(person_count, paper_count)
        self.disclaimers.reserve_capacity(person_count, paper_count)

    def set_user_claims(
        self, users: IntArray, authors: EdgeList, claimed: EdgeList, disclaimed: EdgeList
    ) -> None:
        """Replace the author links and claims of `users`, shape (users,).

        Each edge list is two arrays of shape (edges,): rows in `users`, and targets.
        """
        self._author_links.replace_edges(users, *authors)
        self._claims.replace_edges(users, *claimed)
        self.disclaimers.replace_edges(users, *disclaimed)
        previous_papers = self.backward.get_neighbours(users, self._paper_count).indices
        authored = self._authorship.backward.get_neighbours(
            np.r_[users, authors[1]], self._paper_count
        )
        self.recompute_owners(np.unique(np.r_[previous_papers, authored.indices, claimed[1]]))

    def redirect_claims(self, old_papers: IntArray, new_papers: IntArray) -> None:
        """Move claims from `old_papers[i]` to `new_papers[i]`. Both have shape (n,)."""
        self._claims.redirect_edges(old_papers, new_papers)
        self.disclaimers.redirect_edges(old_papers, new_papers)
        self.recompute_owners(np.unique(old_papers))

    def get_linked_users(self, authors: IntArray) -> IntArray:
        """Return the sorted 1-D union of `authors` and the subscribers linked to them."""
        return np.union1d(
            authors, self._author_links.backward.get_neighbours(authors, self._person_count).indices
        )

    def recompute_owners(self, papers: IntArray) -> None:
        """Recompute the edges of the distinct `papers`, shape (papers,)."""
        person_count = self._person_count
        paper_authors = self._authorship.forward.get_neighbours(papers, person_count)
        owners = add_matrices(
            paper_authors,
            propagate_weights(paper_authors, self._author_links.backward, person_count),
            self._claims.backward.get_neighbours(papers, person_count),
        )
        disclaimed = self.disclaimers.backward.get_neighbours(papers, person_count)
        owners = filter_entries(owners, ~intersect_mask(owners, disclaimed))
        self.replace_edges(papers, get_row_indices(owners), owners.indices)
