"""Benchmarks the remaining commands and pages, at a typical size and at ten times that size."""

import os
import re
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from email import message_from_bytes, policy
from pathlib import Path

import httpx

from benchmarks.speed.exports import SYNTHETIC_EXPORT_FORMATS, write_export
from benchmarks.speed.harness import (
    CLI_EXECUTABLE,
    BenchmarkResult,
    Harness,
    Timing,
    measure_in_process,
    run_harness,
)
from benchmarks.speed.synthetic import (
    CATALOGUE_END_DATE,
    compute_topic_count,
    format_synthetic_author_id,
    generate_benchmark_papers,
)
from paperwake.cli.local.ports import LOOPBACK_HOST

CONVERT_PAPER_COUNT = 1000
EVALUATE_PAPER_COUNT = 500
CATALOGUE_PAPER_COUNT = 2000
SIZE_MULTIPLIER = 10
SEARCH_REQUEST_COUNT = 20
SIGN_UP_COUNT = 5
EMAIL_WAIT_TIMEOUT_SECONDS = 60

BenchmarkFunction = Callable[[int, Path], Iterator[tuple[str, float]]]


def benchmark_commands(directory: Path) -> Iterator[BenchmarkResult]:
    benchmarks: list[tuple[BenchmarkFunction, int]] = [
        (_benchmark_convert, CONVERT_PAPER_COUNT),
        (_benchmark_evaluate, EVALUATE_PAPER_COUNT),
        (_benchmark_serving, CATALOGUE_PAPER_COUNT),
    ]
    for benchmark, paper_count in benchmarks:
        small_timings, large_timings = (
            dict(benchmark(count, _create_directory(directory / str(count))))
            for count in (paper_count, SIZE_MULTIPLIER * paper_count)
        )
        for label, seconds in small_timings.items():
            yield BenchmarkResult(
                f"{label}, {paper_count:,} papers",
                f"{seconds * 1000:,.0f} ms",
                f"ten times as many: {large_timings[label] * 1000:,.0f} ms, "
                f"{large_timings[label] / seconds:.1f} times",
            )


def _create_directory(directory: Path) -> Path:
    directory.mkdir(parents=True, exist_ok=True)
    return directory


def _benchmark_convert(paper_count: int, directory: Path) -> Iterator[tuple[str, float]]:
    papers = list(generate_benchmark_papers(paper_count, 0, paper_count))
    file = directory / "export"
    for format_name in SYNTHETIC_EXPORT_FORMATS:
        write_export(file, format_name, papers)
        seconds, output = _run_offline_command("convert", file)
        assert output.count(b"\n") == paper_count, format_name
        yield f"`convert` of {format_name} (CPU)", seconds


def _benchmark_evaluate(paper_count: int, directory: Path) -> Iterator[tuple[str, float]]:
    file = directory / "papers"
    write_export(file, "JSON Lines", generate_benchmark_papers(paper_count, 0, paper_count))
    yield (
        "`evaluate` (CPU)",
        _run_offline_command("evaluate", file, "--year", CATALOGUE_END_DATE.year - 3)[0],
    )


def _run_offline_command(*arguments: object) -> tuple[float, bytes]:
    """Run a command that needs no server. Return its CPU seconds and its standard output."""
    env = os.environ | {"PAPERWAKE_ENCODER": "none"}
    cpu_seconds_before = sum(os.times()[2:4])
    output = subprocess.check_output([CLI_EXECUTABLE, *map(str, arguments)], env=env)
    return sum(os.times()[2:4]) - cpu_seconds_before, output


def _benchmark_serving(paper_count: int, directory: Path) -> Iterator[tuple[str, float]]:
    authors = [
        format_synthetic_author_id(*divmod(index, compute_topic_count(paper_count)))
        for index in range(paper_count // 10)
    ]
    authors_file = directory / "authors.csv"
    backup_path = directory / "backup"
    authors_file.write_text(
        "author,email\n" + "".join(f"{author},{author}@example.org\n" for author in authors)
    )
    with (
        run_harness(directory / "system") as harness,
        httpx.Client(
            base_url=f"http://{LOOPBACK_HOST}:{harness.port}", trust_env=False, timeout=60
        ) as portal,
    ):
        harness.measure_command(
            "import",
            harness.write_input_file(generate_benchmark_papers(paper_count, 0, paper_count)),
        )
        yield (
            "`subscribe` of a tenth as many authors (CPU)",
            harness.measure_command("subscribe", authors_file).cpu_seconds,
        )
        yield (
            "Signing up (median)",
            _compute_median_seconds(
                [_measure_sign_up(harness, portal, author) for author in authors[:SIGN_UP_COUNT]]
            ),
        )
        harness.wait_for_empty_backlog()
        yield (
            "A search (median)",
            _compute_median_seconds(
                [_measure_search(portal, index) for index in range(SEARCH_REQUEST_COUNT)]
            ),
        )
        yield (
            "`backup`",
            harness.measure_call(lambda: harness.run_cli("backup", backup_path)).wall_seconds,
        )
        yield (
            "`restore`, with its feeds",
            harness.measure_command("restore", backup_path, "--replace").wall_seconds,
        )


def _compute_median_seconds(timings: list[Timing]) -> float:
    return statistics.median(timing.wall_seconds for timing in timings)


def _measure_search(portal: httpx.Client, index: int) -> Timing:
    query = f"w{index} w{100 + index}"
    return measure_in_process(lambda: portal.get("/search", params={"q": query}).raise_for_status())


def _measure_sign_up(harness: Harness, portal: httpx.Client, author: str) -> Timing:
    """Time from the first form to the first feed, excluding the wait for the email."""
    name = f"Given Family{author.replace('-', 'x')}"
    email_index = len(harness.smtp_sink.raw_emails)
    form = {"name": name, "email": f"own-{author}@example.org", "topics": "w50, w60"}

    def submit_forms() -> None:
        page = portal.post("/join", data=form).raise_for_status().text
        offered_values = re.findall(r'name="offered" value="([^"]+)"', page)
        assert offered_values, name
        portal.post("/join/send", data={**form, "own": offered_values}).raise_for_status()

    portal.cookies.clear()
    form_timing = measure_in_process(submit_forms)
    link = _wait_for_confirmation_link(harness, email_index)
    confirmation_timing = measure_in_process(
        lambda: portal.post(link, follow_redirects=True).raise_for_status()
    )
    return Timing(
        form_timing.wall_seconds + confirmation_timing.wall_seconds,
        form_timing.cpu_seconds + confirmation_timing.cpu_seconds,
    )


def _wait_for_confirmation_link(harness: Harness, email_index: int) -> str:
    deadline = time.monotonic() + EMAIL_WAIT_TIMEOUT_SECONDS
    while len(harness.smtp_sink.raw_emails) == email_index and time.monotonic() < deadline:
        time.sleep(0.05)
    message = message_from_bytes(harness.smtp_sink.raw_emails[email_index], policy=policy.default)
    body = message.get_body(("plain",))
    assert body is not None
    return str(re.findall(r"/confirm/\S+", body.get_content())[0])
