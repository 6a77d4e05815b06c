"""These tests run by `make manifests`, since they download their own tools."""

import asyncio
import hashlib
import json
import shutil
import subprocess

import pytest
import rattler
from platformdirs import user_cache_path

from tests.support.deployment import REPOSITORY_ROOT
from tests.support.system import build_environment

TOOLS = "kustomize>=5.8", "docker-compose>=5", "caddy=2.11", "mailpit=1.30"


@pytest.fixture(scope="session")
def tools():
    """Return the directory of the installed executables."""
    name = hashlib.sha256(str(TOOLS).encode()).hexdigest()[:8]
    prefix = user_cache_path("paperwake") / f"tools-{name}"
    if not (prefix / "installed").exists():
        asyncio.run(_install_tools(prefix))
        (prefix / "installed").touch()
    return prefix / "bin"


async def _install_tools(prefix):
    specs = [rattler.MatchSpec(tool, strict=False) for tool in TOOLS]
    records = await rattler.solve(
        ["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, target_prefix=prefix, show_progress=False)


@pytest.fixture
def read_compose_file(tools, tmp_path):
    """Return a function that resolves docker-compose.yml with a `make .env` file."""
    for name in "docker-compose.yml", "Makefile":
        shutil.copy(REPOSITORY_ROOT / name, tmp_path)
    subprocess.run(["make", "--silent", ".env"], cwd=tmp_path, check=True)

    def read_services():
        command = [tools / "docker-compose", "--profile", "cli", "config", "--format", "json"]
        result = subprocess.run(
            command, cwd=tmp_path, env=build_environment(), capture_output=True, text=True
        )
        if result.returncode:
            raise ValueError(result.stderr)
        return json.loads(result.stdout.replace("$$", "$"))["services"]

    return read_services
