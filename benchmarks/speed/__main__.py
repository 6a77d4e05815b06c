"""make bench ARGS="--corpus papers.jsonl.gz --year 2000 --sizes 100000 1000000" """

import argparse
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.speed.commands import benchmark_commands
from benchmarks.speed.corpus import benchmark_corpus, benchmark_encoder, read_corpus_split
from benchmarks.speed.harness import BenchmarkResult
from benchmarks.speed.scale import benchmark_scaling, benchmark_steady_state

BENCHMARK_SUITES = "corpus", "encoder", "scale", "steady", "everyday"


def run_benchmark_suites(options: argparse.Namespace, directory: Path) -> Iterator[BenchmarkResult]:
    if options.corpus and "corpus" in options.parts:
        yield from benchmark_corpus(
            read_corpus_split(options.corpus, options.year), directory / "corpus"
        )
    if options.corpus and "encoder" in options.parts:
        yield from benchmark_encoder(
            read_corpus_split(options.corpus, options.year), directory / "encoder"
        )
    if "scale" in options.parts:
        for paper_count in options.sizes:
            yield from benchmark_scaling(paper_count, directory / str(paper_count))
    if "steady" in options.parts:
        yield from benchmark_steady_state(directory / "steady")
    if "everyday" in options.parts:
        yield from benchmark_commands(directory / "everyday")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", type=Path, help="A real catalogue, in JSON Lines.")
    parser.add_argument("--year", type=int, default=2000, help="The year whose papers are pushed.")
    parser.add_argument("--sizes", type=int, nargs="*", default=[10_000, 100_000])
    parser.add_argument("--parts", nargs="*", choices=BENCHMARK_SUITES, default=BENCHMARK_SUITES)
    options = parser.parse_args()
    print(f"On {os.cpu_count()} cores.\n\n| Work | paperwake | Beside |\n| --- | --- | --- |")
    with tempfile.TemporaryDirectory(prefix="paperwake-bench-") as directory:
        for result in run_benchmark_suites(options, Path(directory)):
            print("|", " | ".join(result), "|", flush=True)


main()
