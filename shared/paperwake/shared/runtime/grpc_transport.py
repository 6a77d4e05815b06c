"""gRPC servers and channels. Every call carries a token derived from the system's secret."""

import asyncio
import hmac
import json
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from paperwake.shared.errors import UserError
from paperwake.shared.observability import tracing
from paperwake.shared.runtime.deadlines import RPC_TIMEOUTS
from paperwake.shared.runtime.retry import (
    format_error,
    is_transient_error,
    retry_transient_errors,
    timeout_multiplier,
)
from paperwake.shared.runtime.service_context import ServiceContext
from paperwake.shared.runtime.shutdown import shutdown
from paperwake.shared.settings import Settings

type RpcContext = grpc.aio.ServicerContext[Any, Any]

DEPENDENCY_RETRY_TIMEOUT_SECONDS = 4  # how long a request waits for an unavailable dependency
RPC_RETRY_TIMEOUT_SECONDS = 1.5  # exceeds the time that a channel takes to find a new replica
RPC_DRAIN_DELAY_SECONDS = 0.3  # for clients to see that a replica is shutting down
_TOKEN_HEADER = "paperwake-token"
_RETRY_INTERVAL_SECONDS = 0.1
_MAX_MESSAGE_BYTES = 512 * 2**20
_MESSAGE_SIZE_OPTIONS = [
    ("grpc.max_send_message_length", _MAX_MESSAGE_BYTES),
    ("grpc.max_receive_message_length", _MAX_MESSAGE_BYTES),
]
_SERVICE_CONFIG = {
    "loadBalancingConfig": [{"round_robin": {}}],
    "healthCheckConfig": {"serviceName": ""},
}
# gRPC's own threads answer pings without the GIL, so a busy process answers and a frozen one does
# not. A missed ping fails the connection's calls with UNAVAILABLE, and takes it out of rotation.
_PING_INTERVAL_MS = 1000
_PING_TIMEOUT_MS = 3000
_CONNECT_TIMEOUT_MS = 2000  # the kernel still accepts connections for a frozen process
# A trailer that keeps the retries of nested calls from multiplying.
_NO_RETRY_TRAILER = ("paperwake-retry", "no")


def create_channel(target: str, settings: Settings) -> grpc.aio.Channel:
    """Open a channel to `target`: `host:port`, or comma-separated IPv4 `address:port` pairs."""
    options = [
        *_MESSAGE_SIZE_OPTIONS,
        ("grpc.service_config", json.dumps(_SERVICE_CONFIG)),
        ("grpc.enable_http_proxy", 0),
        ("grpc.keepalive_time_ms", _PING_INTERVAL_MS),
        ("grpc.keepalive_timeout_ms", _PING_TIMEOUT_MS),
        ("grpc.http2.ping_timeout_ms", _PING_TIMEOUT_MS),
        ("grpc.http2.max_pings_without_data", 0),
        ("grpc.min_reconnect_backoff_ms", _CONNECT_TIMEOUT_MS),
        ("grpc.initial_reconnect_backoff_ms", 100),
        ("grpc.max_reconnect_backoff_ms", 500),
        ("grpc.dns_min_time_between_resolutions_ms", 500),
    ]
    target = f"ipv4:{target}" if "," in target else target
    interceptors = [_ClientInterceptor(_derive_token(settings))]
    if not (ca_path := settings.tls_ca or settings.tls_cert):
        return grpc.aio.insecure_channel(target, options, interceptors=interceptors)
    credentials = grpc.ssl_channel_credentials(ca_path.read_bytes())
    return grpc.aio.secure_channel(target, credentials, options, interceptors=interceptors)


