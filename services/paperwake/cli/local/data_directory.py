"""The data directory of a local system, and its file locks."""

import fcntl
import json
import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from platformdirs import user_data_path

from paperwake.shared.errors import UserError

LOCK_POLL_INTERVAL_SECONDS = 0.05


@dataclass(frozen=True)
class DataDirectory:
    path: Path

    @classmethod
    def from_environment(cls, explicit_path: Path | None = None) -> DataDirectory:
        path = Path(
            explicit_path or os.environ.get("PAPERWAKE_DATA") or user_data_path("paperwake")
        )
        return cls(path.expanduser().absolute())

    @property
    def mailbox_directory(self) -> Path:
        return self.path / "mailbox"

    @property
    def redis_directory(self) -> Path:
        return self.path / "redis"

    @property
    def variables_file(self) -> Path:
        return self.path / "system.json"

    def read_variables(self) -> dict[str, str]:
        """Return the addresses and secrets of the latest `up`, or {} if it never ran."""
        try:
            return dict(json.loads(self.variables_file.read_text(encoding="utf-8")))
        except FileNotFoundError:
            return {}
        except (OSError, ValueError) as error:
            raise UserError(f"{self.variables_file} cannot be read: {error}.") from None

    def write_variables(self, variables: dict[str, str]) -> None:
        write_private_file(self.variables_file, json.dumps(variables, indent=2) + "\n")

    def is_system_running(self) -> bool:
        try:
            with (self.path / "up.lock").open() as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError, NotADirectoryError:
            pass
        except PermissionError:
            raise UserError(f"{self.path} belongs to another user.") from None
        return False

    def acquire_lock(self, name: str, timeout_seconds: float, timeout_message: str) -> IO[str]:
        """Lock `{name}.lock` exclusively, or raise `UserError(timeout_message)` on timeout.

        The lock is held until every process that shares the returned file closes it or exits.
        """
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            file = (self.path / f"{name}.lock").open("a")
        except OSError as error:
            raise UserError(
                f"{self.path} cannot be used as the data folder: {error.strerror}."
            ) from None
        deadline = time.monotonic() + timeout_seconds
        while True:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                if time.monotonic() > deadline:
                    file.close()
                    raise UserError(timeout_message) from None
                time.sleep(LOCK_POLL_INTERVAL_SECONDS)
            else:
                return file


def write_private_file(path: Path, text: str) -> None:
    """Replace `path` atomically with `text`, with mode 0600."""
    temporary_path = path.with_suffix(".draft")
    descriptor = os.open(temporary_path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
    with os.fdopen(descriptor, "w", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    temporary_path.replace(path)
