"""Catalogue snapshots at past dates, scored by the same functions that the services use."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from paperwake.proto.v1.catalogue_pb2 import InteractionHistory, Work
from paperwake.proto.v1.model_pb2 import Model
from paperwake.shared.recommender.catalogue.catalogue import Catalogue
from paperwake.shared.recommender.content.baselines import score_text_baseline
from paperwake.shared.recommender.content.content_store import ContentStore
from paperwake.shared.recommender.content.features import compute_content_features
from paperwake.shared.recommender.graph.baselines import score_graph_baseline
from paperwake.shared.recommender.graph.features import compute_graph_features
from paperwake.shared.recommender.graph.graph import Graph
from paperwake.shared.recommender.graph.metapath import MetaPath
from paperwake.shared.recommender.ranking.default_model import get_feature_scales
from paperwake.shared.recommender.ranking.methods import GRAPH_METHODS, HYBRID_METHOD
from paperwake.shared.recommender.ranking.quantization import RawFeature, quantize_features
from paperwake.shared.recommender.ranking.scoring_model import Network
from paperwake.shared.recommender.sparse.arrays import BoolArray, FloatArray, IntArray, iter_chunks
from paperwake.shared.recommender.sparse.csr import get_row_indices
from paperwake.shared.recommender.text.concepts import ConceptTreeOptions
from paperwake.shared.recommender.text.text_model import TextModel
from paperwake.trainer.datasets.corpus import Corpus, LazyContentStore, LazyWorkSequence

SNAPSHOT_PAIR_BATCH_SIZE = 2**20
MAX_USERS_PER_BATCH = 512
DROPOUT_HASH_MODULUS = 1009

MAX_METAPATH_ENTITY_TYPES = 8  # the most frequent entity types get their own metapaths
SNAPSHOT_BATCH_SIZE = 2**17
MAX_DATE_ORDINAL = 2**31 - 1


def iter_user_batches(users: IntArray, papers: IntArray) -> Iterator[IntArray]:
    return iter_chunks(
        users, max(1, min(MAX_USERS_PER_BATCH, SNAPSHOT_PAIR_BATCH_SIZE // max(len(papers), 1)))
    )


@dataclass(frozen=True)
class CatalogueSnapshot:
    graph: Graph
    content_store: ContentStore

    @property
    def catalogue(self) -> Catalogue:
        return self.graph.catalogue

    def compute_features(
        self, metapaths: Sequence[MetaPath], users: IntArray, papers: IntArray
    ) -> Iterator[RawFeature]:
        yield from compute_graph_features(self.graph, metapaths, users, papers)
        yield from compute_content_features(self.catalogue, self.content_store, users, papers)

    def compute_scores(
        self,
        model: Model,
        users: IntArray,
        papers: IntArray,
        method: str = HYBRID_METHOD,
        options: ConceptTreeOptions | None = None,
    ) -> FloatArray:
        """Return scores of shape (users, papers).

        `model` must contain the text model that `content_store` was built with.
        """
        metapaths = [MetaPath.from_string(metapath) for metapath in model.paths]
        network = Network.from_message(model.network)

        def score_batch(user_batch: IntArray) -> FloatArray:
            if method == HYBRID_METHOD:
                return network.compute_scores(
                    quantize_features(
                        self.compute_features(metapaths, user_batch, papers),
                        get_feature_scales(model),
                        (len(user_batch), len(papers)),
                    )
                )
            if method in GRAPH_METHODS:
                return score_graph_baseline(self.graph, model, method, user_batch, papers)
            return score_text_baseline(
                self.catalogue,
                self.content_store,
                method,
                options or ConceptTreeOptions(),
                user_batch,
                papers,
            )

        return np.vstack(
            [score_batch(user_batch) for user_batch in iter_user_batches(users, papers)]
        )


def compute_reference_dropout_mask(work_keys: IntArray, dropout_rate: float) -> BoolArray:
    """Return a deterministic mask that selects the fraction `dropout_rate` of `work_keys`."""
    return work_keys % DROPOUT_HASH_MODULUS < dropout_rate * DROPOUT_HASH_MODULUS


class TemporalDataset:
    """Builds snapshots that share one set of node indices and one content store.

    `reference_dropout` is the fraction of papers whose reference lists the snapshots omit, to
    simulate incomplete metadata. `ground_truth`, which provides the labels, always has them.
    """

    def __init__(
        self,
        corpus: Corpus,
        text_model: TextModel,
        entity_types: Sequence[str] = (),
        reference_dropout: float = 0,
    ) -> None:
        active_works = []
        entity_type_counts = Counter[str]()
        for index, work in enumerate(corpus.works):
            if not work.deleted:
                active_works.append((work.key, work.date_ordinal, index))
                entity_type_counts.update(work.tags.keys())
        # Sorted by key, so that the result is independent of arrival order.
        self._work_keys, self._date_ordinals, self._corpus_indices = (
            np.array(sorted(active_works), np.int64).reshape(-1, 3).T
        )
        self._corpus_works = corpus.works
        self.interaction_histories = sorted(
            corpus.interaction_histories, key=lambda history: history.key
        )
        self.entity_relations = corpus.entity_relations
        self._reference_dropout = reference_dropout
        self.entity_types = sorted(
            sorted(
                entity_type_counts,
                key=lambda entity_type: (-entity_type_counts[entity_type], entity_type),
            )[:MAX_METAPATH_ENTITY_TYPES]
        )
        self._graph_entity_types = {*self.entity_types, *entity_types}
        self.ground_truth = Catalogue()
        for works in iter_chunks(self._get_works(), SNAPSHOT_BATCH_SIZE):
            self.ground_truth.apply_works(works)
        self.ground_truth.apply_interactions(self.interaction_histories)
        self._content_store = self.build_content_store(text_model)

    def build_content_store(self, text_model: TextModel) -> ContentStore:
        papers = self.ground_truth.papers
        return LazyContentStore(
            text_model, self._get_works(), papers.get_indices(self._work_keys), len(papers)
        )

    def _get_works(self, last_day: int = MAX_DATE_ORDINAL) -> Sequence[Work]:
        corpus_indices = self._corpus_indices[self._date_ordinals <= last_day]
        return LazyWorkSequence(
            len(corpus_indices), lambda index: self._corpus_works[int(corpus_indices[index])]
        )

    def get_snapshot(
        self,
        day: int = MAX_DATE_ORDINAL,
        uncited_from: int | None = None,
        interaction_histories: Sequence[InteractionHistory] | None = None,
    ) -> CatalogueSnapshot:
        """Return the catalogue as of the date ordinal `day`.

        Citations of papers dated `uncited_from` or later are removed, as are interactions from that
        day on. This reproduces the state in which alerts are sent.
        """
        catalogue = Catalogue(self.ground_truth.papers, self.ground_truth.people)
        graph = Graph(self._graph_entity_types, self.entity_relations, catalogue)
        for works in iter_chunks(self._get_works(day), SNAPSHOT_BATCH_SIZE):
            graph.apply_works(works)
        papers = np.arange(len(catalogue.papers))
        last_visible_day = day if uncited_from is None else uncited_from - 1
        is_hidden = self.ground_truth.date_ordinals[papers] > last_visible_day
        references = catalogue.citation.forward.get_neighbours(papers, len(papers))
        citing = get_row_indices(references)
        is_retained = ~is_hidden[references.indices] & ~compute_reference_dropout_mask(
            catalogue.papers.keys[citing], self._reference_dropout
        )
        if not is_retained.all():
            catalogue.citation.backward.clear_edges(papers)
            catalogue.citation.forward.clear_edges(papers)
            catalogue.citation.replace_edges(
                papers, citing[is_retained], references.indices[is_retained]
            )
        catalogue.apply_interactions(
            [
                InteractionHistory(
                    key=history.key,
                    interactions=[
                        interaction
                        for interaction in history.interactions
                        if interaction.date_ordinal <= last_visible_day
                    ],
                )
                for history in (
                    self.interaction_histories
                    if interaction_histories is None
                    else interaction_histories
                )
            ]
        )
        return CatalogueSnapshot(graph, self._content_store)
