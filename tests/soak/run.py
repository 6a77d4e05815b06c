"""The soak test: inject faults while papers arrive, then verify every record and every mail.

make soak ARGS="--faults 200 --seed 1"
"""

import argparse
import random
import re
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from contextlib import contextmanager
from pathlib import Path

from paperwake.cli.api_client.polling import submit_and_wait_for_training_job
from paperwake.proto.v1.catalogue_pb2 import Work
from paperwake.shared.redis import keys
from paperwake.shared.service_registry import SERVICE_NAMES
from tests.soak.faults import build_fault_injectors
from tests.soak.workload import generate_workload
from tests.support.catalogues import make_work_key
from tests.support.mail_server import get_plain_text_body
from tests.support.system import run_system, wait_until


@contextmanager
def run_preloaded_system(directory, workload, replicas):
    """Start a system with two model versions, so that a rollback publishes a known model."""
    options = [argument for name in SERVICE_NAMES for argument in ("--scale", f"{name}={replicas}")]
    with run_system(directory, options, mail_size=100) as system:
        system.push_papers(*workload.backfill_papers, backfill=True)
        system.wait_for_empty_backlog()
        submit_and_wait_for_training_job(system.client, "taxonomy", {"from_records": "keyword"})
        system.subscribe_authors(*workload.subscribers)
        yield system


def run_soak_test(directory, faults, seed, replicas):
    """Return a description of each problem found."""
    workload = generate_workload(faults, seed)
    rng = random.Random(seed)
    injectors = build_fault_injectors()
    fault_names = [
        name for _ in range(faults) for name in rng.sample(sorted(injectors), len(injectors))
    ][:faults]
    with run_preloaded_system(directory / "faulty", workload, replicas) as system:
        for number, (batch, name) in enumerate(zip(workload.batches, fault_names, strict=True), 1):
            system.client.post("digest")
            push_thread = threading.Thread(target=system.push_papers, args=batch)
            push_thread.start()
            time.sleep(rng.uniform(0, 0.3))  # so that the fault hits a random pipeline stage
            injectors[name](system, rng)
            push_thread.join()
            system.push_papers(*batch)  # as a client does that may have lost a reply
            print(f"{number}: {name}", file=sys.stderr)
            wait_until(lambda: system.get_status()["backlog"] < 40, 300)
            time.sleep(rng.uniform(0, 1))
        system.smtp_server.data_response = "250 OK"
        wait_until(lambda: system.get_status()["backlog"] == 0, 300)
        system.flush_digests()
        problems = [
            *_find_lost_papers(system, workload),
            *_find_mail_errors(system.smtp_server.accepted_emails, workload),
        ]
        problems += ["a service logged a traceback"] * ("Traceback" in system.read_log())
        model = system.get_status()["model_summary"]
        faulty_feeds = _get_feed_ids(system, workload)
    with run_preloaded_system(directory / "baseline", workload, 1) as system:
        if system.get_status()["model_summary"] != model:
            submit_and_wait_for_training_job(system.client, "rollbacks")
        system.push_papers(*(record for batch in workload.batches for record in batch))
        system.wait_for_empty_backlog()
        expected_feeds = _get_feed_ids(system, workload)
    recall = sum(
        len(faulty_feeds[subscriber] & expected_feeds[subscriber]) for subscriber in expected_feeds
    ) / sum(map(len, expected_feeds.values()))
    print(f"The final feeds contain {recall:.1%} of a fault-free run's top 10.", file=sys.stderr)
    return problems + ["the feeds differ from a fault-free run's"] * (recall < 0.99)


def _get_feed_ids(system, workload):
    return {
        author: {pick["id"] for pick in picks}
        for author, picks in system.get_feeds(workload.subscribers).items()
    }


def _find_lost_papers(system, workload):
    if (stored_count := system.get_status()["papers"]) != len(workload.active_papers_by_id):
        yield f"{stored_count} papers are stored, not {len(workload.active_papers_by_id)}"
    for paper_id in {record["id"] for batch in workload.batches for record in batch}:
        table_keys = (
            keys.get_work_cluster_table_key(make_work_key(paper_id)),
            keys.get_work_table_key(make_work_key(paper_id)),
        )
        cluster, work = (
            system.redis.hget(name, make_work_key(paper_id)) or bytes(8) for name in table_keys
        )
        if cluster[:8] != work[:8] or Work.FromString(work[8:]).deleted == (
            paper_id in workload.active_papers_by_id
        ):
            yield f"the last revision of {paper_id} was not classified"
        elif (
            workload.active_papers_by_id.get(paper_id, {}).get("abstract", "").encode()
            not in cluster
        ):
            yield f"the last revision of {paper_id} is not stored"


def _find_mail_errors(mails, workload):
    message_ids = defaultdict(set)
    for mail in mails:
        for paper in re.findall(
            r"^\d+\. Report \[(\w+)\]", get_plain_text_body(mail), re.MULTILINE
        ):
            message_ids[mail["To"].partition("@")[0], paper].add(mail["Message-ID"])
    resent_count = len(mails) - len(Counter(mail["Message-ID"] for mail in mails))
    print(
        f"{len(mails)} mails contained {len(message_ids)} alerts, of which "
        f"{len(workload.expected_alerts)} were required regardless of score. "
        f"{resent_count} were resent under the same Message-ID.",
        file=sys.stderr,
    )
    yield from (
        f"{recipient} got no alert for {paper}"
        for recipient, paper in workload.expected_alerts - message_ids.keys()
    )
    yield from (
        f"{recipient} got two alerts for {paper}"
        for (recipient, paper), distinct_ids in message_ids.items()
        if len(distinct_ids) > 1
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for option, default in ("--faults", 200), ("--seed", 1), ("--replicas", 2):
        parser.add_argument(option, type=int, default=default)
    directory = Path(tempfile.mkdtemp(prefix="paperwake-soak-"))
    problems = run_soak_test(directory, **vars(parser.parse_args()))
    print(*problems or ["Nothing was lost or repeated."], f"The logs are in {directory}.", sep="\n")
    sys.exit(bool(problems))