async def serve_rpc[Servicer](
    context: ServiceContext,
    register_servicer: Callable[[Servicer, grpc.aio.Server], None],
    servicer: Servicer,
    wait_until_ready: Callable[[], Awaitable[object]] | None = None,
) -> None:
    """Serve `servicer` until cancelled.

    The health check reports NOT_SERVING, so clients avoid this replica, until `wait_until_ready`
    returns.
    """
    options = [
        *_MESSAGE_SIZE_OPTIONS,
        ("grpc.keepalive_permit_without_calls", 1),
        ("grpc.http2.min_ping_interval_without_data_ms", _PING_INTERVAL_MS // 2),
        ("grpc.http2.max_ping_strikes", 0),  # pings arrive in a burst after a pause
        ("grpc.so_reuseport", 0),  # otherwise two servers silently share a port
        ("grpc.max_connection_age_ms", 60_000),  # clients then resolve DNS for new replicas
    ]
    server = grpc.aio.server(
        options=options, interceptors=[_ServerInterceptor(_derive_token(context.settings))]
    )
    health_servicer = health.aio.HealthServicer()
    await health_servicer.set("", health_pb2.HealthCheckResponse.NOT_SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(health_servicer, server)
    register_servicer(servicer, server)
    try:
        _bind_port(server, f"{context.settings.host}:{context.port}", context.settings)
    except RuntimeError:
        raise UserError(f"Port {context.port} is taken; choose another with --port.") from None
    await server.start()

    async def mark_serving_when_ready() -> None:
        if wait_until_ready:
            await wait_until_ready()
        await health_servicer.set("", health_pb2.HealthCheckResponse.SERVING)
        await context.mark_ready()

    context.spawn_task(mark_serving_when_ready())
    try:
        with shutdown.track_in_flight():
            await shutdown.requested.wait()
            await health_servicer.enter_graceful_shutdown()
            await asyncio.sleep(RPC_DRAIN_DELAY_SECONDS)
        await asyncio.Event().wait()
    finally:
        await server.stop(grace=1)


async def retry_or_abort[Response](
    rpc_context: RpcContext, operation: Callable[[], Awaitable[Response]]
) -> Response:
    """Retry `operation` on transient errors, and abort with UNAVAILABLE if they persist.

    An unavailable dependency is retried for `DEPENDENCY_RETRY_TIMEOUT_SECONDS`. A busy one is
    retried until the caller's deadline, which cancels the nested calls too.
    """
    try:
        return await retry_transient_errors(
            operation, DEPENDENCY_RETRY_TIMEOUT_SECONDS, busy_seconds=math.inf
        )
    except Exception as error:
        if is_transient_error(error):
            # Other replicas have the same dependencies, so a retry helps only during shutdown.
            trailers = () if shutdown else (_NO_RETRY_TRAILER,)
            await rpc_context.abort(grpc.StatusCode.UNAVAILABLE, format_error(error), trailers)
        raise


def _bind_port(server: grpc.aio.Server, address: str, settings: Settings) -> None:
    if settings.tls_cert and settings.tls_key:
        key_and_certificate = settings.tls_key.read_bytes(), settings.tls_cert.read_bytes()
        server.add_secure_port(address, grpc.ssl_server_credentials([key_and_certificate]))
    else:
        server.add_insecure_port(address)


def _derive_token(settings: Settings) -> str:
    return hmac.new(settings.secret.get_secret_value().encode(), b"grpc", "sha256").hexdigest()


def _decode_method(method: str | bytes) -> str:
    return method.decode() if isinstance(method, bytes) else method


def _is_retryable(error: grpc.aio.AioRpcError) -> bool:
    trailers = tuple(error.trailing_metadata() or ())
    return error.code() == grpc.StatusCode.UNAVAILABLE and _NO_RETRY_TRAILER not in trailers


def _start_rpc_span(
    method: str | bytes, kind: tracing.SpanKind, traceparent: str
) -> AbstractContextManager[list[str]]:
    """Start a span if there is a `traceparent`, which only calls for sampled papers have."""
    name = _decode_method(method).lstrip("/")
    return tracing.start_spans(
        name, kind, [tracing.SpanSpec(traceparent, {})] if traceparent else []
    )


class _ClientInterceptor(grpc.aio.UnaryUnaryClientInterceptor):
    """Adds the token and the deadline, and retries on another replica if one is unavailable."""

    def __init__(self, token: str) -> None:
        self._token = token

    async def intercept_unary_unary(
        self, continuation: Any, client_call_details: Any, request: Any
    ) -> Any:
        with _start_rpc_span(
            client_call_details.method, "CLIENT", tracing.current_traceparent.get()
        ) as traceparents:
            metadata = grpc.aio.Metadata(
                (_TOKEN_HEADER, self._token),
                *((tracing.TRACEPARENT_HEADER, traceparent) for traceparent in traceparents),
            )
            get_timeout = RPC_TIMEOUTS[_decode_method(client_call_details.method)]
            timeout = client_call_details.timeout or get_timeout(request) * timeout_multiplier.get()
            details = client_call_details._replace(metadata=metadata, timeout=timeout)
            return await self._call_with_retries(continuation, details, request)

    async def _call_with_retries(self, continuation: Any, details: Any, request: Any) -> Any:
        retry_deadline = math.inf
        while True:
            call = await continuation(details, request)
            try:
                return await call
            except grpc.aio.AioRpcError as error:
                retry_deadline = min(retry_deadline, time.monotonic() + RPC_RETRY_TIMEOUT_SECONDS)
                if not _is_retryable(error) or time.monotonic() > retry_deadline:
                    raise
            await asyncio.sleep(_RETRY_INTERVAL_SECONDS)


class _ServerInterceptor(grpc.aio.ServerInterceptor):
    """Authenticates each call's token, and delays shutdown until accepted calls complete."""

    def __init__(self, token: str) -> None:
        self._token = token.encode()

    async def intercept_service(self, continuation: Any, handler_call_details: Any) -> Any:
        method = handler_call_details.method
        metadata = dict(handler_call_details.invocation_metadata)
        received_token = metadata.get(_TOKEN_HEADER, "").encode()
        if method.startswith("/grpc.health."):
            return await continuation(handler_call_details)
        if not hmac.compare_digest(received_token, self._token):
            return grpc.unary_unary_rpc_method_handler(_reject_unauthenticated)
        if not (handler := await continuation(handler_call_details)):
            return None

        async def handle_call(request: Any, rpc_context: RpcContext) -> Any:
            with (
                shutdown.track_in_flight(),
                _start_rpc_span(method, "SERVER", metadata.get(tracing.TRACEPARENT_HEADER, "")),
            ):
                return await handler.unary_unary(request, rpc_context)

        return grpc.unary_unary_rpc_method_handler(
            handle_call, handler.request_deserializer, handler.response_serializer
        )


async def _reject_unauthenticated(_: Any, rpc_context: Any) -> None:
    await rpc_context.abort(
        grpc.StatusCode.UNAUTHENTICATED, "PAPERWAKE_SECRET differs between services"
    )
