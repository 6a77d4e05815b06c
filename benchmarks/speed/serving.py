"""Benchmarks single-paper latency, feed and page requests, and email delivery."""

import http.client
import smtplib
import time
from collections.abc import Iterator, Sequence
from urllib.parse import quote, urlsplit

import httpx
import numpy as np

from benchmarks.speed.harness import BenchmarkPaper, BenchmarkResult, Harness, measure_in_process
from paperwake.cli.local.ports import LOOPBACK_HOST

BENCHMARKED_PORTAL_PAGES = "feed", "older", "search?q=theory", "library", "profile", "settings"


def measure_feed_latencies(harness: Harness, papers: Sequence[BenchmarkPaper]) -> list[float]:
    """Return the seconds from each paper's request until it is ranked, on an idle system."""
    latencies = []
    for paper in papers:
        started_at = time.perf_counter()
        harness.client.post("papers", json=paper)
        while harness.client.get(f"papers/{quote(paper['id'])}")["stage"] != "ranked":
            time.sleep(0.01)
        latencies.append(time.perf_counter() - started_at)
        harness.wait_for_empty_backlog()
    return latencies


def format_latency_quantiles(seconds: Sequence[float]) -> str:
    median, p99 = np.quantile(seconds, [0.5, 0.99]) * 1000
    return f"median {median:.0f} ms, p99 {p99:.0f} ms"


def benchmark_http_requests(harness: Harness, authors: Sequence[str]) -> Iterator[BenchmarkResult]:
    variables = harness.data_directory.read_variables()
    port = urlsplit(variables["PAPERWAKE_URL"]).port or 0
    auth_headers = {"Authorization": f"Bearer {variables['PAPERWAKE_API_KEY']}"}
    feed_paths = [f"/v1/authors/{quote(author)}/feed" for author in authors[:100]]
    constant_rate = _measure_request_rate(port, ["/v1/nothing"] * 1000, auth_headers)
    baseline = f"a constant reply: {constant_rate:,.0f} a second"
    cold_rate = _measure_request_rate(port, feed_paths, auth_headers)
    yield BenchmarkResult(
        "A feed over HTTP, first read after a change", f"{cold_rate:,.0f} a second", baseline
    )
    warm_rate = _measure_request_rate(port, feed_paths[-1:] * 1000, auth_headers)
    yield BenchmarkResult("The same, read again", f"{warm_rate:,.0f} a second", baseline)
    link = harness.client.post("sign-in-links", json={"author": authors[0]})["url"]
    cookie_headers = {
        "Cookie": httpx.post(link, trust_env=False).headers["set-cookie"].partition(";")[0]
    }
    constant_rate = _measure_request_rate(harness.port, ["/sign-in"] * 1000, {})
    baseline = f"a constant page: {constant_rate:,.0f} a second"
    for page in BENCHMARKED_PORTAL_PAGES:
        cold_rate, warm_rate = (
            _measure_request_rate(harness.port, [f"/{page}"] * count, cookie_headers)
            for count in (1, 200)
        )
        yield BenchmarkResult(
            f"The page /{page}",
            f"{1000 / cold_rate:.0f} ms at first, then {warm_rate:,.0f} a second",
            baseline,
        )


def benchmark_email_delivery(harness: Harness) -> BenchmarkResult:
    seconds = harness.measure_call(lambda: harness.run_cli("digest", "--now")).wall_seconds
    emails = harness.smtp_sink.raw_emails[:]
    with smtplib.SMTP(LOOPBACK_HOST, harness.smtp_sink.port) as client:
        smtplib_timing = measure_in_process(
            lambda: [client.sendmail("a@example.org", "b@example.org", email) for email in emails]
        )
    baseline_rate = len(emails) / smtplib_timing.wall_seconds
    return BenchmarkResult(
        f"Judging, explaining and sending {len(emails):,} mails",
        f"{len(emails) / seconds:,.0f} a second",
        f"smtplib with the finished mails: {baseline_rate:,.0f} a second",
    )


def _measure_request_rate(port: int, paths: Sequence[str], headers: dict[str, str]) -> float:
    """Return requests per second, sent sequentially on one connection."""
    connection = http.client.HTTPConnection(LOOPBACK_HOST, port)

    def fetch_path(path: str) -> None:
        connection.request("GET", path, headers=headers)
        response = connection.getresponse()
        response.read()
        assert response.status == (404 if path.endswith("nothing") else 200), path

    return len(paths) / measure_in_process(lambda: list(map(fetch_path, paths))).wall_seconds
