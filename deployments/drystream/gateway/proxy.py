"""Runs inside Serve's HTTP proxy, and drops a client that has stopped reading.

Only the proxy can tell: Serve buffers a replica's output without bound, and never pushes back on it.
The gateway names its timeout in a header, so other applications behind the proxy are left alone.
"""

import asyncio

from starlette.middleware import Middleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

SEND_TIMEOUT_HEADER = b"x-drystream-send-timeout"


class DropStalledClients:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            connection = _Connection(receive, send)
            await self._app(scope, connection.receive, connection.send)
        else:
            await self._app(scope, receive, send)


class _Connection:
    def __init__(self, receive: Receive, send: Send) -> None:
        self._receive = receive
        self._send = send
        self._timeout: float | None = None
        self._stalled = asyncio.get_running_loop().create_future()

    async def receive(self) -> Message:
        """A stall is reported as a disconnect, on which Serve cancels the request."""
        message = asyncio.ensure_future(self._receive())
        try:
            await asyncio.wait([message, self._stalled], return_when=asyncio.FIRST_COMPLETED)
            return message.result() if message.done() else {"type": "http.disconnect"}
        finally:
            message.cancel()

    async def send(self, message: Message) -> None:
        if self._stalled.done():
            return
        if message["type"] == "http.response.start":
            headers = list(message.get("headers", []))
            self._timeout = next((float(value) for name, value in headers if name == SEND_TIMEOUT_HEADER), None)
            message["headers"] = [header for header in headers if header[0] != SEND_TIMEOUT_HEADER]
        try:
            async with asyncio.timeout(self._timeout):
                await self._send(message)
        except TimeoutError:
            self._stalled.set_result(None)


def middlewares() -> list[Middleware]:
    return [Middleware(DropStalledClients)]
