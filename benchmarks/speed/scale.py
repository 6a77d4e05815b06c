"""Measures how costs scale with a synthetic catalogue, and whether memory use stabilizes."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import redis

from benchmarks.speed.harness import BenchmarkResult, Harness, run_harness
from benchmarks.speed.serving import format_latency_quantiles, measure_feed_latencies
from benchmarks.speed.synthetic import (
    compute_topic_count,
    format_synthetic_author_id,
    generate_benchmark_papers,
)
from paperwake.cli.api_client.polling import wait_for_backlog
from paperwake.shared.errors import UserError
from paperwake.shared.recommender.text.text_model import EMBEDDING_SIZE, quantize_vectors
from paperwake.shared.redis import keys
from paperwake.shared.redis.client import connect_redis
from paperwake.shared.redis.versioned_table import VersionedRow
from paperwake.shared.repositories.works import open_work_table

PUSHED_PAPER_COUNT = 50
SCALE_LATENCY_SAMPLE_COUNT = 11
FEED_READ_COUNT = 20
MATERIALIZED_FEED_COUNT = 10_000
STEADY_STATE_PAPER_COUNT = 2000
STEADY_STATE_ROUND_COUNT = 30


def benchmark_scaling(paper_count: int, directory: Path) -> Iterator[BenchmarkResult]:
    label = f"{paper_count:,} papers, {paper_count // 10:,} subscribers"
    topic_count = compute_topic_count(paper_count)
    authors = [
        format_synthetic_author_id(*divmod(index, topic_count))
        for index in range(paper_count // 10)
    ]
    with run_harness(directory) as harness, harness.monitor_peak_memory() as pop_peak_usage:
        timing = harness.measure_command(
            "import",
            harness.write_input_file(generate_benchmark_papers(paper_count, 0, paper_count)),
        )
        yield BenchmarkResult(f"{label}: `import`", f"{timing}, at most {pop_peak_usage()}")
        materialized_authors = authors[:MATERIALIZED_FEED_COUNT]
        timing = harness.measure_call(lambda: harness.subscribe_authors(materialized_authors))
        yield BenchmarkResult(
            f"{label}: first feeds",
            f"{1000 * timing.cpu_seconds / len(materialized_authors):.0f} CPU ms each",
        )
        _subscribe_without_feeds(harness, authors[MATERIALIZED_FEED_COUNT:])
        single_papers = list(
            generate_benchmark_papers(
                paper_count, paper_count, paper_count + SCALE_LATENCY_SAMPLE_COUNT
            )
        )
        yield BenchmarkResult(
            f"{label}: one paper",
            format_latency_quantiles(measure_feed_latencies(harness, single_papers)[1:]),
        )
        first_index = paper_count + SCALE_LATENCY_SAMPLE_COUNT
        timing = harness.measure_command(
            "push",
            harness.write_input_file(
                generate_benchmark_papers(
                    paper_count, first_index, first_index + PUSHED_PAPER_COUNT
                )
            ),
        )
        yield BenchmarkResult(
            f"{label}: a push of {PUSHED_PAPER_COUNT}",
            f"{1000 * timing.cpu_seconds / PUSHED_PAPER_COUNT:.0f} CPU ms a paper",
        )
        timing = harness.measure_call(
            lambda: [
                harness.client.get(f"authors/{author}/feed") for author in authors[:FEED_READ_COUNT]
            ]
        )
        yield BenchmarkResult(
            f"{label}: a feed, after that", f"{1000 * timing.wall_seconds / FEED_READ_COUNT:.0f} ms"
        )
        timing = harness.measure_call(lambda: _restart_replicas(harness, authors[0]))
        yield BenchmarkResult(f"{label}: replicas restarted", f"{timing.wall_seconds:.1f} s")
        yield BenchmarkResult(
            f"{label}: `backup`",
            str(harness.measure_call(lambda: harness.run_cli("backup", directory / "backup"))),
        )
        asyncio.run(
            _store_embeddings(harness.data_directory.read_variables()["PAPERWAKE_REDIS_URL"])
        )
        timing = harness.measure_call(lambda: harness.run_cli("train"))
        yield BenchmarkResult(
            f"{label}: `train`, with embeddings", f"{timing}, at most {pop_peak_usage()}"
        )
        time.sleep(5)  # until the replicas release the previous model
        yield BenchmarkResult(f"{label}: memory, with embeddings", harness.format_memory_usage())


def _subscribe_without_feeds(harness: Harness, authors: list[str]) -> None:
    """Subscribe `authors`, leaving their feeds to be built on first read. Saves half an hour."""
    harness.subscribe_authors(authors, wait_for_feeds=False)
    wait_for_backlog(harness.client, last="ranking")
    redis.Redis.from_url(harness.data_directory.read_variables()["PAPERWAKE_REDIS_URL"]).delete(
        keys.REBUILD_QUEUE
    )
    harness.wait_for_empty_backlog()


async def _store_embeddings(redis_url: str) -> None:
    """Store synthetic embeddings, hashed from each paper's terms. The encoder would take hours."""
    table = open_work_table(connect_redis(redis_url))
    async for works in table.scan_values():
        for work in works:
            terms = np.frombuffer(work.terms, "<u4")
            vector = np.bincount(terms % (EMBEDDING_SIZE - 1), (terms >> 31) - 0.5, EMBEDDING_SIZE)
            work.embedding = quantize_vectors(vector.astype(float)).tobytes()
        await table.put_if_newer([VersionedRow(work.key, work.revision, work) for work in works])


def _restart_replicas(harness: Harness, author: str) -> None:
    for child in harness.up_process.children():
        if {"graph-walk", "profiler"} & set(child.cmdline()):
            child.kill()
    time.sleep(0.2)
    while True:  # a request can time out before the replicas are ready
        with suppress(UserError):
            harness.client.get(f"authors/{author}/feed", params={"since": "2024-12-31"})
            return


def benchmark_steady_state(directory: Path) -> Iterator[BenchmarkResult]:
    """Revise the same papers repeatedly, which should not increase memory use."""
    papers = list(generate_benchmark_papers(STEADY_STATE_PAPER_COUNT, 0, STEADY_STATE_PAPER_COUNT))
    with run_harness(directory) as harness:
        redis_client = redis.Redis.from_url(
            harness.data_directory.read_variables()["PAPERWAKE_REDIS_URL"]
        )
        harness.run_cli("import", harness.write_input_file(papers))
        harness.subscribe_authors(format_synthetic_author_id(rank, 0) for rank in range(100))
        for round_number in range(1, STEADY_STATE_ROUND_COUNT + 1):
            harness.measure_command(
                "push",
                harness.write_input_file(
                    paper | {"keywords": [f"k{round_number % 2}"]} for paper in papers
                ),
            )
            if round_number % 10 == 0:
                time.sleep(10)  # until the streams are next trimmed
                redis_mebibytes = redis_client.info("memory")["used_memory"] / 2**20
                yield BenchmarkResult(
                    f"After {round_number * STEADY_STATE_PAPER_COUNT:,} revisions",
                    f"{harness.format_memory_usage()}, Redis {redis_mebibytes:.0f} MiB",
                )
