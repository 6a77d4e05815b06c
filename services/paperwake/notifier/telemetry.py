"""Telemetry for sent email: counters, latency histograms, log events and spans."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from cachetools import LRUCache

from paperwake.proto.v1.catalogue_pb2 import Subscriber
from paperwake.proto.v1.registry_pb2 import WorkCluster
from paperwake.proto.v1.state_pb2 import DigestEmail, Heartbeat
from paperwake.shared.email.cadence import CADENCE_NAMES
from paperwake.shared.observability.metrics import observe_latency
from paperwake.shared.observability.tracing import log_stage, trace_stage
from paperwake.shared.records.work_clusters import get_log_paper_id
from paperwake.shared.repositories.works import WorkRepository
from paperwake.shared.runtime.service_context import ServiceContext

TRACED_WORKS_CACHE_SIZE = 20_000


@dataclass(frozen=True)
class DeliveryTelemetry:
    """Records the telemetry of one batch of emails."""

    heartbeat: Heartbeat
    clusters: Mapping[int, WorkCluster]
    # A paper may be sent to thousands of subscribers, so only its first email is traced.
    traced_works: LRUCache[int, bool]

    def format_paper_ids(self, email: DigestEmail) -> str:
        return " ".join(
            filter(None, (get_log_paper_id(self.clusters.get(work)) for work in email.works))
        )

    def count_outcome(self, outcome: str) -> None:
        self.heartbeat.email_counts[outcome] += 1

    @contextmanager
    def track_send(self, subscriber: Subscriber, works: Sequence[int]) -> Iterator[None]:
        clusters = {work: self.clusters[work] for work in works if work in self.clusters}
        untraced_contexts = {
            work: cluster.trace_context
            for work, cluster in clusters.items()
            if cluster.trace_context.paper_id and work not in self.traced_works
        }
        with trace_stage("mailed", "CLIENT", untraced_contexts.values()) as trace_contexts:
            yield
        log_stage("mailed", trace_contexts)
        self.traced_works.update(dict.fromkeys(untraced_contexts, True))
        self.count_outcome("sent")
        latencies = self.heartbeat.email_latencies[CADENCE_NAMES[subscriber.cadence]]
        for cluster in clusters.values():
            # After a later change, the alert may result from that, days after the first push.
            if cluster.alertable_since and cluster.changed <= cluster.alertable_since:
                observe_latency(latencies, time.time() - cluster.alertable_since)


class DeliveryTelemetryFactory:
    def __init__(self, context: ServiceContext) -> None:
        self._heartbeat = context.heartbeat
        self._cluster_table = WorkRepository(context.redis).table
        self._traced_works = LRUCache[int, bool](TRACED_WORKS_CACHE_SIZE)

    async def create_telemetry(self, emails: Iterable[DigestEmail]) -> DeliveryTelemetry:
        clusters = await self._cluster_table.get_many(
            work for email in emails for work in email.works
        )
        return DeliveryTelemetry(self._heartbeat, clusters, self._traced_works)
