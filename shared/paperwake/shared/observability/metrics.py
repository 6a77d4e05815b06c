"""Per-process metrics, which the heartbeat carries, and their Prometheus text format."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, zip_longest
from types import SimpleNamespace
from typing import Any

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Metric, generate_latest

from paperwake.proto.v1.state_pb2 import Heartbeat, Histogram
from paperwake.shared.email.cadence import CADENCE_NAMES
from paperwake.shared.runtime.admin_server import AdminResponse, AdminRoutes
from paperwake.shared.sharding import add_shard_suffix

SECONDS_PER_HOUR = 3600
SECONDS_PER_DAY = 86_400
# The upper bounds of the buckets, in seconds. An overflow bucket counts larger values.
LATENCY_BUCKET_BOUNDS = (
    0.1,
    0.25,
    0.5,
    1,
    2.5,
    5,
    10,
    30,
    60,
    300,
    900,
    *(hours * SECONDS_PER_HOUR for hours in (1, 2, 6, 24, 48, 192)),
)
RECORD_OUTCOMES = "added", "joined", "revised", "deleted", "unchanged", "refused"
MAIL_OUTCOMES = "sent", "deferred", "dropped"
_HISTOGRAM_BUCKET_COUNT = len(LATENCY_BUCKET_BOUNDS) + 1

MetricLabels = Mapping[str, str]
MetricCollector = Callable[[], Awaitable[list[Metric]]]


def observe_latency(histogram: Histogram, seconds: float) -> None:
    histogram.bucket_counts.extend([0] * (_HISTOGRAM_BUCKET_COUNT - len(histogram.bucket_counts)))
    histogram.bucket_counts[bisect_left(LATENCY_BUCKET_BOUNDS, seconds)] += 1
    histogram.sum_seconds += max(seconds, 0)  # two hosts' clocks may differ


def get_cumulative_counts(histograms: Iterable[Histogram]) -> list[int]:
    """Sum `histograms`, and return the count at or below each bound, followed by the total."""
    buckets = zip_longest(
        [0] * _HISTOGRAM_BUCKET_COUNT,
        *(histogram.bucket_counts for histogram in histograms),
        fillvalue=0,
    )
    return list(accumulate(map(sum, buckets)))


def get_quantile_bound(quantile: float, cumulative_counts: list[int]) -> float | None:
    """Return the smallest bucket bound, in seconds, that covers `quantile` of the observations.

    Returns None if there are no observations, or the quantile is in the overflow bucket.
    """
    bucket_index = bisect_left(cumulative_counts, quantile * cumulative_counts[-1])
    if cumulative_counts[-1] and bucket_index < len(LATENCY_BUCKET_BOUNDS):
        return LATENCY_BUCKET_BOUNDS[bucket_index]
    return None


def build_metric(
    name: str, description: str, values: float | Iterable[tuple[MetricLabels, float]]
) -> Metric:
    """Build `paperwake_<name>`: a counter if `name` ends in `_total`, and otherwise a gauge."""
    metric_type = "counter" if name.endswith("_total") else "gauge"
    name = f"paperwake_{name}"
    family = Metric(name.removesuffix("_total"), description, metric_type)
    samples = values if isinstance(values, Iterable) else [({}, values)]
    for labels, value in samples:
        family.add_sample(name, dict(labels), value)
    return family


def build_process_metrics(heartbeats: Iterable[Heartbeat]) -> list[Metric]:
    """Build the metrics of each heartbeat, labelled by service and replica number.

    Instance ids are not used as labels, because they contain a host name and change on each start.
    """
    replicas = []
    replica_counts = Counter[str]()
    for heartbeat in heartbeats:
        service = add_shard_suffix(heartbeat.service, heartbeat.shard)
        replicas.append(({"service": service, "replica": str(replica_counts[service])}, heartbeat))
        replica_counts[service] += 1

    def select_replicas(*services: str) -> Iterator[tuple[dict[str, str], Heartbeat]]:
        return (
            (labels, heartbeat) for labels, heartbeat in replicas if heartbeat.service in services
        )

    return [
        build_metric(
            "process_resident_bytes",
            "Memory in use.",
            ((labels, heartbeat.resident_bytes) for labels, heartbeat in replicas),
        ),
        build_metric(
            "process_cpu_seconds_total",
            "Processor time.",
            ((labels, heartbeat.cpu_seconds) for labels, heartbeat in replicas),
        ),
        build_metric(
            "entries_handled_total",
            "Stream entries that a worker has handled.",
            (
                (labels, heartbeat.handled_count)
                for labels, heartbeat in select_replicas("classifier", "ranker", "notifier")
            ),
        ),
        build_metric(
            "records_total",
            "Records that were pushed or imported.",
            (
                (labels | {"outcome": outcome}, heartbeat.record_counts.get(outcome, 0))
                for labels, heartbeat in select_replicas("gateway")
                for outcome in RECORD_OUTCOMES
            ),
        ),
        build_metric(
            "mails_total",
            "Tries to send an alert mail.",
            (
                (labels | {"outcome": outcome}, heartbeat.email_counts.get(outcome, 0))
                for labels, heartbeat in select_replicas("notifier")
                for outcome in MAIL_OUTCOMES
            ),
        ),
        _build_histogram_metric(
            "feed_latency_seconds",
            "From a new paper's arrival until a shard has ranked it.",
            ((labels, heartbeat.feed_latency) for labels, heartbeat in select_replicas("ranker")),
        ),
        _build_histogram_metric(
            "mail_latency_seconds",
            "From a new paper's arrival until the mail server took a mail with it.",
            (
                (
                    labels | {"cadence": cadence},
                    heartbeat.email_latencies.get(cadence) or Histogram(),
                )
                for labels, heartbeat in select_replicas("notifier")
                for cadence in CADENCE_NAMES.values()
            ),
        ),
    ]


def render_metrics(metrics: Sequence[Metric]) -> AdminResponse:
    collector: Any = SimpleNamespace(
        collect=lambda: [metric for metric in metrics if metric.samples]
    )
    return AdminResponse(200, generate_latest(collector), CONTENT_TYPE_PLAIN_0_0_4)


def create_metrics_routes(
    heartbeat: Heartbeat, collectors: Sequence[MetricCollector]
) -> AdminRoutes:
    async def serve_metrics() -> AdminResponse:
        collected_metrics = [metric for collect in collectors for metric in await collect()]
        return render_metrics([*build_process_metrics([heartbeat]), *collected_metrics])

    return {"/metrics": serve_metrics}


def _build_histogram_metric(
    name: str, description: str, series: Iterable[tuple[MetricLabels, Histogram]]
) -> Metric:
    family = Metric(f"paperwake_{name}", description, "histogram")
    bound_labels = [*(str(float(bound)) for bound in LATENCY_BUCKET_BOUNDS), "+Inf"]
    for labels, histogram in series:
        cumulative_counts = get_cumulative_counts([histogram])
        for bound, count in zip(bound_labels, cumulative_counts, strict=True):
            family.add_sample(f"{family.name}_bucket", {**labels, "le": bound}, count)
        family.add_sample(f"{family.name}_count", dict(labels), cumulative_counts[-1])
        family.add_sample(f"{family.name}_sum", dict(labels), histogram.sum_seconds)
    return family
