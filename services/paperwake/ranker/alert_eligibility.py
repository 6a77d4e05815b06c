"""Determines which subscribers may be alerted to a work, independently of its score."""

from collections.abc import Set
from dataclasses import dataclass

from paperwake.proto.v1.catalogue_pb2 import Subscriber
from paperwake.proto.v1.events_pb2 import TraceContext
from paperwake.proto.v1.registry_pb2 import WorkCluster
from paperwake.shared.recommender.catalogue.clock import DAYS_PER_YEAR
from paperwake.shared.records.dates import get_source_days
from paperwake.shared.records.work_clusters import get_withholding_sources


@dataclass(frozen=True)
class AlertEligibility:
    window_start: float  # Unix time
    excluded_sources: Set[str]
    trace_context: TraceContext | None = None

    def includes(self, subscriber: Subscriber) -> bool:
        """Return whether `subscriber` predates the alert window and has no excluded source."""
        return (
            subscriber.since <= self.window_start and subscriber.source not in self.excluded_sources
        )


def build_eligibility(
    work_cluster: WorkCluster,
    window_start: float,
    watermark: int,
    trace_context: TraceContext | None = None,
) -> AlertEligibility:
    excluded_sources = get_withholding_sources(work_cluster) | find_outdating_sources(
        work_cluster, watermark
    )
    return AlertEligibility(window_start, excluded_sources, trace_context)


def find_outdating_sources(work_cluster: WorkCluster, watermark: int) -> set[str]:
    """Return the sources that date the work a year or more before the day ordinal `watermark`."""
    return {
        source
        for source, day in get_source_days(work_cluster).items()
        if day <= watermark - DAYS_PER_YEAR
    }
