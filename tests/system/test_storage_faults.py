import os
import re
import shlex
import signal
import subprocess
from contextlib import suppress

import redis

from paperwake.cli.local.ports import find_free_port
from paperwake.cli.local.redis_server import prepare_redis_command
from tests.support.small_disk import create_small_disk
from tests.support.system import build_environment, run_cli, run_system, wait_until

MIB = 2**20


def test_pushes_stop_before_the_disk_is_full_and_a_full_disk_is_named(tmp_path, monkeypatch):
    with create_small_disk(tmp_path) as disk:
        for name, value in disk.environment.items():
            monkeypatch.setenv(name, value)
        (tmp_path / "data").symlink_to(disk.path)
        with run_system(tmp_path, smtp_url="") as system:
            api = system.create_source_client()
            assert system.push_papers({"id": "stored", "title": "Stored in time"}) == ["added"]
            system.wait_for_empty_backlog()

            disk.fill(free_bytes=8 * MIB)
            wait_until(lambda: api.post("/papers", json=[]).status_code == 503)
            response = api.post("/papers", json={"id": "late", "title": "Too late"})
            assert response.status_code == 503
            assert "disk is nearly full" in response.json()["detail"]
            assert api.get("/papers/late").status_code == 404
            assert api.get("/papers/stored").is_success
            assert "disk is nearly full" in system.run_cli("doctor", status=1).stdout

            redis_process_id = system.get_child_pid("redis-server")
            disk.fill(free_bytes=0)
            with suppress(ProcessLookupError):  # it exits by itself at its next failed write
                os.kill(redis_process_id, signal.SIGKILL)
            wait_until(lambda: re.search("redis ended .* is full", system.read_log()))
            findings = system.run_cli("doctor", status=1).stdout
            (fault,) = re.findall("FAULT.*", findings)
            assert re.fullmatch("FAULT +Disk +The disk that holds .* is full; .*", fault)
        for command in ("up", "--port", system.port), ("doctor",):
            assert "is full; free space" in system.run_cli(*command, status=1).stderr

        disk.fill(free_bytes=40 * MIB)
        with run_system(tmp_path) as system:
            assert system.client.get("papers/stored")["state"] == "live"
            assert system.push_papers({"id": "late", "title": "Too late"}) == ["added"]


def test_a_write_that_fails_for_lack_of_space_is_no_traceback(tmp_path):
    (tmp_path / "system.draft").symlink_to("/dev/full")
    variables = build_environment(data=tmp_path, encoder="none")
    assert (
        "disk is full" in run_cli("up", "--port", find_free_port(), env=variables, status=1).stderr
    )


def test_up_names_the_command_that_repairs_a_zero_filled_append_only_file(tmp_path):
    def start_redis():
        port = find_free_port()
        server = subprocess.Popen(prepare_redis_command(tmp_path / "redis", port, "secret"))
        return server, redis.Redis(host="127.0.0.1", port=port, password="secret")

    server, client = start_redis()
    with server:
        try:
            wait_until(lambda: client.set("acknowledged", "value"))
        finally:
            server.kill()
    (increment_file,) = tmp_path.glob("redis/appendonlydir/*.incr.aof")
    intact_bytes = increment_file.read_bytes()
    variables = build_environment(data=tmp_path, encoder="none")
    for tail in bytes(4096), b"*3\r\n$3\r\nSET\r\ngarbage\r\n":
        increment_file.write_bytes(intact_bytes + tail)
        error_text = run_cli("up", "--port", find_free_port(), env=variables, status=1).stderr
        last_line = error_text.splitlines()[-1]
        assert last_line.startswith("redis cannot start. Redis's append-only file is damaged.")
        repair_command = shlex.split(re.search("`(.*?)`", last_line)[1])
        subprocess.run(repair_command, input=b"y\n", check=True, capture_output=True)
        assert increment_file.read_bytes() == intact_bytes

    (base_file,) = tmp_path.glob("redis/appendonlydir/*.base.rdb")
    base_file.write_bytes(base_file.read_bytes()[:20] + bytes(100))
    error_text = run_cli("up", "--port", find_free_port(), env=variables, status=1).stderr
    assert "`paperwake restore`" in error_text.splitlines()[-1]
