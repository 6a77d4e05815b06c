"""Traces the papers that the gateway samples, in logs and in OpenTelemetry spans.

Span contexts are propagated as W3C `traceparent` strings. OpenTelemetry is imported only if an
exporter endpoint is configured.
"""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Literal, NamedTuple

import structlog

from paperwake.proto.v1.events_pb2 import TraceContext

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider

TRACEPARENT_HEADER = "traceparent"
_ENDPOINT_ENV_VARS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
SpanKind = Literal["INTERNAL", "SERVER", "CLIENT", "PRODUCER", "CONSUMER"]

# The parent span of any gRPC call that is made in the current context.
current_traceparent = ContextVar(TRACEPARENT_HEADER, default="")
_provider: TracerProvider | None = None

log = structlog.get_logger()


class SpanSpec(NamedTuple):
    traceparent: str  # empty to begin a trace
    attributes: Mapping[str, str]


def start_tracing(service: str) -> None:
    global _provider
    if not any(os.environ.get(variable) for variable in _ENDPOINT_ENV_VARS):
        return
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    # Not the global provider, through which libraries would export URLs that contain tokens.
    resource_attributes = {"service.name": service, "service.namespace": "paperwake"}
    _provider = TracerProvider(resource=Resource.create(resource_attributes))
    _provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))


def flush_spans() -> None:
    if _provider:
        _provider.force_flush()


@contextmanager
def start_spans(name: str, kind: SpanKind, span_specs: Sequence[SpanSpec]) -> Iterator[list[str]]:
    """Start one span for each of `span_specs`, and yield the traceparent to propagate for each.

    A gRPC call has one parent, so the batch's calls are children of the first recording span, and
    the later spans link to it.
    """
    if not _provider or not span_specs:
        yield [span_spec.traceparent for span_spec in span_specs]
        return
    from opentelemetry import trace
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    tracer = _provider.get_tracer("paperwake")
    propagator = TraceContextTextMapPropagator()
    spans = []
    traceparents = []
    links = list[trace.Link]()
    first_traceparent = ""
    for parent_traceparent, attributes in span_specs:
        parent_context = propagator.extract({TRACEPARENT_HEADER: parent_traceparent})
        carrier = dict[str, str]()
        span = tracer.start_span(name, parent_context, trace.SpanKind[kind], attributes, links)
        propagator.inject(carrier, trace.set_span_in_context(span))
        spans.append(span)
        traceparents.append(carrier.get(TRACEPARENT_HEADER, ""))
        if not first_traceparent and span.is_recording():
            links = [trace.Link(span.get_span_context())]
            first_traceparent = traceparents[-1]
    reset_token = current_traceparent.set(first_traceparent)
    try:
        yield traceparents
    except Exception as error:
        for span in spans:  # omit the message: it may contain an address
            span.set_status(trace.StatusCode.ERROR, type(error).__name__)
        raise
    finally:
        current_traceparent.reset(reset_token)
        for span in spans:
            span.end()


@contextmanager
def trace_stage(
    stage: str, kind: SpanKind, trace_contexts: Iterable[TraceContext]
) -> Iterator[list[TraceContext]]:
    """Run the block in a span for each distinct trace context, and yield the distinct contexts.

    All of `trace_contexts` are updated in place to have this stage as their parent, so copy them
    inside the block.
    """
    contexts_by_key = defaultdict(list)
    for trace_context in trace_contexts:
        contexts_by_key[trace_context.paper_id, trace_context.traceparent].append(trace_context)
    span_specs = [
        SpanSpec(parent_traceparent, {"paper.id": paper_id})
        for paper_id, parent_traceparent in contexts_by_key
    ]
    with start_spans(stage, kind, span_specs) as traceparents:
        for duplicates, traceparent in zip(contexts_by_key.values(), traceparents, strict=True):
            for trace_context in duplicates:
                trace_context.traceparent = traceparent
        yield [duplicates[0] for duplicates in contexts_by_key.values()]


def log_stage(stage: str, trace_contexts: Iterable[TraceContext]) -> None:
    for trace_context in trace_contexts:
        trace_fields = (
            {"trace_id": trace_context.traceparent.split("-")[1]}
            if trace_context.traceparent
            else {}
        )
        log.info(stage, paper=trace_context.paper_id, **trace_fields)
