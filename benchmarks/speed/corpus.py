"""Benchmarks on a real catalogue: imports its earlier years, then pushes one year."""

import json
import random
import time
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.speed import baselines
from benchmarks.speed.harness import (
    BenchmarkPaper,
    BenchmarkResult,
    measure_in_process,
    run_harness,
)
from benchmarks.speed.serving import (
    benchmark_email_delivery,
    benchmark_http_requests,
    format_latency_quantiles,
    measure_feed_latencies,
)
from paperwake.cli.input.files import read_text

CORPUS_SUBSCRIBER_COUNT = 1000
CORPUS_LATENCY_SAMPLE_COUNT = 100
ENCODED_PAPER_COUNT = 1500
MIN_PAPERS_PER_AUTHOR = 3
IDLE_SECONDS = 20


class CorpusSplit(NamedTuple):
    year: int
    backfill_papers: list[BenchmarkPaper]
    new_papers: list[BenchmarkPaper]


def read_corpus_split(path: Path, year: int) -> CorpusSplit:
    papers = [json.loads(line) for line in read_text(path).split("\n") if line]
    backfill_papers = [paper for paper in papers if paper["published"] < str(year)]
    return CorpusSplit(
        year,
        backfill_papers,
        [paper for paper in papers if paper["published"].startswith(str(year))],
    )


def sample_active_authors(papers: list[BenchmarkPaper]) -> list[str]:
    counts = Counter(author["id"] for paper in papers for author in paper["authors"])
    authors = sorted(author for author, count in counts.items() if count >= MIN_PAPERS_PER_AUTHOR)
    return random.Random(0).sample(authors, min(CORPUS_SUBSCRIBER_COUNT, len(authors)))


def benchmark_corpus(split: CorpusSplit, directory: Path) -> Iterator[BenchmarkResult]:
    year, backfill_papers, new_papers = split
    authors = sample_active_authors(backfill_papers)
    tfidf_timing = measure_in_process(lambda: baselines.compute_baseline_tfidf(backfill_papers))
    walk_seconds = baselines.estimate_batch_walk_cpu_seconds(backfill_papers + new_papers, authors)
    walk_baseline = f"scikit-network's batch walk: {walk_seconds:.1f} CPU s"
    with run_harness(directory) as harness:
        timing = harness.measure_command("import", harness.write_input_file(backfill_papers))
        yield BenchmarkResult(
            f"`import` of {len(backfill_papers):,} papers",
            str(timing),
            f"TfidfVectorizer: {tfidf_timing}",
        )
        svm_seconds = baselines.estimate_svm_cpu_seconds(backfill_papers, authors)
        svm_baseline = f"an SVM for each subscriber: {svm_seconds:.0f} CPU s"
        yield BenchmarkResult("`train`", str(harness.measure_command("train")), svm_baseline)
        harness.subscribe_authors(authors)
        timing = harness.measure_command(
            "push", harness.write_input_file(new_papers[:-CORPUS_LATENCY_SAMPLE_COUNT])
        )
        pushed_count = len(new_papers) - CORPUS_LATENCY_SAMPLE_COUNT
        yield BenchmarkResult(
            f"{pushed_count:,} papers pushed to {len(authors):,} subscribers",
            str(timing),
            walk_baseline,
        )
        timing = harness.measure_command(
            "feed", *authors, "--since", year, "--top", 100, "--format", "trec"
        )
        yield BenchmarkResult("Their feeds of 100, on demand", str(timing), walk_baseline)
        latency_summary = format_latency_quantiles(
            measure_feed_latencies(harness, new_papers[-CORPUS_LATENCY_SAMPLE_COUNT:])
        )
        yield BenchmarkResult(
            "One paper, from request to feeds",
            latency_summary,
            f"a 200th of that walk: {walk_seconds * 5:.0f} ms",
        )
        yield from benchmark_http_requests(harness, authors)
        yield benchmark_email_delivery(harness)
        for command in "--help", "status":
            timings = [harness.measure_call(partial(harness.run_cli, command)) for _ in range(3)]
            best_seconds = min(run.wall_seconds for run in timings)
            yield BenchmarkResult(f"`paperwake {command}`", f"{best_seconds:.2f} s")
        timing = harness.measure_call(lambda: time.sleep(IDLE_SECONDS))
        yield BenchmarkResult("Idle", f"{timing.cpu_seconds / IDLE_SECONDS:.1%} of a core")


def benchmark_encoder(split: CorpusSplit, directory: Path) -> Iterator[BenchmarkResult]:
    from paperwake.classifier.encoder import TextEncoder

    encoder = TextEncoder()
    backfill_papers = split.backfill_papers[-ENCODED_PAPER_COUNT:]
    new_papers = split.new_papers[:ENCODED_PAPER_COUNT]

    def embed_papers(papers: list[BenchmarkPaper]) -> None:
        encoder.embed_texts(list(map(baselines.join_title_and_abstract, papers)))

    with run_harness(directory, "minilm") as harness:
        for command, papers in ("import", backfill_papers), ("push", new_papers):
            encoder_timing = measure_in_process(partial(embed_papers, papers))
            timing = harness.measure_command(command, harness.write_input_file(papers))
            yield BenchmarkResult(
                f"`{command}` of {len(papers):,}, encoder on",
                str(timing),
                f"the bare encoder: {encoder_timing}",
            )
            harness.subscribe_authors(sample_active_authors(backfill_papers))
