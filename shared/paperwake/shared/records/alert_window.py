"""The alert window: a work can trigger alerts for 30 days after its first live push."""

from paperwake.proto.v1.registry_pb2 import WorkCluster

WINDOW_DAYS = 30
WINDOW_SECONDS = WINDOW_DAYS * 86_400


def predates_alert_windows(cluster: WorkCluster) -> bool:
    """Return whether a record was stored in data format 2, which closes the window permanently."""
    return not all(source_record.HasField("first_push") for source_record in cluster.source_records)


def get_window_start(cluster: WorkCluster) -> float:
    """Return the Unix time of the first live push by any source, or 0 if there is no window.

    Deleted records are included.
    """
    if predates_alert_windows(cluster):
        return 0
    first_pushes = (source_record.first_push for source_record in cluster.source_records)
    return min(filter(None, first_pushes), default=0)


def is_window_open(cluster: WorkCluster, now: float) -> bool:
    start = get_window_start(cluster)
    return start > 0 and now < start + WINDOW_SECONDS
