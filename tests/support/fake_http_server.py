"""A local HTTP server that fakes an external service, with fault injection."""

import json
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit


class RecordedRequest(NamedTuple):
    path: str
    params: dict
    headers: dict
    body: bytes
    received_at: float


class StubResponse(NamedTuple):
    body: object = ""  # text, or a value to send as JSON
    status: int = 200
    headers: dict | None = None


class FakeHttpServer:
    """A context manager that serves on `url`. Subclasses implement `build_response`.

    `faults` maps a zero-based request index to a `StubResponse` that replaces the normal response,
    or to a function that is called first and may return one.
    """

    def __init__(self):
        self.requests = []
        self.faults = {}

    def build_response(self, request):
        raise NotImplementedError

    def __enter__(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _RequestHandler)
        self._server.owner = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.005], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def handle_request(self, request):
        fault = self.faults.get(len(self.requests))
        self.requests.append(request)
        return (fault() if callable(fault) else fault) or self.build_response(request)


class _RequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        request_body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        request = RecordedRequest(
            url.path, dict(parse_qsl(url.query)), self.headers, request_body, time.monotonic()
        )
        body, status, headers = self.server.owner.handle_request(request)
        body = (body if isinstance(body, str) else json.dumps(body)).encode()
        with suppress(ConnectionError):  # the client may have been killed
            self.send_response(status)
            for name, value in {"Content-Length": len(body), **(headers or {})}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *_):
        pass
