"""OpenTelemetry's variables. `tests/serving/api/test_traces.py` has the spans."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from opentelemetry.proto.collector.trace.v1 import (
    trace_service_pb2,
    trace_service_pb2_grpc,
)

from drystream.errors import ConfigError
from drystream.monitoring import tracing
from harness.servers.collector import Collector


@pytest.fixture
def start(monkeypatch):
    monkeypatch.setattr(tracing, "_provider", None)
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)

    def start(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        tracing.start_tracing("replica")

    yield start
    if tracing._provider:
        tracing._provider.shutdown()


def call():
    """Returns the headers that it would pass on."""

    async def run():
        with tracing.span_of_call("call", {}):
            headers = tracing.trace_headers()
        await tracing.flush_spans()
        return headers

    return asyncio.run(run())


def test_grpc_is_the_default_protocol(start):
    names = []

    class Receiver(trace_service_pb2_grpc.TraceServiceServicer):
        def Export(self, request, context):
            names.append(request.resource_spans[0].scope_spans[0].spans[0].name)
            return trace_service_pb2.ExportTraceServiceResponse()

    server = grpc.server(ThreadPoolExecutor(1))
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(Receiver(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        start(OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=f"http://127.0.0.1:{port}")
        call()
    finally:
        server.stop(None)
    assert names == ["call"]


def test_without_an_endpoint_nothing_is_traced(start):
    start(OTEL_EXPORTER_OTLP_ENDPOINT=" ")
    assert call() is None


@pytest.mark.parametrize(
    ("variables", "is_traced"),
    [
        ({}, True),
        ({"OTEL_TRACES_SAMPLER": "always_off"}, False),
        ({"OTEL_TRACES_EXPORTER": "none"}, False),
        ({"OTEL_SDK_DISABLED": "true"}, False),
    ],
)
def test_the_switches_act(start, variables, is_traced):
    collector = Collector()
    start(**collector.environment, **variables)
    assert (call() is not None) == is_traced
    assert len(collector.spans) == is_traced


def test_an_unknown_protocol_is_refused(start):
    with pytest.raises(ConfigError, match='"http/json" is not grpc or http/protobuf'):
        start(
            OTEL_EXPORTER_OTLP_ENDPOINT="http://127.0.0.1:1",
            OTEL_EXPORTER_OTLP_PROTOCOL="grpc",
            OTEL_EXPORTER_OTLP_TRACES_PROTOCOL="http/json",
        )
