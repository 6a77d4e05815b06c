"""Fault injectors for the soak test."""

import os
import signal
import threading
from contextlib import suppress
from functools import partial

from paperwake.shared.service_registry import SERVICE_NAMES

# The longest exceeds every lease, so that another replica claims the paused process's work.
PAUSE_DURATIONS_SECONDS = 1, 1, 3, 12


def build_fault_injectors():
    """Return the injectors by name. Each takes the system and a random generator."""
    faults = {
        "kill everything": _kill_system,
        "pause everything": _pause_system,
        "publish a model": _publish_model,
    }
    for name in "redis-server", *(f"serve {service}" for service in SERVICE_NAMES):
        faults[f"kill {name}"] = partial(_kill_process, name)
        faults[f"pause {name}"] = partial(_pause_process, name)
    for name, response in (
        ("refuses", "451 4.3.0 later"),
        ("hangs", "hang"),
        ("drops the connection", "drop"),
    ):
        faults[f"the mail server {name}"] = partial(_set_smtp_failure, response)
    return faults


def _send_signal(pids, signal_number):
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, signal_number)


def _sample_pid(name, system, rng):
    pids = [pid for pid, command in system.get_child_processes().items() if name in command]
    return rng.sample(pids, min(len(pids), 1))


def _kill_process(name, system, rng):
    _send_signal(_sample_pid(name, system, rng), signal.SIGKILL)


def _suspend_processes(pids, seconds):
    _send_signal(pids, signal.SIGSTOP)
    threading.Timer(seconds, _send_signal, [pids, signal.SIGCONT]).start()


def _pause_process(name, system, rng):
    _suspend_processes(_sample_pid(name, system, rng), rng.choice(PAUSE_DURATIONS_SECONDS))


def _pause_system(system, rng):
    _suspend_processes(
        [system.process.pid, *system.get_child_processes()], rng.choice(PAUSE_DURATIONS_SECONDS)
    )


def _kill_system(system, rng):
    """Half of the time only `up` is killed, and its children must die with it."""
    _send_signal([system.process.pid], signal.SIGSTOP)
    _send_signal(
        [*rng.choice([system.get_child_processes(), []]), system.process.pid], signal.SIGKILL
    )
    system.process.wait()
    system.start_services()


def _publish_model(system, rng):
    system.client.post("model/rollbacks")


def _set_smtp_failure(response, system, rng):
    system.smtp_server.data_response = response
    threading.Timer(
        rng.uniform(2, 6), setattr, [system.smtp_server, "data_response", "250 OK"]
    ).start()
