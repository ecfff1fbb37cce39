"""OpenTelemetry's spans, set up by its standard variables.

The provider and the current span are ours, and not the process's. Serve and vLLM put
the text of exceptions into their spans, and that text may quote a client.
"""

import asyncio
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from importlib import import_module
from importlib.metadata import version

from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.trace import (
    INVALID_SPAN,
    Span,
    SpanKind,
    StatusCode,
    set_span_in_context,
)
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from drystream.errors import ConfigError, RequestError, show

TraceHeaders = Mapping[str, str | Sequence[str]]
"""`traceparent` and `tracestate`."""

_EXPORTERS = {
    "grpc": "opentelemetry.exporter.otlp.proto.grpc.trace_exporter",
    "http/protobuf": "opentelemetry.exporter.otlp.proto.http.trace_exporter",
}
_SECONDS_TO_FLUSH = 2
_PROPAGATOR = TraceContextTextMapPropagator()
_NO_SPAN = nullcontext(INVALID_SPAN)

_provider: TracerProvider | None = None
_current = ContextVar[Span]("span", default=INVALID_SPAN)


def start_tracing(replica_id: str) -> None:
    """Does nothing unless an endpoint is set."""
    global _provider
    is_declined = os.environ.get("OTEL_TRACES_EXPORTER", "").strip().lower() == "none"
    if is_declined or not _otlp_variable("ENDPOINT"):
        return
    defaults = {
        "service.name": "drystream",
        "service.version": version("drystream"),
        "service.instance.id": replica_id,
    }
    resource = Resource.create(defaults).merge(OTELResourceDetector().detect())
    _provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    _provider.add_span_processor(BatchSpanProcessor(_exporter()))


def _exporter() -> SpanExporter:
    protocol = _otlp_variable("PROTOCOL") or "grpc"
    if protocol.lower() not in _EXPORTERS:
        raise ConfigError(
            f"OTEL_EXPORTER_OTLP_PROTOCOL: {show(protocol)} is not "
            "grpc or http/protobuf"
        )
    module = import_module(_EXPORTERS[protocol.lower()])
    exporter: SpanExporter = module.OTLPSpanExporter()
    return exporter


def _otlp_variable(name: str) -> str:
    for_traces = os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}", "").strip()
    return for_traces or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}", "").strip()


async def flush_spans() -> None:
    """For a replica that is about to be killed."""
    if _provider:
        flushing = asyncio.to_thread(_provider.force_flush)
        with suppress(TimeoutError):
            await asyncio.wait_for(flushing, _SECONDS_TO_FLUSH)


def span_of_call(
    name: str, parent: TraceHeaders | None
) -> AbstractContextManager[Span]:
    """Continues the trace of `parent`, or starts one if that holds no valid trace.

    With None, the call is not traced.
    """
    if _provider is None or parent is None:
        return _NO_SPAN
    tracer = _provider.get_tracer("drystream")
    span = tracer.start_span(name, _PROPAGATOR.extract(parent), SpanKind.SERVER)
    return _running(span)


@contextmanager
def _running(span: Span) -> Iterator[Span]:
    # It is not reset: a call has a task of its own, and another may close its stream.
    _current.set(span)
    try:
        yield span
    except Exception as error:
        note_error(span, error)
        raise
    finally:
        span.end()


def current_span() -> Span:
    return _current.get()


def trace_headers() -> TraceHeaders | None:
    """For a call to another deployment. None unless this request is being recorded."""
    span = _current.get()
    if not span.is_recording():
        return None
    headers: dict[str, str] = {}
    _PROPAGATOR.inject(headers, set_span_in_context(span))
    return headers


def note_error(span: Span, error: Exception) -> None:
    """Only its class is told. A client's mistake is no failure of the server."""
    span.set_attribute("error.type", type(error).__name__)
    if not isinstance(error, RequestError):
        span.set_status(StatusCode.ERROR)
