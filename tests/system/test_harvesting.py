import os
import signal
import threading

from paperwake.shared.redis import keys
from paperwake.shared.repositories.harvesters import compute_harvester_key
from tests.support.oai_repository import FakeOaiRepository


def test_a_killed_harvester_resumes_without_a_gap(system):
    system.wait_for_empty_backlog()
    initial_count = system.get_status()["papers"]
    request_arrived = threading.Event()
    harvester_killed = threading.Event()
    with FakeOaiRepository(page_size=4) as repository:
        for number in range(12):
            repository.put_record(
                f"oai:kill:{number}", title=f"Ledger {number}", date=f"19{number + 10}"
            )
        repository.faults[2] = lambda: request_arrived.set() or (harvester_killed.wait(30) and None)
        system.run_cli("harvest", "add", "oai", repository.url, "--name", "killed")
        assert request_arrived.wait(30), system.read_log()
        os.kill(system.get_child_pid("serve harvester"), signal.SIGKILL)
        harvester_killed.set()
        # Expire the killed process's lease and throttle now, instead of in ten seconds.
        system.redis.zadd(
            keys.get_leases_key(keys.HARVEST_QUEUE), {compute_harvester_key("killed"): 0}
        )
        system.redis.delete(keys.get_host_throttle_key(repository.url.removeprefix("http://")))
        system.run_cli("harvest", "run", "killed", "--wait")
        tokens = [request.params.get("resumptionToken") for request in repository.requests]
        assert tokens[2] == tokens[3] is not None
        assert system.get_status()["papers"] == initial_count + 12
        assert "killed: last success" in system.run_cli("status").stdout

        # A harvested deletion leaves the shared catalogue as it was.
        for identifier in repository.records:
            repository.delete_record(identifier)
        system.run_cli("harvest", "run", "killed", "--wait")
        system.run_cli("harvest", "remove", "killed")
    assert (system.get_status()["papers"], system.get_status()["harvesters"]) == (initial_count, [])
