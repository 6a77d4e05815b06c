"""Runs a local system for benchmarks, with an SMTP server that stores every email."""

import json
import os
import resource
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import SMTP, Envelope, Session

from paperwake.cli.api_client.client import create_api_client
from paperwake.cli.api_client.polling import wait_for_backlog
from paperwake.cli.local.data_directory import DataDirectory
from paperwake.cli.local.ports import LOOPBACK_HOST, find_free_port
from paperwake.shared.recommender.sparse.arrays import iter_chunks

BenchmarkPaper = dict[str, Any]
CLI_EXECUTABLE = str(Path(sys.executable).with_name("paperwake"))
SUBSCRIBE_BATCH_SIZE = 10_000
MEMORY_SAMPLE_INTERVAL_SECONDS = 0.5


class BenchmarkResult(NamedTuple):
    label: str
    measurement: str
    baseline: str = ""


class Timing(NamedTuple):
    wall_seconds: float
    cpu_seconds: float

    def __str__(self) -> str:
        return f"{self.wall_seconds:.1f} s, {self.cpu_seconds:.1f} CPU s"


def measure_in_process(operation: Callable[[], object]) -> Timing:
    wall_start = time.perf_counter()
    cpu_start = time.process_time()
    operation()
    return Timing(time.perf_counter() - wall_start, time.process_time() - cpu_start)


class SmtpSink:
    def __init__(self) -> None:
        self.port = find_free_port()
        self.raw_emails = list[bytes]()

    async def handle_DATA(self, server: SMTP, session: Session, envelope: Envelope) -> str:
        self.raw_emails.append(envelope.original_content or b"")
        return "250 OK"


class Harness:
    def __init__(self, directory: Path, sink: SmtpSink, encoder: str) -> None:
        self.data_directory = DataDirectory(directory)
        self.smtp_sink = sink
        self.port = find_free_port()
        settings = {
            "DATA": directory,
            "ENCODER": encoder,
            "SMTP_URL": f"smtp://{LOOPBACK_HOST}:{sink.port}",
        }
        settings |= {"MAIL_RATE": "1e6", "MAIL_HOUR": str((time.gmtime().tm_hour + 12) % 24)}
        settings |= {"LOG_LEVEL": "error"}
        self._env = {name: value for name, value in os.environ.items() if "PAPERWAKE" not in name}
        self._env |= {f"PAPERWAKE_{name}": str(value) for name, value in settings.items()}
        command = [CLI_EXECUTABLE, "up", "--port", str(self.port)]
        self.up_process = psutil.Popen(command, env=self._env, stdout=subprocess.PIPE)
        assert self.up_process.stdout
        self.up_process.stdout.readline()  # blocks until the system is ready
        self.client = create_api_client(self.data_directory)

    def run_cli(self, *arguments: object) -> None:
        subprocess.run(
            [CLI_EXECUTABLE, *map(str, arguments)],
            env=self._env,
            check=True,
            stdout=subprocess.DEVNULL,
        )

    def write_input_file(self, papers: Iterable[BenchmarkPaper]) -> Path:
        path = self.data_directory.path / "papers.jsonl"
        with path.open("w", encoding="utf-8") as file:
            file.writelines(json.dumps(paper) + "\n" for paper in papers)
        return path

    def subscribe_authors(self, authors: Iterable[str], wait_for_feeds: bool = True) -> None:
        rows = [
            {"author": author, "email": f"r{index}@example.org"}
            for index, author in enumerate(authors)
        ]
        for batch in iter_chunks(rows, SUBSCRIBE_BATCH_SIZE):
            self.client.post("subscribers", json=batch)
        if wait_for_feeds:
            self.wait_for_empty_backlog()

    def wait_for_empty_backlog(self) -> None:
        while self.client.get("status")["backlog"]:
            wait_for_backlog(self.client, fit=True)

    def measure_call(self, operation: Callable[[], object]) -> Timing:
        """Time `operation`. CPU time covers every service, Redis and the CLI commands."""
        wall_start = time.perf_counter()
        cpu_start = self._get_cpu_seconds()
        operation()
        return Timing(time.perf_counter() - wall_start, self._get_cpu_seconds() - cpu_start)

    def measure_command(self, *arguments: object) -> Timing:
        """Time a CLI command, including the wait until its backlog is processed."""

        def run_command() -> None:
            self.run_cli(*arguments)
            self.wait_for_empty_backlog()

        return self.measure_call(run_command)

    def format_memory_usage(self) -> str:
        return _format_gibibytes(self._get_resident_bytes())

    @contextmanager
    def monitor_peak_memory(self) -> Iterator[Callable[[], str]]:
        """Yield a function that formats the peak resident memory since its previous call."""
        samples = [0]
        stop_event = threading.Event()

        def sample_memory() -> None:
            while not stop_event.wait(MEMORY_SAMPLE_INTERVAL_SECONDS):
                samples.append(self._get_resident_bytes())

        def pop_peak_usage() -> str:
            peak_bytes = max(*samples, self._get_resident_bytes())
            samples[:] = [0]
            return _format_gibibytes(peak_bytes)

        threading.Thread(target=sample_memory, daemon=True).start()
        try:
            yield pop_peak_usage
        finally:
            stop_event.set()

    def _get_resident_bytes(self) -> int:
        total = 0
        for process in self.up_process.children():
            with suppress(psutil.NoSuchProcess):
                total += process.memory_info().rss
        return total

    def _get_cpu_seconds(self) -> float:
        child_usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        total = 0.0
        for process in self.up_process, *self.up_process.children():
            with suppress(psutil.NoSuchProcess):
                total += sum(process.cpu_times()[:4])
        return total + child_usage.ru_utime + child_usage.ru_stime


def _format_gibibytes(byte_count: int) -> str:
    return f"{byte_count / 2**30:.1f} GiB"


@contextmanager
def run_harness(directory: Path, encoder: str = "none") -> Iterator[Harness]:
    sink = SmtpSink()
    server = Controller(sink, hostname=LOOPBACK_HOST, port=sink.port)
    server.start()
    harness = Harness(directory, sink, encoder)
    try:
        yield harness
    finally:
        harness.up_process.terminate()
        harness.up_process.wait()
        server.stop()
