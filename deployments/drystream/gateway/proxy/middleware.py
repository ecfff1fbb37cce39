"""Runs inside Serve's HTTP proxy, and does for the gateway what a replica cannot do.

It keeps Serve's control headers from clients, answers while the gateway has no route,
and watches the connection. Requests for other applications pass untouched.
"""

import re
from functools import partial
from typing import Any

from starlette.middleware import Middleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from drystream.errors import UnavailableError
from drystream.gateway.dialects.common.errors import error_response
from drystream.gateway.proxy.connection import Connection
from drystream.gateway.proxy.connection_age import ConnectionAges

# With no route to go by, only its path says that a request is ours. The application may
# have had a prefix.
GATEWAY_PATH = re.compile(
    r"/((v1/)?(chat/completions|responses|models|messages|messages/count_tokens)"
    r"|(v1/)?embeddings|(v[12]/)?rerank"
    r"|v1/completions|v1/models/.+|completions?|tokenize|detokenize|apply-template"
    r"|props|health|replicas|docs|openapi\.json|breakers|version|metrics)$"
    r"|^/$"  # the playground
)

# These are all that the gateway reads. Serve obeys some others, which turn off
# cancelling, set a timeout, pin a replica or join a trace. A node's environment can
# rename one of those, so a list of the headers to drop would not do.
_PASSED_HEADERS = frozenset(
    {
        b"host",
        b"content-length",
        b"authorization",
        b"x-api-key",
        b"origin",
        b"access-control-request-method",
        b"access-control-request-headers",
        b"access-control-request-private-network",
    }
)
TRACE_HEADERS = "drystream.trace"
"""A key of the ASGI scope. There the gateway finds them, and Serve does not."""
_PROXY_HEALTH_PATH = "/-/healthz"
_REQUEST_ID = b"x-request-id"
# The ID travels with every chunk of the engine's output.
_LONGEST_REQUEST_ID = 128

_Headers = list[tuple[bytes, bytes]]


class GatewayMiddleware:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._routes = _route_table(app)
        self._ages = ConnectionAges()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] == _PROXY_HEALTH_PATH:
            # KubeRay keeps its connection open, and a leaving head would wait for it.
            await self._app(scope, receive, partial(_send_and_close, send))
            return
        app = self._app_for(scope["path"].removeprefix(scope["root_path"]))
        if app is None:
            await self._app(scope, receive, send)
            return
        request_id = dict(reversed(scope["headers"])).get(_REQUEST_ID)
        scope[TRACE_HEADERS] = _trace_headers(scope["headers"])
        scope["headers"] = _passed_headers(scope["headers"], request_id)
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        reply_headers = {}
        if request_id:
            reply_headers[_REQUEST_ID] = request_id
        if self._ages.is_last_request(scope["client"]):
            reply_headers[b"connection"] = b"close"
        await Connection(receive, send, reply_headers).serve(app, scope)

    def _app_for(self, path: str) -> ASGIApp | None:
        """None if the request is not the gateway's."""
        if route := self._routes.match_route(path):
            _, handle, _ = route
            if handle.deployment_name == "gateway":
                return self._app
            return None
        gateway_is_elsewhere = any(
            deployment.name == "gateway" for deployment in self._routes.endpoints
        )
        own_path = GATEWAY_PATH.search(path)
        if own_path is None or gateway_is_elsewhere:
            return None
        error = UnavailableError("the server is starting or shutting down")
        return error_response(own_path[0], error)


def _passed_headers(headers: _Headers, request_id: bytes | None) -> _Headers:
    passed = [(name, value) for name, value in headers if name in _PASSED_HEADERS]
    if request_id:
        # Serve fails on an ID that is not UTF-8.
        plain_id = request_id[:_LONGEST_REQUEST_ID].decode("ascii", "ignore")
        passed.append((_REQUEST_ID, plain_id.encode()))
    return passed


def _trace_headers(headers: _Headers) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for name, value in headers:
        if name in (b"traceparent", b"tracestate"):
            found.setdefault(name.decode(), []).append(value.decode("latin-1"))
    return found


async def _send_and_close(send: Send, message: Message) -> None:
    if message["type"] == "http.response.start":
        headers = [*message["headers"], (b"connection", b"close")]
        message = {**message, "headers": headers}
    await send(message)


def _route_table(app: Any) -> Any:
    """Serve has no public route table. It is in the proxy, the innermost ASGI app."""
    while not hasattr(app, "proxy_router"):
        app = getattr(app, "_app", None) or app.app
    return app.proxy_router


def middlewares() -> list[Middleware]:
    return [Middleware(GatewayMiddleware)]
