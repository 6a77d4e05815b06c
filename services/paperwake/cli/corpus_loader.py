"""Load a catalogue file as a `Corpus`, running the services' ingestion code in process."""

import time
from collections.abc import Sequence
from datetime import date
from pathlib import Path

from paperwake.cli.input.records import read_record_file
from paperwake.cli.output.progress import create_progress_bars, print_diagnostic
from paperwake.gateway.entity_resolution.transaction import CatalogueTransaction
from paperwake.proto.v1.catalogue_pb2 import Record, Work
from paperwake.shared.errors import UserError
from paperwake.shared.hashed_keys import DEFAULT_SOURCE
from paperwake.shared.recommender.sparse.arrays import iter_chunks
from paperwake.shared.recommender.text.feature_extraction import (
    extract_work_features,
    get_record_text,
)
from paperwake.shared.records.formats.parse_results import RecordError
from paperwake.shared.records.work_clusters import get_active_records, is_work_active, merge_records
from paperwake.shared.settings import load_settings
from paperwake.trainer.datasets.corpus import Corpus

EMBEDDING_BATCH_SIZE = 64


def load_records(path: Path) -> list[Record]:
    """Return all records in `path`. Raises `UserError` at the first invalid record."""
    records = []
    for line_number, record in read_record_file(path, DEFAULT_SOURCE):
        if isinstance(record, RecordError):
            raise UserError(
                ": ".join(filter(None, [f"{path}:{line_number}", record.field, record.message]))
            )
        records.append(record)
    return records


def build_corpus(records: Sequence[Record]) -> Corpus:
    """Deduplicate `records` into works and extract their features, without embeddings."""
    transaction = CatalogueTransaction(time.time())
    transaction.ingest_records(records, backfill=True)
    active_clusters = {
        key: cluster
        for key, cluster in transaction.work_resolver.clusters.dirty_values.items()
        if is_work_active(cluster)
    }
    return Corpus(
        [extract_work_features(key, 1, cluster) for key, cluster in active_clusters.items()],
        {
            key: merge_records(get_active_records(cluster))
            for key, cluster in active_clusters.items()
        },
    )


def read_corpus(path: Path, before: int, horizon_years: int = 0) -> Corpus:
    """Return the papers in `path` that are dated before the year `before + horizon_years`.

    Papers from the year `before` on get no embedding, since only their references are used.
    """
    full_corpus = build_corpus(load_records(path))
    year_by_key = {
        work.key: date.fromordinal(work.date_ordinal).year
        for work in full_corpus.works
        if work.has_date
    }
    if undated_count := len(full_corpus.works) - len(year_by_key):
        print_diagnostic(str(path), "", f"{undated_count:,} undated papers are left out")
    selected_works = [
        work
        for work in full_corpus.works
        if work.has_date and year_by_key[work.key] < before + horizon_years
    ]
    corpus = Corpus(selected_works, full_corpus.records)
    if load_settings().encoder != "none":
        _embed_works(
            [work for work in selected_works if year_by_key[work.key] < before], corpus, path.name
        )
    return corpus


def _embed_works(works: list[Work], corpus: Corpus, file_name: str) -> None:
    from paperwake.classifier.encoder import TextEncoder

    encoder = TextEncoder()
    with create_progress_bars() as progress:
        for batch in progress.track(
            list(iter_chunks(works, EMBEDDING_BATCH_SIZE)), description=f"Embedding {file_name}"
        ):
            embeddings = encoder.embed_texts(
                [get_record_text(corpus.records[work.key]) for work in batch]
            )
            for work, embedding in zip(batch, embeddings, strict=True):
                work.embedding = embedding
