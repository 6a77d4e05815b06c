"""Synthetic works, and random partitions of their fields between two sources."""

import random
from typing import NamedTuple

SOURCES = "first", "second"
TOPICS = {
    "openalex:A1": "kelp forest urchin otter grazing canopy",
    "openalex:A2": "query planner join index columnar optimizer",
    "openalex:A3": "saga skald rune kenning manuscript verse",
}
READERS = list(TOPICS)


class Push(NamedTuple):
    source: str
    record: dict
    backfill: bool


def build_work(name, user, *authors, **fields):
    return {
        "doi": f"10.1000/{name}",
        "title": f"{TOPICS[user]} {name}",
        "abstract": " ".join([TOPICS[user], *(f"{name}x{number}" for number in range(12))]),
        "published": "2024-05-01",
        "authors": [{"id": author, "name": f"Ann Author{author[10:]}"} for author in authors],
    } | fields


def list_classic_dois(index):
    return [f"10.1000/classic{index}-{number}" for number in range(6)]


OWN_WORKS = [
    build_work(
        f"own{index}",
        user,
        user,
        f"openalex:A2{index}",
        published="2022",
        identifiers=[f"pmid:{index + 1}"],
        references=list_classic_dois(index),
    )
    for index, user in enumerate(READERS)
]
NEW_WORKS = [
    build_work("citing", READERS[0], "openalex:A11", references=["10.1000/own0"]),
    # Unrelated to the cited users' topics, so only the citation can trigger their alerts.
    build_work("distant", READERS[0], "openalex:A12", references=["pmid:2", "10.1000/own2"]),
    build_work("topical", READERS[1], "openalex:A21", references=list_classic_dois(1)),
    build_work("old", READERS[2], "openalex:A14", references=["pmid:3"], published="2015"),
    build_work("written", READERS[2], READERS[2], references=["pmid:1"]),
    build_work("notice", READERS[1], "openalex:A15", references=["pmid:2"], title="Erratum: joins"),
]


def list_whole_pushes():
    """Return one complete record of each work, with the cited works first."""
    return [
        Push(SOURCES[0], work | {"id": work["doi"]}, backfill=work in OWN_WORKS)
        for work in OWN_WORKS + NEW_WORKS
    ]


def list_split_pushes(seed):
    """Return the same works, with fields split over sources and revisions, in random order."""
    rng = random.Random(seed)
    revision_lists = [
        revisions
        for work in OWN_WORKS + NEW_WORKS
        for revisions in _split_work(work, work in NEW_WORKS, rng)
    ]
    pushes = []
    while revision_lists := [revisions for revisions in revision_lists if revisions]:
        pushes.append(rng.choice(revision_lists).pop(0))
    return pushes


def _split_work(work, is_new, rng):
    """Yield each source's revisions. The union of the final revisions' fields is `work`."""
    sources_by_field = {name: rng.choice([SOURCES[:1], SOURCES[1:], SOURCES]) for name in work}
    live_source = rng.choice(SOURCES)
    for source in SOURCES:
        ids = {"id": work["doi"], "doi": work["doi"]}
        final_record = ids | {
            name: value for name, value in work.items() if source in sources_by_field[name]
        }
        draft_record = ids | {
            name: value for name, value in final_record.items() if rng.random() < 0.5
        }
        draft_record |= rng.choice(
            [{}, {"published": "2001"}, {"published": "2099"}, {"retracted": True}]
        )
        # The URL makes the final record differ from the draft: an unchanged live push is ignored.
        records = [draft_record | {"url": "https://example.org/draft"}, final_record][
            rng.randrange(2) :
        ]
        yield [
            Push(
                source,
                record,
                backfill=not is_new
                or (rng.random() < 0.5 and not (source == live_source and record is final_record)),
            )
            for record in records
        ]
