"""Start and stop a local system."""

import os
import shlex
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import httpx

from paperwake.cli.api_client.client import ApiClient, create_api_client
from paperwake.cli.local.data_directory import DataDirectory
from paperwake.cli.local.launch_config import LaunchConfig, LaunchOptions, build_launch_config
from paperwake.cli.local.ports import LOOPBACK_HOST
from paperwake.cli.local.storage_faults import describe_full_disk
from paperwake.cli.local.supervisor import Supervisor
from paperwake.shared.errors import UserError
from paperwake.shared.service_registry import SHARDED_SERVICES
from paperwake.shared.settings import load_settings
from paperwake.shared.sharding import BUCKET_COUNT, add_shard_suffix

MAX_EARLY_EXITS = 3
SHARD_START_TIMEOUT_SECONDS = 120
UP_LOCK_TIMEOUT_SECONDS = 1
CHILDREN_LOCK_TIMEOUT_SECONDS = 30
HEALTH_POLL_INTERVAL_SECONDS = 0.2
RESHARD_POLL_INTERVAL_SECONDS = 0.5


@dataclass(frozen=True)
class LocalSystem:
    data_directory: DataDirectory
    supervisor: Supervisor
    variables: dict[str, str]

    def format_startup_message(self) -> str:
        has_mailbox = any(child.name == "mailbox" for child in self.supervisor.children)
        rows = {
            "Portal": self.variables["PAPERWAKE_PUBLIC_URL"],
            "API": (
                f"{self.variables['PAPERWAKE_URL']}/v1, whose key is in "
                f"{self.data_directory.variables_file}"
            ),
            "Mail": "caught here and not sent; read it with `paperwake mailbox`"
            if has_mailbox
            else "",
            "Commands": f"export PAPERWAKE_DATA={shlex.quote(str(self.data_directory.path))}",
        }
        return "\n".join(
            [
                "paperwake is up. Ctrl-C stops it.",
                *(f"  {name:<10}{text}" for name, text in rows.items() if text),
            ]
        )


@contextmanager
def run_local_system(
    data_directory: DataDirectory, options: LaunchOptions
) -> Iterator[LocalSystem]:
    """Yield once every service is ready. SIGTERM or SIGINT stops all children and exits."""
    for signal_number in signal.SIGTERM, signal.SIGINT:
        signal.signal(signal_number, lambda *_: sys.exit(0))
    with (
        data_directory.acquire_lock(
            "up", UP_LOCK_TIMEOUT_SECONDS, f"paperwake is already running on {data_directory.path}."
        ),
        # The children inherit this lock, so two sets of children never share the directory.
        data_directory.acquire_lock(
            "children",
            CHILDREN_LOCK_TIMEOUT_SECONDS,
            f"Processes of an earlier `up` on {data_directory.path} are still running.",
        ) as children_lock,
    ):
        settings = load_settings()
        disk_error = describe_full_disk(data_directory.path) or describe_full_disk(
            data_directory.redis_directory
        )
        if disk_error:
            raise UserError(disk_error)
        if settings.redis_url:  # report a misconfiguration once, not once per service
            from paperwake.cli.redis_access import run_with_redis
            from paperwake.shared.migrations.startup_checks import check_redis_config

            run_with_redis(check_redis_config, settings.redis_url)
        if settings.encoder != "none":
            from paperwake.classifier.model_download import download_encoder

            download_encoder()  # a failure here is one error, not a restart loop
        config = build_launch_config(data_directory, settings, options)
        data_directory.write_variables(config.variables)
        # The children cannot share one port for probes, and `/health` covers all of them.
        environment = os.environ | config.variables | {"PAPERWAKE_OPS_PORT": ""}
        supervisor = Supervisor(config.children, environment, children_lock.fileno())
        supervisor.start_children()
        try:
            _wait_until_healthy(options.port, config, supervisor)
            _apply_shard_count(create_api_client(data_directory), config.shard_count)
            yield LocalSystem(data_directory, supervisor, config.variables)
        finally:
            for signal_number in signal.SIGTERM, signal.SIGINT:
                signal.signal(signal_number, lambda *_: None)  # a new child would inherit SIG_IGN
            supervisor.stop_children()


def _wait_until_healthy(port: int, config: LaunchConfig, supervisor: Supervisor) -> None:
    """Poll `/health`, ignoring the shards numbered `config.shard_count` or higher."""
    retired_shards = {
        add_shard_suffix(name, shard)
        for name in SHARDED_SERVICES
        for shard in range(config.shard_count, BUCKET_COUNT)
    }
    with httpx.Client(trust_env=False, verify=False) as http_client:
        while True:
            with suppress(httpx.TransportError):
                health = http_client.get(f"http://{LOOPBACK_HOST}:{port}/health").json()
                if set(health["waiting_for"]) <= retired_shards:
                    return
            failing_children = [
                child for child in supervisor.children if child.early_exit_count >= MAX_EARLY_EXITS
            ]
            if failing_children:
                names = ", ".join(child.name for child in failing_children)
                if cause := next(
                    (child.exit_cause for child in failing_children if child.exit_cause), None
                ):
                    raise UserError(f"{names} cannot start. {cause}")
                raise UserError(
                    f"{names} cannot start; see the lines above, or redis/redis.log in the data "
                    "folder."
                )
            time.sleep(HEALTH_POLL_INTERVAL_SECONDS)


def _apply_shard_count(client: ApiClient, shard_count: int) -> None:
    deadline = time.monotonic() + SHARD_START_TIMEOUT_SECONDS
    while True:
        status = client.get("status")
        if status["shards"] == shard_count and status["wanted_shards"] == shard_count:
            return
        try:
            if status["wanted_shards"] != shard_count:
                client.post("model/shards", json={"shards": shard_count})
        except UserError:  # rejected until the new shards start; /health does not wait for them
            if time.monotonic() > deadline:
                raise
        time.sleep(RESHARD_POLL_INTERVAL_SECONDS)
