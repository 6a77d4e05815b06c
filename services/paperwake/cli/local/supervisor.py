"""Supervise child processes: restart them on exit, and terminate them with the parent."""

import ctypes
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

CHILD_STOP_TIMEOUT_SECONDS = 25  # a service abandons in-flight work after 20 seconds
MIN_STABLE_UPTIME_SECONDS = 10
BASE_RESTART_DELAY_SECONDS = 0.1
MAX_RESTART_DELAY_SECONDS = 10
MAX_BACKOFF_EXPONENT = 10
CHILD_POLL_INTERVAL_SECONDS = 0.2
STOP_POLL_INTERVAL_SECONDS = 0.5
_PR_SET_PDEATHSIG = 1


@dataclass
class ChildProcess:
    name: str
    command: list[str]
    diagnose_exit: Callable[[int], str | None] = lambda process_id: None
    exit_cause: str | None = None  # from `diagnose_exit`, for the latest exit
    process: subprocess.Popen[bytes] | None = None
    started_at: float = 0
    early_exit_count: int = 0
    restart_at: float = 0


class Supervisor:
    """Children start in order, and the first (Redis) stops last."""

    def __init__(
        self, children: Sequence[ChildProcess], environment: Mapping[str, str], lock_descriptor: int
    ) -> None:
        self.children = children
        self._environment = environment
        self._lock_descriptor = lock_descriptor
        self._stop_requested = threading.Event()
        # Linux signals a child when the thread that started it ends, so one thread starts them all.
        self._thread = threading.Thread(target=self._supervise_children)

    def start_children(self) -> None:
        self._thread.start()

    def wait_until_stopped(self) -> None:
        # Not `join`, which marks the thread as ended if a signal handler raises during it.
        while self._thread.is_alive():
            time.sleep(STOP_POLL_INTERVAL_SECONDS)

    def stop_children(self) -> None:
        self._stop_requested.set()
        self._thread.join()

    def _supervise_children(self) -> None:
        try:
            while not self._stop_requested.is_set():
                for child in self.children:
                    self._ensure_running(child)
                self._stop_requested.wait(CHILD_POLL_INTERVAL_SECONDS)
        finally:
            _terminate_children(self.children[1:])
            _terminate_children(self.children[:1])

    def _ensure_running(self, child: ChildProcess) -> None:
        now = time.monotonic()
        # Exit status 0 also causes a restart, since no shutdown was requested.
        if child.process and (exit_status := child.process.poll()) is not None:
            child.exit_cause = child.diagnose_exit(child.process.pid)
            if now - child.started_at < MIN_STABLE_UPTIME_SECONDS:
                child.early_exit_count += 1
            else:
                child.early_exit_count = 0
            backoff_factor = 2 ** min(child.early_exit_count, MAX_BACKOFF_EXPONENT)
            delay = min(BASE_RESTART_DELAY_SECONDS * backoff_factor, MAX_RESTART_DELAY_SECONDS)
            child.process = None
            child.restart_at = now + delay
            message = f"{child.name} ended with status {exit_status}, and is being restarted."
            with suppress(OSError):  # standard error may be a file on a full disk
                print(*filter(None, [message, child.exit_cause]), file=sys.stderr)
        if not child.process and now >= child.restart_at:
            child.process = self._spawn_process(child.command)
            child.started_at = now

    def _spawn_process(self, command: list[str]) -> subprocess.Popen[bytes]:
        parent_pid = os.getpid()
        libc = ctypes.CDLL(None)

        def set_parent_death_signal() -> None:
            libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
            if os.getppid() != parent_pid:
                os._exit(1)

        return subprocess.Popen(
            command,
            env=self._environment,
            stdin=subprocess.DEVNULL,
            stdout=sys.stderr,
            pass_fds=[self._lock_descriptor],
            process_group=0,  # Ctrl-C reaches only the parent, which stops them in order
            preexec_fn=set_parent_death_signal if sys.platform == "linux" else None,
        )


def _terminate_children(children: Sequence[ChildProcess]) -> None:
    processes = [child.process for child in children if child.process]
    deadline = time.monotonic() + CHILD_STOP_TIMEOUT_SECONDS
    for process in processes:
        process.terminate()
    for process in processes:
        try:
            process.wait(max(0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
