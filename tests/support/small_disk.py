"""A small file system that a test can fill."""

import os
import shutil
import subprocess
import warnings
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

TOTAL_BYTES = 64 * 2**20
# Where nothing can be mounted, the processes under test see the same figures from `statvfs`.
SIMULATION = """
import contextlib, os, pathlib

original_statvfs = os.statvfs

def statvfs(path):
    if not os.path.realpath(path).startswith({root!r}):
        return original_statvfs(path)
    free = {total}
    for file in pathlib.Path({root!r}).rglob("*"):
        with contextlib.suppress(OSError):
            free = max(free - file.stat().st_size, 0)
    return os.statvfs_result((1, 1, {total}, free, free, 0, 0, 0, 0, 255))

os.statvfs = statvfs
"""


class SmallDisk(NamedTuple):
    path: Path
    environment: dict[str, str]  # for the processes under test

    def fill(self, free_bytes):
        """Resize a filler file, so that `free_bytes` remain."""
        filler = self.path / "filler"
        filler.unlink(missing_ok=True)
        with filler.open("wb") as file:
            os.posix_fallocate(file.fileno(), 0, self._measure_free_bytes() - free_bytes)

    def _measure_free_bytes(self):
        if self.environment:
            return TOTAL_BYTES - sum(file.stat().st_size for file in self.path.rglob("*"))
        return shutil.disk_usage(self.path).free


@contextmanager
def create_small_disk(directory):
    """Mount a tmpfs in a private namespace, which ends with the `cat` that holds it."""
    mount_point = directory.resolve() / "disk"
    mount_point.mkdir()
    script = (
        'unshare --map-root-user --mount sh -c \'mount -t tmpfs -o size="$1" tmpfs "$0" && '
        'echo $$ && exec cat\' "$0" "$1"'
    )
    with subprocess.Popen(
        ["sh", "-c", script, mount_point, str(TOTAL_BYTES)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as holder:
        if process_id := holder.stdout.readline().strip():
            yield SmallDisk(Path(f"/proc/{process_id}/root{mount_point}"), {})
        else:
            warnings.warn("tmpfs cannot be mounted, so the disk is simulated", stacklevel=1)
            source = SIMULATION.format(root=str(mount_point), total=TOTAL_BYTES)
            (directory / "sitecustomize.py").write_text(source)
            yield SmallDisk(mount_point, {"PYTHONPATH": str(directory)})
