"""SIGTERM, the probes, and a rolling restart."""

import os
import signal
import subprocess
from collections import defaultdict
from contextlib import ExitStack

import grpc
import httpx
import psutil
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from paperwake.cli.local.ports import find_free_port
from paperwake.shared.redis import keys
from tests.support.cluster import REDIS_TEST_PASSWORD, RedisTestNode
from tests.support.load import run_background_requests
from tests.support.portal import PortalClient
from tests.support.sample import SAMPLE_AUTHOR_IDS, SAMPLE_PAPERS, make_relevant_paper
from tests.support.system import PAPERWAKE_EXECUTABLE, build_environment, run_system, wait_until

SERVER_SERVICES = "gateway", "portal", "ranker", "graph-walk", "profiler"


def wait_for_exit(*pids):
    wait_until(lambda: not any(map(psutil.pid_exists, pids)))


def test_a_rolling_restart_of_every_service_fails_no_request(tmp_path):
    options = [argument for name in SERVER_SERVICES for argument in ("--scale", f"{name}=2")]
    with run_system(tmp_path, options) as system:
        system.load_catalogue(SAMPLE_PAPERS, SAMPLE_AUTHOR_IDS[:4])
        expected_replica_counts = dict.fromkeys(system.get_status()["services"], 1) | dict.fromkeys(
            SERVER_SERVICES, 2
        )
        wait_until(lambda: system.get_status()["services"] == expected_replica_counts)
        push_client = system.create_source_client()
        reader = system.create_source_client()
        portal_client = PortalClient(system, SAMPLE_AUTHOR_IDS[0])
        pushed = []
        replicas = defaultdict(list)
        for pid, command in system.get_child_processes().items():
            replicas[command.partition(" serve ")[2].partition(" ")[0]].append(pid)

        def push_paper(number):
            push_client.post(
                "papers", json=make_relevant_paper(SAMPLE_AUTHOR_IDS[0], f"new{number}")
            ).raise_for_status()
            pushed.append(number)

        def read_feeds(_):
            reader.post("feeds", json={"authors": SAMPLE_AUTHOR_IDS[:4]}).raise_for_status()

        with run_background_requests(
            push_paper, read_feeds, lambda _: portal_client.get_page("/feed"), interval_seconds=0.2
        ):
            for wave in (
                [replicas[name][0] for name in expected_replica_counts],
                [replicas[n][1] for n in SERVER_SERVICES],
            ):
                for pid in wave:
                    os.kill(pid, signal.SIGTERM)
                wait_for_exit(*wave)
                wait_until(lambda: system.get_status()["services"] == expected_replica_counts)
        system.wait_for_empty_backlog()
        assert system.get_status()["papers"] == len(SAMPLE_PAPERS) + len(pushed)
        assert "Traceback" not in system.read_log()


def test_sigterm_finishes_the_batch_and_the_mail_in_progress(empty_system):
    empty_system.load_catalogue(SAMPLE_PAPERS, SAMPLE_AUTHOR_IDS[:1])
    empty_system.subscribe_authors(SAMPLE_AUTHOR_IDS[0], cadence="instant")
    empty_system.smtp_server.response_delay_seconds = 2
    paper = make_relevant_paper(SAMPLE_AUTHOR_IDS[0], "in hand")
    ranker, graph_walk, notifier = (
        empty_system.get_child_pid(f"serve {n}") for n in ("ranker", "graph-", "notifier")
    )

    def get_pending_count():
        return empty_system.redis.xinfo_groups(keys.CHANGES)[0]["pending"]

    with grpc.insecure_channel(
        empty_system.data_directory.read_variables()["PAPERWAKE_RANKER"]
    ) as channel:
        health = HealthStub(channel).Watch(HealthCheckRequest(), timeout=60)
        assert next(health).status == HealthCheckResponse.SERVING
        os.kill(graph_walk, signal.SIGSTOP)  # so that the ranker cannot finish yet
        try:
            empty_system.push_papers(paper)
            wait_until(get_pending_count)
            os.kill(ranker, signal.SIGTERM)
            assert next(health).status == HealthCheckResponse.NOT_SERVING
            with pytest.raises(psutil.TimeoutExpired):
                psutil.Process(ranker).wait(2)
        finally:
            os.kill(graph_walk, signal.SIGCONT)
    wait_for_exit(ranker)
    assert not get_pending_count()

    # The server has accepted the mail, and the notifier still waits for its response.
    wait_until(lambda: empty_system.smtp_server.accepted_emails)
    os.kill(notifier, signal.SIGTERM)
    wait_for_exit(notifier)
    empty_system.flush_digests()
    assert len(empty_system.smtp_server.find_emails_with_paper(paper["title"])) == 1


def test_a_service_is_alive_throughout_and_ready_only_with_redis_and_until_it_stops(tmp_path):
    ports = []
    while len(ports) < 3:
        ports.append(find_free_port(ports))
    ops_port, redis_port, port = ports
    env = build_environment(
        redis_url=f"redis://:{REDIS_TEST_PASSWORD}@127.0.0.1:{redis_port}",
        ops_port=ops_port,
        drain_seconds=2,
        secret="secret",
        api_key="key",
    )

    def send_get(path, port=ops_port, **headers):
        return httpx.get(f"http://127.0.0.1:{port}{path}", headers=headers, trust_env=False)

    def get_status_code(path, port=ops_port):
        return send_get(path, port).status_code

    def wait_for_readiness(expected_status):
        wait_until(lambda: get_status_code("/readyz") == expected_status)
        assert get_status_code("/livez") == 200

    with ExitStack() as cleanup:
        gateway = subprocess.Popen(
            [PAPERWAKE_EXECUTABLE, "serve", "gateway", "--port", str(port)], env=env
        )
        cleanup.callback(gateway.kill)
        wait_for_readiness(503)
        cleanup.callback((redis := RedisTestNode(tmp_path, redis_port)).kill_process)
        wait_for_readiness(200)
        assert get_status_code("/other") == 404
        assert "\npaperwake_redis_up 1" in send_get("/metrics").text
        redis.kill_process()
        wait_for_readiness(503)
        for response in (
            send_get("/metrics"),
            send_get("/v1/metrics", port, Authorization="Bearer key"),
        ):
            assert "\npaperwake_redis_up 0" in response.text
            assert "\npaperwake_records_total{" in response.text
        cleanup.callback(RedisTestNode(tmp_path, redis_port).kill_process)
        wait_for_readiness(200)
        gateway.terminate()
        wait_for_readiness(503)
        assert get_status_code("/v1/status", port) == 401, "it still answers while it drains"
        assert gateway.wait(30) == 0
