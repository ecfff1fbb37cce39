"""The API key and CORS. Plain ASGI, because Starlette's base middleware hides disconnects."""

import hmac

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from drystream.config import LiveConfig
from drystream.config.schema import key_digest
from drystream.errors import RequestError
from drystream.gateway.connection import SEND_TIMEOUT_HEADER
from drystream.gateway.dialects.errors import error_response
from drystream.gateway.page import page_response, route_of
from drystream.gateway.service import Service


class Guard:
    def __init__(self, app: ASGIApp, service: Service, key_from_environment: str | None) -> None:
        self._app = app
        self._service = service
        self._fallback_digest = None if key_from_environment is None else key_digest(key_from_environment)
        self._config: LiveConfig | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        config = self._service.config
        if config is not self._config:
            self._config, self._outermost = config, self._with_cors(config)

        async def send_and_note(message: Message) -> None:
            if message["type"] == "http.response.start":
                if message["status"] >= 400 and route_of(scope) != "/health":
                    self._service.metrics.refused(message["status"])
                message["headers"] = [*message["headers"], (SEND_TIMEOUT_HEADER, b"%g" % config.send_timeout)]
            await send(message)

        await self._outermost(scope, receive, send_and_note)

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
        """The playground's files need no key, since it is the page that asks for one."""
        if self._service.config.playground and (file := page_response(scope)):
            await file(scope, receive, send)
        else:
            await self._check_key(scope, receive, send)

    async def _check_key(self, scope: Scope, receive: Receive, send: Send) -> None:
        digest = self._service.config.api_key_sha256 or self._fallback_digest
        if digest is None or route_of(scope) == "/health" or _has_key(Headers(scope=scope), digest):
            await self._app(scope, receive, send)
        else:
            error = RequestError(
                "the API key is missing or wrong; send it as a Bearer token or in x-api-key", status=401
            )
            await error_response(route_of(scope), error)(scope, receive, send)


def _has_key(headers: Headers, digest: str) -> bool:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    offered = [headers.get("x-api-key", ""), token if scheme.lower() == "bearer" else ""]
    return any(key.strip() and hmac.compare_digest(key_digest(key), digest) for key in offered)
