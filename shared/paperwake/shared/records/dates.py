"""Publication dates of source records and works. A `day` is a Gregorian date ordinal."""

import re
from collections import defaultdict
from datetime import UTC, date, datetime
from typing import NamedTuple

from paperwake.proto.v1.catalogue_pb2 import Record
from paperwake.proto.v1.registry_pb2 import SourceRecord, WorkCluster
from paperwake.shared.records.schema import get_last_day_ordinal
from paperwake.shared.records.work_clusters import get_public_ids

MAX_FORTHCOMING_DAYS = 548  # a date further ahead than 18 months is an error or a placeholder
_ARXIV_MONTH = re.compile(r"arxiv:(?:[a-z-]+/)?(\d\d)(0[1-9]|1[0-2])")


class PublicationDay(NamedTuple):
    day: int  # 0 if unknown
    dated: bool  # False if `day` is unknown or an estimate


UNKNOWN_DAY = PublicationDay(0, dated=False)


def get_utc_day(timestamp: float) -> int:
    return datetime.fromtimestamp(timestamp, UTC).toordinal()


def resolve_stated_day(published: str, today: int) -> PublicationDay:
    """Resolve the ISO date `published`.

    A year or month resolves to its last day, and a future date to `today`. A date more than
    `MAX_FORTHCOMING_DAYS` ahead is unknown.
    """
    first_day = date.fromisoformat(f"{published}-01-01"[:10]).toordinal()
    if first_day > today + MAX_FORTHCOMING_DAYS:
        return UNKNOWN_DAY
    return PublicationDay(min(get_last_day_ordinal(published), today), dated=True)


def resolve_record_day(
    record: Record, previous: SourceRecord, today: int, backfill: bool
) -> PublicationDay:
    """Return the publication day of `record`, which replaces the revision `previous`.

    An undated record gets `today` only if `backfill` is False and nothing shows that it is older.
    """
    if previous.has_date and record.published == previous.record.published:
        return PublicationDay(previous.date_ordinal, dated=True)
    if record.published:
        return resolve_stated_day(record.published, today)
    upper_bounds = [0 if backfill else today, *_get_arxiv_days(record)]
    if previous.date_ordinal:
        upper_bounds[0] = previous.date_ordinal
    elif previous.record.title and not previous.record.published:
        return UNKNOWN_DAY
    return PublicationDay(min(upper_bounds), dated=False)


def has_implausible_date(source_record: SourceRecord) -> bool:
    return bool(source_record.record.published) and not source_record.has_date


def get_source_days(cluster: WorkCluster) -> dict[str, int]:
    """Return each source's earliest stated day, such as its preprint's. Omits undated sources."""
    days_by_source = defaultdict(list)
    for source_record in cluster.source_records:
        if source_record.has_date and not source_record.record.deleted:
            days_by_source[source_record.record.source].append(source_record.date_ordinal)
    return {source: min(days) for source, days in days_by_source.items()}


def get_work_day(cluster: WorkCluster) -> PublicationDay:
    """Return the latest of the sources' days, so that one source cannot age a work for another."""
    if source_days := get_source_days(cluster):
        return PublicationDay(max(source_days.values()), dated=True)
    source_records = [
        source_record
        for source_record in cluster.source_records
        if not source_record.record.deleted and not has_implausible_date(source_record)
    ]
    titled_records = [
        source_record for source_record in source_records if source_record.record.title
    ]
    day = min(
        (source_record.date_ordinal for source_record in titled_records or source_records),
        default=0,
    )
    return PublicationDay(day, dated=False)


def _get_arxiv_days(record: Record) -> list[int]:
    """Return the last day of the submission month (1991 or later) that each arXiv id encodes."""
    matches = filter(None, map(_ARXIV_MONTH.match, get_public_ids(record)))
    return [
        get_last_day_ordinal(f"{'19' if match[1] >= '91' else '20'}{match[1]}-{match[2]}")
        for match in matches
    ]
