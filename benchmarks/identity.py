"""Measures entity resolution of works and authors with a catalogue's identifiers removed.

Usage: identity.py PAPERS.jsonl[.gz]

Authors: the removed ids are the ground truth, over pairs of mentions. Works: a catalogue has each
paper once, so a third of them get a synthetic duplicate, perturbed as another source might perturb
it. Any merge of two different papers is a false positive.
"""

import random
import sys
import time
from collections import Counter
from collections.abc import Hashable, Iterable
from pathlib import Path

from paperwake.cli.corpus_loader import load_records
from paperwake.gateway.entity_resolution.identity_map import resolve_key
from paperwake.gateway.entity_resolution.transaction import CatalogueTransaction
from paperwake.proto.v1.catalogue_pb2 import Record
from paperwake.shared.hashed_keys import compute_work_key
from paperwake.shared.records.name_parsing import split_name

INITIALS_FRACTION_BY_SCENARIO = {
    "full names": 0.0,
    "half of the papers with initials": 0.5,
    "initials only": 1.0,
}
# Probabilities of each change that `make_perturbed_duplicate` applies.
INITIALS_PROBABILITY = 0.5
DROP_TITLE_WORD_PROBABILITY = 0.15
PREPRINT_PROBABILITY = 0.3
KEEP_ABSTRACT_WORD_PROBABILITY = 0.85
DROP_ABSTRACT_PROBABILITY = 0.3
TRUNCATE_AUTHORS_PROBABILITY = 0.1
DUPLICATE_FRACTION = 1 / 3


def format_pairwise_metrics(labels: Iterable[tuple[Hashable, Hashable]]) -> str:
    """Format pairwise precision and recall from each item's (true, predicted) cluster label."""
    joint_counts = Counter(labels)
    true_counts: Counter[Hashable] = Counter()
    predicted_counts: Counter[Hashable] = Counter()
    for (true_label, predicted_label), count in joint_counts.items():
        true_counts[true_label] += count
        predicted_counts[predicted_label] += count
    correct_pairs, true_pairs, predicted_pairs = (
        sum(count * (count - 1) // 2 for count in counts.values())
        for counts in (joint_counts, true_counts, predicted_counts)
    )
    precision = correct_pairs / max(predicted_pairs, 1)
    recall = correct_pairs / max(true_pairs, 1)
    false_pairs = predicted_pairs - correct_pairs
    return f"precision {precision:.4f}  recall {recall:.4f}  ({false_pairs:,} wrong pairs)"


def strip_identifiers(record: Record, record_id: str, use_initials: bool) -> Record:
    copy = Record()
    copy.CopyFrom(record)
    copy.id = record_id
    copy.doi = ""
    copy.url = ""
    del copy.identifiers[:], copy.references[:]
    for author in copy.authors:
        given, family = split_name(author.name)
        author.id = author.orcid = ""
        if use_initials:
            author.name = f"{family}, {' '.join(f'{word[0]}.' for word in given.split())}"
    return copy


def make_perturbed_duplicate(record: Record, record_id: str, rng: random.Random) -> Record:
    copy = strip_identifiers(record, record_id, use_initials=rng.random() < INITIALS_PROBABILITY)
    copy.source = "other"
    words = copy.title.split()
    if rng.random() < DROP_TITLE_WORD_PROBABILITY and len(words) > 6:
        del words[rng.randrange(len(words))]
    copy.title = rng.choice([str.upper, str.capitalize, "{}.".format])(" ".join(words))
    if rng.random() < PREPRINT_PROBABILITY:
        copy.type = "preprint"
        copy.venue = ""
        copy.published = str(int(copy.published[:4]) - rng.randrange(3))
        copy.abstract = " ".join(
            word for word in copy.abstract.split() if rng.random() < KEEP_ABSTRACT_WORD_PROBABILITY
        )
    if rng.random() < DROP_ABSTRACT_PROBABILITY:
        copy.abstract = ""
    if rng.random() < TRUNCATE_AUTHORS_PROBABILITY:
        del copy.authors[3:]
    return copy


def run_entity_resolution(records: list[Record]) -> CatalogueTransaction:
    transaction = CatalogueTransaction(time.time())
    transaction.ingest_records(records, backfill=True)
    return transaction


def main() -> None:
    papers = load_records(Path(sys.argv[1]))
    rng = random.Random(0)
    for scenario, initials_fraction in INITIALS_FRACTION_BY_SCENARIO.items():
        records = [
            strip_identifiers(paper, str(index), rng.random() < initials_fraction)
            for index, paper in enumerate(papers)
        ]
        work_resolver = run_entity_resolution(records).work_resolver
        mentions = (
            (true_author.id, resolved_author.person)
            for paper, source_record in zip(
                papers, map(work_resolver.find_source_record, records), strict=True
            )
            if source_record
            for true_author, resolved_author in zip(
                paper.authors, source_record.record.authors, strict=True
            )
        )
        print(f"{'authors, ' + scenario:<43}{format_pairwise_metrics(mentions)}")
    records = [
        strip_identifiers(paper, str(index), use_initials=False)
        for index, paper in enumerate(papers)
    ]
    records += [
        make_perturbed_duplicate(paper, str(index), rng)
        for index, paper in enumerate(papers)
        if rng.random() < DUPLICATE_FRACTION
    ]
    rng.shuffle(records)
    work_clusters = run_entity_resolution(records).work_resolver.clusters
    work_labels = (
        (record.id, resolve_key(work_clusters, compute_work_key(record.source, record.id)))
        for record in records
    )
    print(f"{'works':<43}{format_pairwise_metrics(work_labels)}")


if __name__ == "__main__":
    main()
