"""A receiver of OTLP over HTTP, on loopback, which keeps the spans that it gets."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
)

from harness.servers.server import eventually


class Collector:
    def __init__(self):
        self.spans = []
        self.exports = []
        """The headers and the body of each."""
        self._is_awake = threading.Event()
        self._is_awake.set()
        collector = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["content-length"]))
                collector.take(self.headers, body)
                self.send_response(200)
                self.end_headers()

            def log_message(self, *_):
                pass

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.environment = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
            "OTEL_BSP_SCHEDULE_DELAY": "300",
        }

    def take(self, headers, body):
        self.exports.append((headers, body))
        self._is_awake.wait()
        for group in ExportTraceServiceRequest.FromString(body).resource_spans:
            for scope in group.scope_spans:
                self.spans += [_plain(span, group.resource) for span in scope.spans]

    @contextmanager
    def frozen(self):
        self._is_awake.clear()
        try:
            yield
        finally:
            self._is_awake.set()

    def trace(self, request_id, *names):
        """The gateway's span and the others, once those of these names are there."""
        root = eventually(lambda: self._root(request_id))

        def others():
            spans = [span for span in self.spans if span.trace_id == root.trace_id]
            return [span for span in spans if span is not root]

        eventually(
            lambda: all(
                [span.name for span in others()].count(name) >= names.count(name)
                for name in names
            )
        )
        return root, others()

    def _root(self, request_id):
        for span in self.spans:
            if span.attributes.get("drystream.request_id") == request_id:
                return span
        return None


def _plain(span, resource):
    return SimpleNamespace(
        name=span.name,
        id=span.span_id.hex(),
        parent_id=span.parent_span_id.hex(),
        trace_id=span.trace_id.hex(),
        trace_state=span.trace_state,
        has_failed=span.status.code == span.status.STATUS_CODE_ERROR,
        attributes=_attributes(span),
        resource=_attributes(resource),
    )


def _attributes(owner):
    return {each.key: _value(each.value) for each in owner.attributes}


def _value(value):
    if value.HasField("array_value"):
        return [_value(each) for each in value.array_value.values]
    return getattr(value, value.WhichOneof("value"))
