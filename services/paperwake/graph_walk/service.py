"""Starts the graph-walk service."""

from paperwake.graph_walk.read_model import GraphReadModel
from paperwake.proto.v1.graph_walk_pb2_grpc import add_GraphWalkServicer_to_server
from paperwake.shared.messaging.replica import Replica
from paperwake.shared.runtime.grpc_transport import serve_rpc
from paperwake.shared.runtime.service_context import ServiceContext


async def start(context: ServiceContext) -> None:
    replica = Replica(context, GraphReadModel)
    servicer = replica.create_servicer(
        GetCandidateUsers=GraphReadModel.get_candidate_users,
        GetExplicitMatches=GraphReadModel.get_explicit_matches,
        GetCandidatePapers=GraphReadModel.get_candidate_papers,
        ComputeFeatures=GraphReadModel.compute_features,
        ScoreBaseline=GraphReadModel.score_baseline,
        GetEvidence=GraphReadModel.get_evidence,
        GetAffectedEntities=GraphReadModel.get_affected_entities,
        ListEligiblePapers=GraphReadModel.list_eligible_papers,
    )
    context.spawn_task(replica.maintain_read_models())
    context.spawn_task(
        serve_rpc(context, add_GraphWalkServicer_to_server, servicer, replica.loaded.wait)
    )
