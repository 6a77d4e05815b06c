"""paperwake as its users run it: `up` in one process, and each command in another."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from functools import cache
from itertools import count
from pathlib import Path

import httpx
import redis

from paperwake.cli.api_client.client import create_api_client
from paperwake.cli.api_client.polling import wait_for_backlog, wait_for_digest
from paperwake.cli.local.data_directory import DataDirectory
from paperwake.cli.local.ports import find_free_port
from tests.support.mail_server import run_fake_smtp_server

PAPERWAKE_EXECUTABLE = str(Path(sys.executable).with_name("paperwake"))
_get_redis_client = cache(redis.Redis.from_url)


def build_environment(**settings):
    inherited_variables = {
        name: value for name, value in os.environ.items() if not name.startswith("PAPERWAKE_")
    }
    return inherited_variables | {
        f"PAPERWAKE_{name.upper()}": str(value) for name, value in settings.items()
    }


def run_cli(*arguments, env=None, status=0):
    result = subprocess.run(
        [PAPERWAKE_EXECUTABLE, *map(str, arguments)],
        env=env,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert "Traceback" not in result.stderr, result.stderr
    assert result.returncode == status, result.stderr
    return result


def wait_until(condition, timeout_seconds=90):
    deadline = time.monotonic() + timeout_seconds
    while time.monotonic() < deadline:
        with suppress(httpx.TransportError, redis.ConnectionError):
            if result := condition():
                return result
        time.sleep(0.1)
    raise AssertionError(f"the condition did not hold within {timeout_seconds} seconds")


class SystemUnderTest:
    def __init__(self, directory, smtp_server, options=(), **settings):
        self.up_options = options
        self.temp_directory = directory
        self.data_directory = DataDirectory(directory / "data")
        self.smtp_server = smtp_server
        self.port = find_free_port()
        self.extra_processes = []
        self._file_numbers = count()
        self.portal_url = f"http://127.0.0.1:{self.port}"
        defaults = {
            "data": self.data_directory.path,
            "encoder": "none",
            "smtp_url": f"smtp://127.0.0.1:{smtp_server.port}",
        }
        # Twelve hours off, so that no daily mail falls due in the middle of a test.
        self.env = build_environment(
            **defaults | {"mail_hour": (time.gmtime().tm_hour + 12) % 24} | settings
        )

    def start_services(self):
        self.process = self._spawn_process("up", "--port", self.port, *self.up_options)
        health_url = f"http://127.0.0.1:{self.port}/health"
        wait_until(
            lambda: (
                self.process.poll() is not None or httpx.get(health_url, trust_env=False).is_success
            )
        )
        assert self.process.poll() is None, self.read_log()
        self.client = create_api_client(self.data_directory)
        if "--shards" in self.up_options:
            expected_shard_count = int(self.up_options[self.up_options.index("--shards") + 1])
            wait_until(lambda: self.get_status()["shards"] == expected_shard_count)
        self.api_url = self.data_directory.read_variables()["PAPERWAKE_URL"]

    @property
    def redis(self):
        return _get_redis_client(self.data_directory.read_variables()["PAPERWAKE_REDIS_URL"])

    def start_replica(self, service, *options):
        initial_count = self.get_status()["services"][service]
        self.extra_processes.append(self._spawn_process("serve", service, "--port", 0, *options))
        wait_until(lambda: self.get_status()["services"][service] > initial_count)

    def stop_services(self):
        for process in *self.extra_processes, self.process:
            process.terminate()
            process.wait(60)

    def _spawn_process(self, *arguments):
        with (self.temp_directory / "log").open("ab") as log:
            return subprocess.Popen(
                [PAPERWAKE_EXECUTABLE, *map(str, arguments)], env=self.env, stdout=log, stderr=log
            )

    def read_log(self):
        return (self.temp_directory / "log").read_text()

    def get_child_processes(self):
        """Return the command line of each child process, by process id."""
        pid_lists = (
            file.read_text() for file in Path(f"/proc/{self.process.pid}/task").glob("*/children")
        )
        pids = map(int, " ".join(pid_lists).split())
        children = {}
        for pid in pids:
            with suppress(OSError):  # the process has exited
                children[pid] = Path(f"/proc/{pid}/cmdline").read_text().replace("\0", " ")
        return children

    def get_child_pid(self, name):
        (pid,) = (pid for pid, command in self.get_child_processes().items() if name in command)
        return pid

    def run_cli(self, *arguments, status=0):
        return run_cli(*arguments, env=self.env, status=status)

    def write_input_file(self, content, suffix=".jsonl"):
        if not isinstance(content, str):
            content = "".join(json.dumps(record) + "\n" for record in content)
        path = self.temp_directory / f"input{next(self._file_numbers)}{suffix}"
        path.write_text(content, encoding="utf-8")
        return path

    def create_source_client(self, source="default", key=None):
        """Return an HTTP client with an API key of `source`."""
        key = key or self.client.post("keys", json={"name": source, "source": source})["key"]
        headers = {"Authorization": f"Bearer {key}"}
        return httpx.Client(
            base_url=f"{self.api_url}/v1", headers=headers, trust_env=False, timeout=60
        )

    def get_status(self):
        return self.client.get("status")

    def wait_for_empty_backlog(self):
        wait_for_backlog(self.client)
        wait_until(lambda: self.get_status()["backlog"] == 0)
        assert self.get_status()["dead_letters"] == 0, self.read_log()

    def push_papers(self, *records, backfill=False):
        results = self.client.post("papers", json=records, params={"backfill": backfill})["results"]
        return [result["status"] for result in results]

    def load_catalogue(self, papers, subscribers):
        self.push_papers(*papers, backfill=True)
        self.wait_for_empty_backlog()
        self.subscribe_authors(*subscribers)

    def subscribe_authors(self, *authors, cadence="daily"):
        rows = [
            {
                "author": author,
                "email": f"{author.replace(' ', '.')}@example.org",
                "cadence": cadence,
            }
            for author in authors
        ]
        results = self.client.post("subscribers", json=rows)["results"]
        self.wait_for_empty_backlog()
        return [result["status"] for result in results]

    def flush_digests(self):
        self.wait_for_empty_backlog()
        wait_for_digest(self.client)

    def get_feeds(self, authors, **query):
        feeds = self.client.post("feeds", json={"authors": authors, **query})["feeds"]
        return {feed["author"]: feed["picks"] for feed in feeds}

    def get_feed_ids(self, author, **query):
        return [pick["id"] for pick in self.get_feeds([author], **query)[author]]


@contextmanager
def run_system(directory, options=(), **settings):
    directory.mkdir(exist_ok=True)
    with run_fake_smtp_server() as smtp_server:
        system = SystemUnderTest(directory, smtp_server, options, **settings)
        try:
            system.start_services()
            yield system
        finally:
            system.stop_services()
