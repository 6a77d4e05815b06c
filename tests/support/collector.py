"""An OTLP receiver on loopback, which stores the spans that it receives."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


def get_otlp_attribute(message, name):
    return next(
        (attribute.value.string_value for attribute in message.attributes if attribute.key == name),
        None,
    )


@contextmanager
def run_otlp_collector():
    """Yield the endpoint URL and a list that collects (service, span) pairs."""
    spans = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            for resource_spans in ExportTraceServiceRequest.FromString(body).resource_spans:
                service = get_otlp_attribute(resource_spans.resource, "service.name")
                spans.extend(
                    (service, span) for scope in resource_spans.scope_spans for span in scope.spans
                )
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", spans
        finally:
            server.shutdown()
