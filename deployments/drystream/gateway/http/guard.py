"""Checks API keys, answers CORS, and opens a request's span.

This is plain ASGI, because Starlette's base middleware hides disconnects.
"""

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from drystream.config import LiveConfig
from drystream.errors import DrystreamError, RequestError
from drystream.gateway.dialects.common.errors import error_response, is_anthropic
from drystream.gateway.http.request_context import RequestContext
from drystream.gateway.http.request_span import RequestSpan
from drystream.gateway.keys import headers as key_headers
from drystream.gateway.models.catalog import Catalog
from drystream.gateway.playground.page import page_response, route_of
from drystream.gateway.proxy.connection import SEND_TIMEOUT_HEADER
from drystream.gateway.proxy.middleware import TRACE_HEADERS
from drystream.monitoring.tracing import span_of_call


class Guard:
    """Puts a `RequestContext` in the scope, or None if a required key is missing."""

    def __init__(self, app: ASGIApp, catalog: Catalog) -> None:
        self._app = app
        self._catalog = catalog
        self._config: LiveConfig | None = None
        self._outermost: ASGIApp = self._admit

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        config = self._catalog.config
        if config is not self._config:
            self._outermost = self._with_cors(config)
            self._config = config
        context = self._identify(Headers(scope=scope))
        scope["context"] = context

        async def send_and_note(message: Message) -> None:
            if message["type"] == "http.response.start":
                self._count_if_refused(scope, context, message["status"])
                if context and context.span:
                    context.span.note_status(message["status"])
                timeout_header = (SEND_TIMEOUT_HEADER, b"%g" % config.send_timeout)
                allowances = _allowance_headers(scope, context)
                message["headers"] = [*message["headers"], timeout_header, *allowances]
            elif context and not message.get("more_body"):
                # The client's next request may follow the last byte at once.
                context.leave()
            await send(message)

        if context is None:
            await self._outermost(scope, receive, send_and_note)
            return
        # Probes and scrapes would crowd the requests out of a collector.
        parent = scope.get(TRACE_HEADERS, {}) if scope["method"] == "POST" else None
        with span_of_call("POST", parent) as span:
            if span.is_recording():
                context.span = RequestSpan(span)
            try:
                await self._outermost(scope, receive, send_and_note)
            finally:
                context.leave()
                if context.span:
                    context.span.sum_up(scope)

    def _identify(self, headers: Headers) -> RequestContext | None:
        if not self._catalog.needs_key:
            return RequestContext(self._catalog)
        for offered in _offered_keys(headers):
            if account := self._catalog.find_account(offered):
                return RequestContext(self._catalog, account)
        return None

    def _count_if_refused(
        self, scope: Scope, context: RequestContext | None, status: int
    ) -> None:
        if status < 400 or _is_health_check(scope):
            return
        if context:
            context.metrics.refused(status)
        else:
            self._catalog.metrics.refused(status)

    def _with_cors(self, config: LiveConfig) -> ASGIApp:
        """CORS goes outside the key check, since a browser's preflight has no key."""
        if not config.allowed_origins:
            return self._admit
        return CORSMiddleware(
            self._admit,
            allow_origins=config.allowed_origins,
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
            expose_headers=["x-request-id", "retry-after", *key_headers.NAMES],
        )

    async def _admit(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app_for(scope)
        await app(scope, receive, send)

    def _app_for(self, scope: Scope) -> ASGIApp:
        if self._catalog.config.playground:
            # Its files need no key, since it is the page that asks for one.
            page = page_response(scope)
            if page:
                return page
        if _is_health_check(scope):
            return self._app
        try:
            _let_in(scope)
        except DrystreamError as error:
            return error_response(route_of(scope), error)
        return self._app


def _is_health_check(scope: Scope) -> bool:
    return route_of(scope) == "/health"


def _allowance_headers(
    scope: Scope, context: RequestContext | None
) -> list[tuple[bytes, bytes]]:
    if not (context and context.account.has_limits):
        return []
    for_anthropic = is_anthropic(route_of(scope))
    headers = key_headers.rate_limit_headers(context.verdict, for_anthropic)
    return Headers(headers).raw


def _offered_keys(headers: Headers) -> list[str]:
    keys = [headers.get("x-api-key", "")]
    scheme, _, token = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        keys.append(token)
    return keys


def _let_in(scope: Scope) -> None:
    context: RequestContext | None = scope["context"]
    if context is None:
        raise RequestError(
            "the API key is missing or wrong; "
            "send it as a Bearer token or in x-api-key",
            status=401,
        )
    # The metrics matter most when the server is too full for a request.
    if route_of(scope) != "/metrics":
        context.enter()
