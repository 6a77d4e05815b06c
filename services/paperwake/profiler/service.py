"""Starts the profiler service."""

from paperwake.profiler.read_model import ProfileReadModel
from paperwake.proto.v1.profiler_pb2_grpc import add_ProfilerServicer_to_server
from paperwake.shared.messaging.replica import Replica
from paperwake.shared.recommender.text.concepts import ConceptTreeOptions
from paperwake.shared.runtime.grpc_transport import serve_rpc
from paperwake.shared.runtime.service_context import ServiceContext


async def start(context: ServiceContext) -> None:
    settings = context.settings
    options = ConceptTreeOptions(
        settings.concept_alpha, settings.concept_beta, settings.concept_recency
    )
    replica = Replica(context, lambda model: ProfileReadModel(model, options))
    servicer = replica.create_servicer(
        GetCandidateUsers=ProfileReadModel.get_candidate_users,
        GetCandidatePapers=ProfileReadModel.get_candidate_papers,
        ComputeFeatures=ProfileReadModel.compute_features,
        ScoreBaseline=ProfileReadModel.score_baseline,
        GetEvidence=ProfileReadModel.get_evidence,
        Search=ProfileReadModel.search_papers,
        GetProfileSummary=ProfileReadModel.get_profile_summary,
        AssignInterests=ProfileReadModel.assign_interests,
    )
    context.spawn_task(replica.maintain_read_models())
    context.spawn_task(
        serve_rpc(context, add_ProfilerServicer_to_server, servicer, replica.loaded.wait)
    )
