"""Start one service in this process."""

import importlib
import os
import sys

from paperwake.cli.local.data_directory import DataDirectory
from paperwake.shared.errors import UserError
from paperwake.shared.service_registry import DEFAULT_PORTS

MAX_REPLICAS = 64


def parse_replica_counts(scale_options: list[str]) -> dict[str, int]:
    """Parse `--scale SERVICE=N` values into replica counts by service name."""
    replica_counts = {}
    for scale_option in scale_options:
        name, _, count = scale_option.partition("=")
        if name not in DEFAULT_PORTS or count not in map(str, range(1, MAX_REPLICAS + 1)):
            raise UserError(
                f"--scale takes one of {', '.join(DEFAULT_PORTS)}, then = and 1 to {MAX_REPLICAS}."
            )
        replica_counts[name] = int(count)
    return replica_counts


def run_named_service(service: str, port: int | None, shard: int | None, instance: str) -> None:
    if service not in DEFAULT_PORTS:
        raise UserError(f"There is no service {service!r}; choose from {', '.join(DEFAULT_PORTS)}.")
    # Must be set before NumPy is imported. Services scale by process count, and idle BLAS threads
    # busy-wait.
    for variable_name in "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS":
        os.environ.setdefault(variable_name, "1")
    from paperwake.shared.runtime.service_context import run_service
    from paperwake.shared.settings import load_settings

    settings = load_settings(
        DataDirectory.from_environment().read_variables()
        if os.environ.get("PAPERWAKE_DATA")
        else {}
    )
    settings.shard = settings.shard if shard is None else shard
    module_name = f"paperwake.{service.replace('-', '_')}.service"
    port = DEFAULT_PORTS[service] if port is None else port
    run_service(
        service, lambda: importlib.import_module(module_name).start, settings, port, instance
    )
    sys.stderr.flush()
    os._exit(0)  # do not join threads: an abandoned model fit may run for minutes
