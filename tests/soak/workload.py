"""A synthetic flow of papers, revisions and deletions, with the expected results."""

import random
from dataclasses import dataclass

from tests.support.catalogues import LAST_PUBLICATION_DATE, collect_author_ids, generate_papers

PAPERS_PER_STEP = 3


@dataclass
class Workload:
    backfill_papers: list
    subscribers: list
    batches: list  # each a batch of records
    active_papers_by_id: dict  # each live paper, by id
    expected_alerts: set  # (subscriber, paper): citations, which alert regardless of score


def generate_workload(steps, seed):
    # More backfilled than new papers, so that no automatic training starts during the run.
    backfill_papers = generate_papers(300 + 4 * steps, 96, 900, seed=seed)
    rng = random.Random(seed)
    subscribers = collect_author_ids(backfill_papers)[::2]
    batches = []
    pushed = []
    for step in range(steps):
        batch = []
        for number in range(PAPERS_PER_STEP):
            template = rng.choice(backfill_papers)
            paper_id = f"new{step}x{number}"
            words = " ".join(rng.sample(template["abstract"].split(), 20))
            authors = template["authors"] if number == 0 else [{"id": f"by-{paper_id}"}]
            batch.append(
                template
                | {
                    "id": paper_id,
                    "title": f"Report [{paper_id}]",
                    "abstract": words,
                    "authors": authors,
                }
                | {"references": [template["id"], rng.choice(backfill_papers)["id"]]}
                | {"published": str(LAST_PUBLICATION_DATE)}
            )
        pushed += batch
        revised = rng.choice(pushed)
        batch.append(revised | {"abstract": f"{revised['abstract']} revision{step}"})
        if step % 5 == 4:
            batch.append({"id": pushed.pop(rng.randrange(len(pushed)))["id"], "deleted": True})
        batches.append(batch)
    latest_records = {
        record["id"]: record for batch in (backfill_papers, *batches) for record in batch
    }
    latest_records = {
        paper_id: record for paper_id, record in latest_records.items() if not record.get("deleted")
    }
    expected_alerts = {
        (author, paper["id"])
        for paper in pushed
        for author in collect_author_ids(latest_records[cited] for cited in paper["references"])
        if author in subscribers and author not in collect_author_ids([paper])
    }
    return Workload(backfill_papers, subscribers, batches, latest_records, expected_alerts)
