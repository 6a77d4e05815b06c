"""A request that needs a frozen service gets a 503, and succeeds once the service resumes."""

import os
import signal
from contextlib import contextmanager

import pytest

from paperwake.shared.runtime.deadlines import READ_MODEL_TIMEOUT_SECONDS
from tests.support.portal import PortalClient
from tests.support.sample import SAMPLE_AUTHOR_IDS, SAMPLE_PAPERS
from tests.support.system import run_system, wait_until

# Shorter than the gRPC deadline, so that only keepalive can end a call in time.
TIMEOUT_SECONDS = READ_MODEL_TIMEOUT_SECONDS - 1


@pytest.fixture(scope="module")
def loaded_system(tmp_path_factory):
    with run_system(tmp_path_factory.mktemp("frozen")) as system:
        system.load_catalogue(SAMPLE_PAPERS, SAMPLE_AUTHOR_IDS[:1])
        yield system


@contextmanager
def freeze_service(system, service):
    pid = system.get_child_pid(f"serve {service}")
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


@pytest.mark.parametrize("service", ["profiler", "graph-walk", "ranker"])
def test_a_feed_read_gets_a_503(loaded_system, service):
    api = loaded_system.create_source_client()

    def read_feed():
        return api.post("feeds", json={"authors": SAMPLE_AUTHOR_IDS[:1]}, timeout=TIMEOUT_SECONDS)

    with freeze_service(loaded_system, service):
        assert read_feed().status_code == 503
    wait_until(lambda: read_feed().is_success)


def test_a_sign_up_and_a_portal_page_get_a_503(loaded_system):
    http = PortalClient(loaded_system, SAMPLE_AUTHOR_IDS[0]).http
    form = {"name": "Ada Lovelace", "email": "ada@example.org", "topics": "graphs"}
    with freeze_service(loaded_system, "profiler"):
        assert http.post("/join", data=form, timeout=TIMEOUT_SECONDS).status_code == 503
        assert http.get("/feed?top=7", timeout=TIMEOUT_SECONDS).status_code == 503
    wait_until(lambda: http.post("/join", data=form).is_success)
