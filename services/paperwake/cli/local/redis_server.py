"""The embedded Redis: the one on PATH, or else conda-forge's, installed into a cache."""

import asyncio
import re
import shutil
import subprocess
import sys
from pathlib import Path

from platformdirs import user_cache_path

from paperwake.cli.local.data_directory import DataDirectory, write_private_file
from paperwake.cli.local.ports import LOOPBACK_HOST
from paperwake.shared.errors import UserError

MIN_REDIS_MAJOR_VERSION = 7
REDIS_CONDA_PACKAGE = "redis-server>=7,<7.4"  # the last releases under the BSD licence
INSTALL_LOCK_TIMEOUT_SECONDS = 600


def prepare_redis_command(
    directory: Path,
    port: int,
    password: str,
    tls_cert: Path | None = None,
    tls_key: Path | None = None,
) -> list[str]:
    """Write `redis.conf` into `directory`, and return the command that starts the server."""
    directory.mkdir(mode=0o700, exist_ok=True)
    options = {
        "bind": LOOPBACK_HOST,
        "port": port,
        "requirepass": password,  # in a file, since anyone can read a command line
        "appendonly": "yes",
        "appendfsync": "always",  # an acknowledged record survives power loss
        "save": '""',
        "maxmemory-policy": "noeviction",
        "loglevel": "warning",
        "logfile": "redis.log",
    }
    if tls_cert and tls_key:
        tls_options = {
            "tls-cert-file": f'"{tls_cert.absolute()}"',
            "tls-key-file": f'"{tls_key.absolute()}"',
        }
        options |= {"port": 0, "tls-port": port, "tls-auth-clients": "no", **tls_options}
    write_private_file(
        directory / "redis.conf", "".join(f"{name} {value}\n" for name, value in options.items())
    )
    return [
        ensure_redis_executable(),
        "--dir",
        str(directory),
        "--include",
        str(directory / "redis.conf"),
    ]


def ensure_redis_executable() -> str:
    executable = shutil.which("redis-server")
    if executable and _get_major_version(executable) >= MIN_REDIS_MAJOR_VERSION:
        return executable
    cache_directory = DataDirectory(user_cache_path("paperwake"))
    prefix = cache_directory.path / "redis"
    installed_marker = prefix / "installed"
    with cache_directory.acquire_lock(
        "redis", INSTALL_LOCK_TIMEOUT_SECONDS, "Another process is still installing Redis."
    ):
        if not installed_marker.exists():
            print(f"Installing Redis into {prefix}", file=sys.stderr)
            try:
                asyncio.run(_install_redis(prefix))
            except Exception as error:  # rattler's errors have no common base
                raise UserError(
                    f"Redis could not be installed from conda-forge ({type(error).__name__}); put "
                    f"redis-server {MIN_REDIS_MAJOR_VERSION} or later on PATH, or set "
                    "PAPERWAKE_REDIS_URL."
                ) from error
            installed_marker.touch()
    return str(prefix / "bin" / "redis-server")


def _get_major_version(executable: str) -> int:
    version_output = subprocess.run(
        [executable, "--version"], capture_output=True, text=True, check=False
    ).stdout
    match = re.search(r"v=(\d+)", version_output)
    return int(match[1]) if match else 0


async def _install_redis(prefix: Path) -> None:
    import rattler

    records = await rattler.solve(
        ["conda-forge"], [REDIS_CONDA_PACKAGE], virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, target_prefix=prefix, show_progress=False)
