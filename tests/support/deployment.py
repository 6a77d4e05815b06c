"""Containers as plain processes. Each has a loopback address of its own, and keeps its ports."""

import os
import random
import re
import shlex
import subprocess
import sys
from pathlib import Path

from paperwake.cli.local.redis_server import ensure_redis_executable
from tests.support.system import build_environment

REPOSITORY_ROOT = Path(__file__).parents[2]


def read_image_variables():
    """Return the environment variables that the Dockerfile's last stage sets for paperwake."""
    stage = (REPOSITORY_ROOT / "Dockerfile").read_text().rpartition("\nFROM ")[2]
    return dict(re.findall(r"(PAPERWAKE_\w+|NUMBA_CACHE_DIR)=(\S+)", stage))


class ContainerEmulator:
    def __init__(self, services, tools_directory, directory):
        self._services = services
        self._directory = directory
        self._processes = {}
        network = f"127.{random.randrange(1, 255)}.{random.randrange(255)}"
        self.hosts = {name: f"{network}.{index}" for index, name in enumerate(services, 2)}
        program_directories = (
            tools_directory,
            Path(ensure_redis_executable()).parent,
            Path(sys.executable).parent,
        )
        self._path = os.pathsep.join([*map(str, program_directories), os.environ["PATH"]])

    def start_container(self, name):
        # Mailpit's image starts it by its entry point alone.
        arguments = self._services[name].get("command") or ["mailpit"]
        with (self._directory / "log").open("ab") as log:
            self._processes[name] = subprocess.Popen(
                **self._build_popen_options(name, self._get_entry_point(name) + arguments),
                stdout=log,
                stderr=log,
            )

    def is_healthy(self, name):
        if name in self._processes:
            assert self._processes[name].poll() is None, (self._directory / "log").read_text()
        kind, *arguments = self._services[name]["healthcheck"]["test"]
        arguments = ["sh", "-c", *arguments] if kind == "CMD-SHELL" else arguments
        arguments[0] = arguments[0].removeprefix("/")
        check = subprocess.run(
            **self._build_popen_options(name, arguments), capture_output=True, timeout=60
        )
        return check.returncode == 0

    def run_command(self, name, *arguments):
        popen_options = self._build_popen_options(
            name, [*self._get_entry_point(name), *map(str, arguments)]
        )
        result = subprocess.run(**popen_options, capture_output=True, text=True, timeout=180)
        assert result.returncode == 0, (
            f"{shlex.join(popen_options['args'])}\n{result.stdout}{result.stderr}"
        )
        return result.stdout

    def stop_containers(self):
        for process in self._processes.values():
            process.kill()
            process.wait()

    def _get_entry_point(self, name):
        return ["paperwake"] if self._services[name]["image"] == "paperwake" else []

    def _build_popen_options(self, name, arguments):
        service = self._services[name]
        home = self._directory / name
        home.mkdir(exist_ok=True)
        for volume in service.get("volumes", []):
            if volume["type"] == "bind":
                source = REPOSITORY_ROOT / Path(volume["source"]).relative_to(self._directory)
                (copy := home / source.name).write_text(self._map_hosts(source.read_text(), name))
                arguments = [
                    argument.replace(volume["target"], str(copy)) for argument in arguments
                ]
        declared_variables = (
            read_image_variables() if self._get_entry_point(name) else {}
        ) | service["environment"]
        # The checkout's own cache saves compiling in every process.
        declared_variables.pop("NUMBA_CACHE_DIR", None)
        variables = {
            variable: re.sub("^/tmp$", str(home), self._map_hosts(value, name))
            for variable, value in declared_variables.items()
        }
        if public_url := declared_variables.get(
            "PAPERWAKE_PUBLIC_URL"
        ):  # where the proxy is published
            variables["PAPERWAKE_PUBLIC_URL"] = self._map_hosts(public_url, "proxy")
        host_variables = {"PATH": self._path, "TMPDIR": str(home), "no_proxy": "*"}
        return {
            "args": [self._map_hosts(argument, name) for argument in arguments],
            "env": build_environment(data=home) | variables | host_variables,
            "cwd": home,
        }

    def _map_hosts(self, text, name):
        """Replace service names before a port, and local addresses, with loopback addresses."""
        text = re.sub(r"0\.0\.0\.0|127\.0\.0\.1\b", self.hosts[name], text)
        names = "|".join(self.hosts)
        return re.sub(rf"\b({names})(?=[: ]\d{{4}})", lambda host: self.hosts[host[1]], text)
