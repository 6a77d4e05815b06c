"""Content vectors and profiles under one model version. Requests and responses hold keys."""

from collections.abc import Sequence

import numpy as np

from paperwake.profiler.paper_candidates import retrieve_papers_by_content
from paperwake.profiler.profile_summary import build_profile_summary
from paperwake.profiler.search import search_catalogue
from paperwake.profiler.topic_preferences import TopicPreferences, build_topic_definition
from paperwake.profiler.user_candidates import SubscriberIndex
from paperwake.proto.v1 import signals_pb2
from paperwake.proto.v1.catalogue_pb2 import InteractionHistory, Subscriber, Work
from paperwake.proto.v1.model_pb2 import Model
from paperwake.proto.v1.profiler_pb2 import (
    AssignInterestsResponse,
    GetProfileSummaryRequest,
    ProfileSummary,
    SearchRequest,
    SearchResponse,
)
from paperwake.shared.recommender.catalogue.catalogue import Catalogue
from paperwake.shared.recommender.content.baselines import score_text_baseline
from paperwake.shared.recommender.content.content_store import ContentStore
from paperwake.shared.recommender.content.explanations import collect_content_evidence
from paperwake.shared.recommender.content.features import compute_content_features
from paperwake.shared.recommender.content.interest_assignment import compute_interest_assignments
from paperwake.shared.recommender.ranking.default_model import get_feature_scales
from paperwake.shared.recommender.ranking.quantization import quantize_features
from paperwake.shared.recommender.serialization import (
    build_warm_up_request,
    decode_user_papers,
    serialize_features,
)
from paperwake.shared.recommender.text.concepts import ConceptTreeOptions
from paperwake.shared.recommender.text.text_model import TextModel


class ProfileReadModel:
    needs_all_interactions = False

    def __init__(self, model: Model, options: ConceptTreeOptions) -> None:
        self._options = options
        self._scales = get_feature_scales(model)
        self._catalogue = Catalogue()
        self._content_store = ContentStore(TextModel(model.text), model.version)
        self._paper_ids = self._catalogue.papers
        self._person_ids = self._catalogue.people
        self._subscriber_index = SubscriberIndex(self._catalogue, self._content_store, options.beta)
        self._topic_preferences = TopicPreferences(self._content_store.text_model)

    def apply_works(self, works: Sequence[Work]) -> None:
        existing_papers = self._paper_ids.get_indices(
            np.array([work.key for work in works], np.int64)
        )
        self._subscriber_index.invalidate_users_with_papers(existing_papers)
        papers, works = self._catalogue.apply_works(works)
        self._content_store.apply_works(papers, works, len(self._paper_ids))
        self._subscriber_index.invalidate_users_with_papers(papers)

    def apply_subscribers(self, subscribers: Sequence[Subscriber]) -> None:
        users, current_subscribers = self._catalogue.apply_subscribers(subscribers)
        self._subscriber_index.invalidate_users(users)
        self._topic_preferences.set_user_topics(users, current_subscribers)
        self._content_store.reserve_capacity(len(self._paper_ids))

    def apply_interactions(self, histories: Sequence[InteractionHistory]) -> None:
        self._subscriber_index.invalidate_users(self._catalogue.apply_interactions(histories))
        self._content_store.reserve_capacity(len(self._paper_ids))

    def score_baseline(
        self, request: signals_pb2.ComputeFeaturesRequest
    ) -> signals_pb2.ScoreBaselineResponse:
        users = self._person_ids.decode_keys(request.user_keys)
        papers = self._paper_ids.decode_keys(request.works)
        scores = score_text_baseline(
            self._catalogue, self._content_store, request.method, self._options, users, papers
        )
        return signals_pb2.ScoreBaselineResponse(values=scores.astype("<f4").tobytes())

    def assign_interests(self, request: signals_pb2.GetEvidenceRequest) -> AssignInterestsResponse:
        users, paper_lists = decode_user_papers(request, self._catalogue)
        return AssignInterestsResponse(
            assignments=compute_interest_assignments(
                self._catalogue, self._content_store, users, paper_lists
            )
        )

    def search_papers(self, request: SearchRequest) -> SearchResponse:
        results = search_catalogue(self._catalogue, self._content_store, request)
        return SearchResponse(works=results.work_keys.tolist(), scores=results.scores.tolist())

    def get_profile_summary(self, request: GetProfileSummaryRequest) -> ProfileSummary:
        user = self._person_ids.get_index(request.user_key)
        text_model = self._content_store.text_model
        summary = build_profile_summary(
            self._catalogue,
            self._content_store,
            user,
            self._topic_preferences.get_user_preferences(user),
        )
        if request.topic in text_model.taxonomy.labels:
            summary.topic.CopyFrom(build_topic_definition(text_model, request.topic))
        return summary

    def warm_up(self) -> None:
        if request := build_warm_up_request(self._catalogue):
            self.get_candidate_users(
                signals_pb2.GetCandidateUsersRequest(works=request.works, limit=1)
            )
            self.compute_features(request)

    def get_candidate_users(
        self, request: signals_pb2.GetCandidateUsersRequest
    ) -> signals_pb2.GetCandidateUsersResponse:
        candidates = self._subscriber_index.get_candidate_users(
            self._paper_ids.decode_keys(request.works), request.limit
        )
        return signals_pb2.GetCandidateUsersResponse(
            subscribers=map(self._person_ids.encode_keys, candidates)
        )

    def get_candidate_papers(
        self, request: signals_pb2.GetCandidatePapersRequest
    ) -> signals_pb2.GetCandidatePapersResponse:
        users = self._person_ids.decode_keys(request.user_keys)
        candidates = retrieve_papers_by_content(
            self._catalogue, self._content_store, users, request.limit
        )
        return signals_pb2.GetCandidatePapersResponse(
            works=map(self._paper_ids.encode_keys, candidates)
        )

    def compute_features(
        self, request: signals_pb2.ComputeFeaturesRequest
    ) -> signals_pb2.ComputeFeaturesResponse:
        users = self._person_ids.decode_keys(request.user_keys)
        papers = self._paper_ids.decode_keys(request.works)
        raw_features = compute_content_features(self._catalogue, self._content_store, users, papers)
        response = serialize_features(
            quantize_features(raw_features, self._scales, (len(users), len(papers)))
        )
        if self._topic_preferences.has_preferences(users):
            concepts = self._content_store.get_concepts(papers)
            response.adjustments = self._topic_preferences.compute_score_adjustments(
                users, concepts
            ).tobytes()
        return response

    def get_evidence(
        self, request: signals_pb2.GetEvidenceRequest
    ) -> signals_pb2.GetEvidenceResponse:
        evidence = collect_content_evidence(
            self._catalogue, self._content_store, *decode_user_papers(request, self._catalogue)
        )
        return signals_pb2.GetEvidenceResponse(evidence=evidence)
