"""The API keys and CORS. Plain ASGI, because Starlette's base middleware hides disconnects."""

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from drystream.config import LiveConfig
from drystream.errors import DrystreamError, RequestError
from drystream.gateway.catalog import Catalog
from drystream.gateway.connection import SEND_TIMEOUT_HEADER
from drystream.gateway.dialects.errors import error_response
from drystream.gateway.page import page_response, route_of
from drystream.gateway.visit import Visit


class Guard:
    """It puts the request's `Visit` in the scope, or None if the request lacks a key that it needs."""

    def __init__(self, app: ASGIApp, catalog: Catalog) -> None:
        self._app = app
        self._catalog = catalog
        self._config: LiveConfig | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        config = self._catalog.config
        if config is not self._config:
            self._config, self._outermost = config, self._with_cors(config)
        visit = scope["visit"] = self._identify(Headers(scope=scope))

        async def send_and_note(message: Message) -> None:
            if message["type"] == "http.response.start":
                if message["status"] >= 400 and route_of(scope) != "/health":
                    (visit or self._catalog).metrics.refused(message["status"])
                message["headers"] = [
                    *message["headers"],
                    (SEND_TIMEOUT_HEADER, b"%g" % config.send_timeout),
                ]
            elif visit and not message.get("more_body"):
                visit.leave()  # before the last byte, which the client's next request may follow at once
            await send(message)

        try:
            await self._outermost(scope, receive, send_and_note)
        finally:
            if visit:
                visit.leave()

    def _identify(self, headers: Headers) -> Visit | None:
        if not self._catalog.needs_key:
            return Visit(self._catalog)
        scheme, _, token = headers.get("authorization", "").partition(" ")
        for offered in (
            headers.get("x-api-key", ""),
            token if scheme.lower() == "bearer" else "",
        ):
            if found := self._catalog.find_key(offered):
                return Visit(self._catalog, *found)
        return None

    def _with_cors(self, config: LiveConfig) -> ASGIApp:
        """CORS goes outside the key check: a browser sends no key with its preflight."""
        if not config.allowed_origins:
            return self._admit
        return CORSMiddleware(
            self._admit,
            allow_origins=config.allowed_origins,
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
            expose_headers=["x-request-id", "retry-after"],
        )

    async def _admit(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._app_for(scope)(scope, receive, send)

    def _app_for(self, scope: Scope) -> ASGIApp:
        """The playground's files need no key, since it is the page that asks for one."""
        if self._catalog.config.playground and (file := page_response(scope)):
            return file
        try:
            if route_of(scope) != "/health":
                _let_in(scope["visit"])
        except DrystreamError as error:
            return error_response(route_of(scope), error)
        return self._app


def _let_in(visit: Visit | None) -> None:
    if visit is None:
        raise RequestError(
            "the API key is missing or wrong; send it as a Bearer token or in x-api-key",
            status=401,
        )
    visit.enter()
