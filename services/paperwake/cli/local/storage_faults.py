"""Diagnose the storage faults that stop a local Redis: a full disk, or a damaged data file."""

import re
import shlex
import shutil
from pathlib import Path

MIN_FREE_BYTES = 2**20
_LOG_TAIL_BYTES = 2**16


def describe_full_disk(directory: Path) -> str | None:
    """Return None if the disk has space, or if `directory` cannot be measured."""
    try:
        free_bytes = shutil.disk_usage(directory).free
    except OSError:
        return None
    return format_full_disk(directory) if free_bytes < MIN_FREE_BYTES else None


def format_full_disk(path: Path) -> str:
    return f"The disk that holds {path} is full; free space on it, or enlarge it."


def diagnose_redis_exit(directory: Path, redis_program: Path, process_id: int) -> str | None:
    """Return the cause and the fix, if a storage fault ended the process `process_id`."""
    log_text = _read_process_log(directory / "redis.log", process_id)
    if re.search("No space left on device|Disk quota exceeded", log_text):
        return format_full_disk(directory)
    aof_directory = directory / "appendonlydir"
    if re.search("Error reading the RDB|error in RDB reading|RDB CRC error|in RDB file", log_text):
        return (
            f"The base of Redis's append-only file is damaged. Move {aof_directory} away, "
            "run `paperwake up`, and then `paperwake restore` with your latest backup."
        )
    if re.search("(format|end of file|command .*) reading the append only file", log_text):
        checker = shutil.which("redis-check-aof", path=redis_program.parent) or "redis-check-aof"
        command = shlex.join([checker, "--fix", str(aof_directory / "appendonly.aof.manifest")])
        return (
            f"Redis's append-only file is damaged. Copy {aof_directory} to a safe location, "
            f"then run `{command}`, which discards everything from the first damaged byte on. "
            "If that is more than the end of the file, restore a backup."
        )
    return describe_full_disk(directory)  # on a full disk, the log cannot be written either


def _read_process_log(path: Path, process_id: int) -> str:
    try:
        with path.open("rb") as file:
            file.seek(max(path.stat().st_size - _LOG_TAIL_BYTES, 0))
            lines = file.read().decode(errors="replace").splitlines()
    except OSError:
        return ""
    return "\n".join(line for line in lines if line.startswith(f"{process_id}:"))
