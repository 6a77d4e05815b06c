"""The classifier's gRPC method: classifies a text without storing it."""

from paperwake.classifier.work_store import WorkStore
from paperwake.proto.v1.catalogue_pb2 import Record
from paperwake.proto.v1.classifier_pb2 import Classification, Text
from paperwake.proto.v1.classifier_pb2_grpc import ClassifierServicer
from paperwake.proto.v1.registry_pb2 import SourceRecord, WorkCluster
from paperwake.shared.recommender.text.feature_extraction import (
    build_classification,
    get_record_text,
)
from paperwake.shared.redis.versioned_table import VersionedRow
from paperwake.shared.runtime.grpc_transport import RpcContext, retry_or_abort

PLACEHOLDER_WORK_KEY = 0


class ClassificationServicer(ClassifierServicer):
    def __init__(self, work_store: WorkStore) -> None:
        self._work_store = work_store

    async def Classify(self, request: Text, rpc_context: RpcContext) -> Classification:
        record = Record(title=request.title, abstract=request.abstract)
        work_cluster = WorkCluster(source_records=[SourceRecord(record=record)])
        cluster_rows = {PLACEHOLDER_WORK_KEY: VersionedRow(PLACEHOLDER_WORK_KEY, 0, work_cluster)}
        works = await retry_or_abort(
            rpc_context, lambda: self._work_store.compute_works(cluster_rows)
        )
        work = works[PLACEHOLDER_WORK_KEY]
        text_model = self._work_store.get_text_model(work.concepts.model_version)
        return build_classification(work, get_record_text(record), text_model)
