"""Derives a work's status and merged record from its cluster of source records."""

import re
from collections.abc import Callable, Sequence

from paperwake.proto.v1.catalogue_pb2 import Record
from paperwake.proto.v1.registry_pb2 import SourceRecord, WorkCluster
from paperwake.shared.hashed_keys import DEFAULT_SOURCE, qualify_id
from paperwake.shared.records.ancillary import is_ancillary
from paperwake.shared.records.identifiers import parse_public_id

# bioRxiv and medRxiv, Research Square, SSRN, ChemRxiv, Preprints.org, OSF, TechRxiv and Zenodo.
PREPRINT_ID_PATTERN = re.compile(
    r"arxiv:|10\.(?:1101/\d|64898/|21203/|2139/|26434/|20944/|312\d\d/|36227/|5281/)"
)
_MERGED_SCALAR_FIELDS = "title", "abstract", "published", "venue", "doi", "url", "type", "language"


def get_active_records(cluster: WorkCluster) -> list[Record]:
    return [
        source_record.record
        for source_record in cluster.source_records
        if not source_record.record.deleted
    ]


def is_work_active(cluster: WorkCluster, source: str = "") -> bool:
    """Return whether the work is neither deleted nor retracted for the users of `source`.

    A retraction applies to the users of its own source. It applies to all users if it comes from a
    registry or a trusted source, or if every source with a record of the work reports it.
    """
    retracting_sources = get_retracting_sources(cluster)
    return (
        source not in retracting_sources
        and any(record.source not in retracting_sources for record in get_active_records(cluster))
        and not any(map(_retracts_for_all, cluster.source_records))
    )


def is_ancillary_work(cluster: WorkCluster, source: str = "") -> bool:
    """Return whether the work is ancillary in `source`, or in every source that has its title."""
    ancillary_sources = _get_ancillary_sources(cluster)
    if not ancillary_sources:
        return False
    sources_with_title = {record.source for record in get_active_records(cluster) if record.title}
    return source in ancillary_sources or sources_with_title <= ancillary_sources


def is_recommendable(cluster: WorkCluster, source: str) -> bool:
    """Return whether the work may appear in the feed or email of a user of `source`."""
    return is_work_active(cluster, source) and not is_ancillary_work(cluster, source)


def get_retracting_sources(cluster: WorkCluster) -> set[str]:
    return {record.source for record in get_active_records(cluster) if record.retracted}


def get_withholding_sources(cluster: WorkCluster) -> set[str]:
    """Return the sources whose own records exclude the work from their users' recommendations."""
    return get_retracting_sources(cluster) | _get_ancillary_sources(cluster)


def _retracts_for_all(source_record: SourceRecord) -> bool:
    return source_record.retracted_by_registry or source_record.retracted_by_trusted_source


def _get_ancillary_sources(cluster: WorkCluster) -> set[str]:
    """Return the sources in which the work is ancillary.

    A notice that carries its paper's DOI joins that paper's cluster, but does not make it
    ancillary.
    """
    records = get_active_records(cluster)
    paper_titles = [
        (record.source, record.title.casefold().rstrip("."))
        for record in records
        if record.title and not is_ancillary(record)
    ]
    return {
        notice.source
        for notice in filter(is_ancillary, records)
        if all(
            notice.title.casefold().rstrip(".") in ("", title)
            for source, title in paper_titles
            if source == notice.source
        )
    }


def get_cluster_author_keys(cluster: WorkCluster) -> list[int]:
    return list(
        dict.fromkeys(
            author.person for record in get_active_records(cluster) for author in record.authors
        )
    )


def get_public_ids(record: Record) -> list[str]:
    public_ids = parse_public_id(record.id), parse_public_id(record.doi), *record.identifiers
    return list(dict.fromkeys(filter(None, public_ids)))


def is_preprint(record: Record) -> bool:
    return record.type == "preprint" or any(
        PREPRINT_ID_PATTERN.match(parse_public_id(identifier))
        for identifier in (record.id, record.doi)
    )


def get_display_record(records: Sequence[Record], source: str = "") -> Record:
    """Return the merged record for display, preferring `source`, then the first record's source."""
    return _merge_in_order(
        records,
        lambda record: (
            record.source != source,
            record.retracted,
            is_ancillary(record),
            record.source != records[0].source,
            is_preprint(record),
        ),
    )


def merge_records(records: Sequence[Record]) -> Record:
    """Return the merged record for ranking, which does not depend on the order of `records`."""
    return _merge_in_order(
        records,
        lambda record: (
            record.retracted,
            is_ancillary(record),
            is_preprint(record),
            -len(record.abstract),
            record.source,
            record.id,
        ),
    )


def _merge_in_order(
    records: Sequence[Record], sort_key: Callable[[Record], tuple[int | str, ...]]
) -> Record:
    """Take each field from the first record, in `sort_key` order, that has a value for it.

    Keywords, concepts and entities are combined from all records.
    """
    if len(records) == 1:
        return records[0]
    primary, *other_records = sorted(records, key=sort_key)
    merged = Record()
    merged.CopyFrom(primary)
    for other in other_records:
        for field_name in _MERGED_SCALAR_FIELDS:
            setattr(merged, field_name, getattr(merged, field_name) or getattr(other, field_name))
        if not merged.authors:
            merged.authors.extend(other.authors)
        merged.MergeFrom(
            Record(keywords=other.keywords, concepts=other.concepts, entities=other.entities)
        )
    merged.keywords[:] = dict.fromkeys(merged.keywords)
    return merged


def get_log_paper_id(cluster: WorkCluster | None) -> str:
    """Return the work's id for logs: that of its first record, in the form that the CLI accepts."""
    if not cluster or not cluster.source_records:
        return ""
    return get_paper_id_for_source(cluster.source_records[0].record, DEFAULT_SOURCE)


def get_paper_id_for_source(record: Record, source: str) -> str:
    """Return the id by which `source` refers to `record`: local, public or source-qualified."""
    if record.source == source:
        return record.id
    return next(iter(get_public_ids(record)), qualify_id(record.source, record.id, source))
