"""The graph under one model version. Requests and responses hold keys, not indices."""

from collections.abc import Sequence

import numpy as np

from paperwake.graph_walk.paper_candidates import retrieve_papers_by_graph
from paperwake.graph_walk.user_candidates import (
    find_affected_papers,
    find_affected_subscribers,
    find_explicit_matches,
    retrieve_users_by_graph,
)
from paperwake.proto.v1 import graph_walk_pb2, signals_pb2
from paperwake.proto.v1.catalogue_pb2 import InteractionHistory, Subscriber, Work
from paperwake.proto.v1.model_pb2 import Model
from paperwake.shared.recommender.catalogue.user_profiles import compute_eligibility_mask
from paperwake.shared.recommender.graph.baselines import score_graph_baseline
from paperwake.shared.recommender.graph.explanations import collect_graph_evidence
from paperwake.shared.recommender.graph.features import compute_graph_features
from paperwake.shared.recommender.graph.graph import Graph
from paperwake.shared.recommender.graph.metapath import MetaPath, get_entity_types
from paperwake.shared.recommender.ranking.default_model import get_feature_scales
from paperwake.shared.recommender.ranking.methods import GRAPH_METHODS
from paperwake.shared.recommender.ranking.quantization import quantize_features
from paperwake.shared.recommender.serialization import (
    build_warm_up_request,
    decode_user_papers,
    serialize_features,
)

FOLLOWED_SCORE_BOOST = 2.5  # added to the log lift: a factor of about 12


class GraphReadModel:
    needs_all_interactions = True  # walks traverse other users' saves

    def __init__(self, model: Model) -> None:
        self._metapaths = [MetaPath.from_string(metapath) for metapath in model.paths]
        self._scales = get_feature_scales(model)
        self._model = model
        self._graph = Graph(
            get_entity_types([*self._metapaths, *map(MetaPath.from_string, model.pra.signals)]),
            model.links,
        )
        self._catalogue = self._graph.catalogue
        self._paper_ids = self._catalogue.papers
        self._person_ids = self._catalogue.people

    def apply_works(self, works: Sequence[Work]) -> None:
        self._graph.apply_works(works)

    def apply_subscribers(self, subscribers: Sequence[Subscriber]) -> None:
        self._catalogue.apply_subscribers(subscribers)

    def apply_interactions(self, histories: Sequence[InteractionHistory]) -> None:
        self._catalogue.apply_interactions(histories)

    def warm_up(self) -> None:
        if request := build_warm_up_request(self._catalogue):
            self.get_candidate_users(
                signals_pb2.GetCandidateUsersRequest(works=request.works, limit=1)
            )
            self.compute_features(request)

    def get_candidate_users(
        self, request: signals_pb2.GetCandidateUsersRequest
    ) -> signals_pb2.GetCandidateUsersResponse:
        candidates = retrieve_users_by_graph(
            self._graph, self._paper_ids.decode_keys(request.works), request.limit
        )
        return signals_pb2.GetCandidateUsersResponse(
            subscribers=map(self._person_ids.encode_keys, candidates)
        )

    def get_explicit_matches(
        self, request: signals_pb2.GetCandidateUsersRequest
    ) -> signals_pb2.GetCandidateUsersResponse:
        matches = find_explicit_matches(self._catalogue, self._paper_ids.decode_keys(request.works))
        return signals_pb2.GetCandidateUsersResponse(
            subscribers=map(self._person_ids.encode_keys, matches)
        )

    def get_candidate_papers(
        self, request: signals_pb2.GetCandidatePapersRequest
    ) -> signals_pb2.GetCandidatePapersResponse:
        candidates = retrieve_papers_by_graph(
            self._graph, self._person_ids.decode_keys(request.user_keys), request.limit
        )
        return signals_pb2.GetCandidatePapersResponse(
            works=map(self._paper_ids.encode_keys, candidates)
        )

    def compute_features(
        self, request: signals_pb2.ComputeFeaturesRequest
    ) -> signals_pb2.ComputeFeaturesResponse:
        users = self._person_ids.decode_keys(request.user_keys)
        papers = self._paper_ids.decode_keys(request.works)
        raw_features = compute_graph_features(self._graph, self._metapaths, users, papers)
        response = serialize_features(
            quantize_features(raw_features, self._scales, (len(users), len(papers)))
        )
        is_followed = self._catalogue.user_filters.compute_followed_mask(users, papers)
        adjustments = is_followed * np.float16(FOLLOWED_SCORE_BOOST)
        adjustments[~compute_eligibility_mask(self._catalogue, users, papers)] = -np.inf
        if request.recent_only:
            adjustments[:, ~self._catalogue.is_recent(papers)] = -np.inf
        response.adjustments = adjustments.tobytes()
        return response

    def score_baseline(
        self, request: signals_pb2.ComputeFeaturesRequest
    ) -> signals_pb2.ScoreBaselineResponse:
        users = self._person_ids.decode_keys(request.user_keys)
        papers = self._paper_ids.decode_keys(request.works)
        scores = np.where(compute_eligibility_mask(self._catalogue, users, papers), 0, -np.inf)
        if request.method in GRAPH_METHODS:
            scores += score_graph_baseline(self._graph, self._model, request.method, users, papers)
        return signals_pb2.ScoreBaselineResponse(values=scores.astype("<f4").tobytes())

    def get_evidence(
        self, request: signals_pb2.GetEvidenceRequest
    ) -> signals_pb2.GetEvidenceResponse:
        evidence = collect_graph_evidence(
            self._catalogue, *decode_user_papers(request, self._catalogue)
        )
        return signals_pb2.GetEvidenceResponse(evidence=evidence)

    def get_affected_entities(
        self, request: graph_walk_pb2.GetAffectedEntitiesRequest
    ) -> graph_walk_pb2.GetAffectedEntitiesResponse:
        papers = self._paper_ids.decode_keys(request.works)
        previous_authors = self._person_ids.decode_keys(request.previous_author_keys)
        return graph_walk_pb2.GetAffectedEntitiesResponse(
            subscribers=self._person_ids.encode_keys(
                find_affected_subscribers(self._catalogue, papers, previous_authors)
            ),
            works=self._paper_ids.encode_keys(find_affected_papers(self._catalogue, papers)),
            watermark=self._catalogue.watermark,
            recent_paper_count=self._catalogue.count_recent_papers(),
        )

    def list_eligible_papers(
        self, request: graph_walk_pb2.ListEligiblePapersRequest
    ) -> graph_walk_pb2.ListEligiblePapersResponse:
        since = 0 if request.filter.HasField("since") or request.filter.age else None
        candidates = (
            self._paper_ids.decode_keys(request.candidate_keys)
            if request.HasField("candidate_keys")
            else None
        )
        papers = self._catalogue.filter_papers(
            self._catalogue.select_papers(since, candidates), request.filter
        )
        return graph_walk_pb2.ListEligiblePapersResponse(works=self._paper_ids.encode_keys(papers))
