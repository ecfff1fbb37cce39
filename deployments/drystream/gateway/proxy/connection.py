"""One request's connection, as Serve's proxy sees it.

Only the proxy can tell that a client has stopped reading, reads slowly, or is answered
before it has sent its body: Serve buffers a replica's output without bound. The gateway
says what it wants in two headers of its reply, which the client does not see.
"""

import asyncio
from collections import deque
from contextlib import suppress
from http import HTTPStatus

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from drystream.ray_serve.link.caller import ending_its_calls
from drystream.ray_serve.link.small_body import SMALL_BODY, read_ahead, small_body

SEND_TIMEOUT_HEADER = b"x-drystream-send-timeout"
RECEIPTS_HEADER = b"x-drystream-receipts"
"""Asks for a message from `receive` whenever a part of the reply has been sent."""
OFFERS_RECEIPTS = "drystream.receipts"
"""A key of the scope. It is missing if the body is small, or our middleware is off."""

_RECEIPT = {"type": "http.request", "body": b"", "more_body": False}
_DISCONNECT = {"type": "http.disconnect"}
_LINGER_SECONDS = 30
_LINGER_SILENCE_SECONDS = 1


class Connection:
    def __init__(
        self, receive: Receive, send: Send, reply_headers: dict[bytes, bytes]
    ) -> None:
        self._receive = receive
        self._send = send
        self._reply_headers = reply_headers
        self._read_ahead: deque[Message] = deque()
        self._own_messages: asyncio.Queue[Message] = asyncio.Queue()
        self._timeout: float | None = None
        self._wants_receipts = False
        self._body_is_whole = False
        self._lingers = False
        self._stalled = False

    async def serve(self, app: ASGIApp, scope: Scope) -> None:
        messages = await read_ahead(self._receive_from_client)
        # Serve gets them too, for a gateway that is reached without a link.
        self._read_ahead.extend(messages)
        body = small_body(messages)
        if body is None:
            scope = {**scope, OFFERS_RECEIPTS: True}
        else:
            scope = {**scope, SMALL_BODY: body}
        with ending_its_calls():
            await app(scope, self.receive, self.send)
        if self._lingers and not self._stalled:
            await self._discard_body()
            await self._send_in_time({"type": "http.response.body"})

    async def receive(self) -> Message:
        if self._read_ahead:
            return self._read_ahead.popleft()
        from_client = asyncio.ensure_future(self._receive_from_client())
        from_us = asyncio.ensure_future(self._own_messages.get())
        try:
            either = [from_client, from_us]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if not from_client.done():
                return from_us.result()
            if from_us.done():
                self._own_messages.put_nowait(from_us.result())
            return from_client.result()
        finally:
            from_client.cancel()
            from_us.cancel()

    async def send(self, message: Message) -> None:
        if self._stalled:
            return
        if message["type"] == "http.response.start":
            await self._send_in_time(self._start_reply(message))
        elif self._lingers:
            await self._send_in_time({**message, "more_body": True})
        else:
            await self._send_in_time(message)
            if self._wants_receipts:
                self._own_messages.put_nowait(_RECEIPT)

    async def _receive_from_client(self) -> Message:
        message = await self._receive()
        self._body_is_whole = not message.get("more_body")
        return message

    def _start_reply(self, message: Message) -> Message:
        headers = message.get("headers", [])
        by_name = dict(headers)
        if SEND_TIMEOUT_HEADER in by_name:
            self._timeout = float(by_name[SEND_TIMEOUT_HEADER])
        self._wants_receipts = RECEIPTS_HEADER in by_name
        if not self._body_is_whole:
            # Otherwise the server would wait for the rest of the body for ever.
            self._reply_headers[b"connection"] = b"close"
            self._lingers = message["status"] != HTTPStatus.REQUEST_TIMEOUT
        dropped = {SEND_TIMEOUT_HEADER, RECEIPTS_HEADER, *self._reply_headers}
        kept = [(name, value) for name, value in headers if name not in dropped]
        return {**message, "headers": [*kept, *self._reply_headers.items()]}

    async def _send_in_time(self, message: Message) -> None:
        try:
            async with asyncio.timeout(self._timeout):
                await self._send(message)
        except TimeoutError:
            self._stalled = True
            self._own_messages.put_nowait(_DISCONNECT)  # Serve then cancels the request

    async def _discard_body(self) -> None:
        """Closing on a client that still sends is a reset, which can lose the reply."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_LINGER_SECONDS):
                while not self._body_is_whole:
                    await asyncio.wait_for(self.receive(), _LINGER_SILENCE_SECONDS)
