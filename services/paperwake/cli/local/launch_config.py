"""Build the child process commands of `up`, and the environment that connects them."""

import os
import secrets
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from urllib.parse import quote, urlsplit

from paperwake.cli.local.data_directory import DataDirectory
from paperwake.cli.local.ports import LOOPBACK_HOST, find_free_port, is_port_free
from paperwake.cli.local.redis_server import prepare_redis_command
from paperwake.cli.local.storage_faults import diagnose_redis_exit
from paperwake.cli.local.supervisor import ChildProcess
from paperwake.shared.errors import UserError
from paperwake.shared.service_registry import DEFAULT_PORTS, SHARDED_SERVICES
from paperwake.shared.settings import Settings

HTTP_SERVICES = "portal", "gateway"  # their replicas share one port
GRPC_SERVICES = "graph-walk", "profiler", "ranker", "notifier"
# -P excludes the working directory from sys.path.
_PYTHON_MODULE_COMMAND = [sys.executable, "-P", "-m"]


@dataclass(frozen=True)
class LaunchOptions:
    port: int
    api_port: int | None = None
    replica_counts: Mapping[str, int] = field(default_factory=dict)
    rotate_secrets: bool = False
    shard_count: int | None = None


@dataclass(frozen=True)
class LaunchConfig:
    children: list[ChildProcess]
    variables: dict[str, str]
    shard_count: int


def build_launch_config(
    data_directory: DataDirectory, settings: Settings, options: LaunchOptions
) -> LaunchConfig:
    previous_variables = data_directory.read_variables()
    previous_shard_count = previous_variables.get("PAPERWAKE_RANKER", "").count(";") + 1
    previous_api_port = urlsplit(previous_variables.get("PAPERWAKE_URL", "")).port
    shard_count = options.shard_count or previous_shard_count
    ports = _allocate_ports(options, shard_count, previous_api_port)
    (redis_port,) = ports["redis"]
    (mailbox_port,) = ports["mailbox"]
    password = secrets.token_hex(32)
    redis_url = f"redis://:{password}@{LOOPBACK_HOST}:{redis_port}"
    if settings.tls_cert:
        ca_path = (settings.tls_ca or settings.tls_cert).absolute()
        redis_url = f"rediss{redis_url.removeprefix('redis')}?ssl_ca_certs={quote(str(ca_path))}"
    portal_url = f"http://{LOOPBACK_HOST}:{options.port}"
    has_http_replicas = any(len(ports[name]) > 1 for name in HTTP_SERVICES)
    variables = {
        "PAPERWAKE_URL": f"http://{LOOPBACK_HOST}:{ports['gateway'][0]}",
        **_resolve_secrets(previous_variables, options.rotate_secrets),
        "PAPERWAKE_HOST": LOOPBACK_HOST,
        "PAPERWAKE_ENCODER": settings.encoder,
        "PAPERWAKE_PUBLIC_URL": settings.public_url or portal_url,
        "PAPERWAKE_REDIS_URL": settings.redis_url or redis_url,
        "PAPERWAKE_SMTP_URL": settings.smtp_url or f"smtp://{LOOPBACK_HOST}:{mailbox_port}",
        "PAPERWAKE_SHARED_PORT": "yes" if has_http_replicas else "",
    }
    for name in GRPC_SERVICES:
        service_shard_count = shard_count if name in SHARDED_SERVICES else 1
        targets = ";".join(
            ",".join(f"{LOOPBACK_HOST}:{port}" for port in ports[name][shard::service_shard_count])
            for shard in range(service_shard_count)
        )
        variables[f"PAPERWAKE_{name.upper().replace('-', '_')}"] = targets
    children = []
    if not settings.redis_url:
        command = prepare_redis_command(
            data_directory.redis_directory,
            redis_port,
            password,
            settings.tls_cert,
            settings.tls_key,
        )
        diagnose_exit = partial(
            diagnose_redis_exit, data_directory.redis_directory, Path(command[0])
        )
        children.append(ChildProcess("redis", command, diagnose_exit))
        variables["PAPERWAKE_REDIS_DIR"] = str(data_directory.redis_directory.absolute())
    if not settings.smtp_url:
        command = [
            *_PYTHON_MODULE_COMMAND,
            "paperwake.cli.local.mailbox",
            str(data_directory.mailbox_directory),
            str(mailbox_port),
        ]
        children.append(ChildProcess("mailbox", command))
    for name in DEFAULT_PORTS:
        for process_index, port in enumerate(ports[name]):
            # The name is stable across restarts, so a new process overwrites the old heartbeat.
            instance = f"{name}@{os.uname().nodename}:{options.port}.{process_index}"
            arguments = ["--port", str(port), "--instance", instance]
            if name in SHARDED_SERVICES:
                arguments += ["--shard", str(process_index % shard_count)]
            children.append(
                ChildProcess(
                    name, [*_PYTHON_MODULE_COMMAND, "paperwake.cli", "serve", name, *arguments]
                )
            )
    return LaunchConfig(children, variables, shard_count)


def _allocate_ports(
    options: LaunchOptions, shard_count: int, previous_api_port: int | None
) -> dict[str, list[int]]:
    """Return one port for each process, by service name."""
    for option_name, requested_port in ("--port", options.port), ("--api-port", options.api_port):
        if requested_port and (
            not is_port_free(requested_port) or options.port == options.api_port
        ):
            raise UserError(f"Port {requested_port} is taken; choose another with {option_name}.")
    allocated_ports = [
        options.port,
        options.api_port or find_free_port([options.port], previous_api_port),
    ]
    ports = {
        name: [port] * options.replica_counts.get(name, 1)
        for name, port in zip(HTTP_SERVICES, allocated_ports, strict=True)
    }
    for name in "redis", "mailbox", *(name for name in DEFAULT_PORTS if name not in HTTP_SERVICES):
        process_count = options.replica_counts.get(name, 1)
        if name in SHARDED_SERVICES:
            process_count *= shard_count
        for _ in range(process_count):
            allocated_ports.append(find_free_port(allocated_ports))
            ports.setdefault(name, []).append(allocated_ports[-1])
    return ports


def _resolve_secrets(previous_variables: Mapping[str, str], rotate: bool) -> dict[str, str]:
    """Take each secret from the environment, else from the previous run, else generate it.

    `rotate` discards the previous values, and keeps the old secret as the former secret.
    """
    retained_variables = (
        {"PAPERWAKE_FORMER_SECRET": previous_variables.get("PAPERWAKE_SECRET", "")}
        if rotate
        else previous_variables
    )
    return {
        name: os.environ.get(name) or retained_variables.get(name) or fallback
        for name, fallback in (
            ("PAPERWAKE_API_KEY", secrets.token_urlsafe(32)),
            ("PAPERWAKE_SECRET", secrets.token_urlsafe(32)),
            ("PAPERWAKE_FORMER_SECRET", ""),
        )
    }
