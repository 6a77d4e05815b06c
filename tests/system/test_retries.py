"""The CLI behind a proxy that loses the response to a request which the gateway has carried out."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from paperwake.cli.api_client.client import ApiClient
from paperwake.shared.errors import UserError
from tests.support.system import build_environment, run_cli


class LossyHandler(BaseHTTPRequestHandler):
    def forward_request(self):
        proxy = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        response = httpx.request(
            self.command,
            proxy.gateway_url + self.path,
            content=body,
            headers=dict(self.headers),
            trust_env=False,
            timeout=60,
        )
        is_read = self.command == "GET"
        if not is_read:
            proxy.write_count += 1
        faults = proxy.read_faults if is_read else proxy.write_faults
        status = faults.pop(0) if faults else response.status_code
        if status == "disconnect":
            return
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(response.content)

    do_GET = do_POST = do_DELETE = forward_request


@pytest.fixture
def proxy(system):
    with ThreadingHTTPServer(("127.0.0.1", 0), LossyHandler) as server:
        server.gateway_url = system.api_url
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.key = system.data_directory.read_variables()["PAPERWAKE_API_KEY"]
        server.read_faults = []
        server.write_faults = []
        server.write_count = 0
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("fault", ["disconnect", 503])
def test_a_lost_response_creates_no_second_key(system, proxy, fault):
    name = f"lost-{fault}"
    proxy.read_faults = [503]
    proxy.write_faults = [fault]
    variables = build_environment(url=proxy.url, api_key=proxy.key)
    assert (
        "`paperwake keys list`" in run_cli("keys", "create", name, env=variables, status=1).stderr
    )
    assert system.client.delete(f"keys/{name}") == {"revoked": 1}


@pytest.mark.parametrize(
    ("method", "path"),
    [
        ("post", "model/trainings"),
        ("post", "model/rollbacks"),
        ("post", "model/taxonomy"),
        ("post", "authors/splits"),
        ("post", "mail/tests"),
        ("post", "study"),
        ("post", "sign-in-links"),
        ("post", "harvesters/name/run"),
        ("post", "dead-letters/replay"),
        ("post", "a-future-route"),
        ("delete", "keys/name"),
    ],
)
def test_a_non_idempotent_request_is_sent_once(proxy, method, path):
    proxy.gateway_url += "/no-such-prefix"  # so that the shared system does not change
    proxy.read_faults = [200]
    proxy.write_faults = ["disconnect"]
    with pytest.raises(UserError, match="may have taken effect"):
        getattr(ApiClient(proxy.url, proxy.key), method)(path)
    assert proxy.write_count == 1


def test_an_idempotent_request_is_retried(proxy):
    proxy.write_faults = [503, "disconnect"]
    record = {"id": "retried", "title": "Pushed three times", "published": "1990"}
    response = ApiClient(proxy.url, proxy.key).post(
        "papers", json=record, params={"backfill": True}
    )
    assert response["results"][0]["status"] == "unchanged"
    assert proxy.write_count == 3
