"""A reply that is many times the size of its request.

It is made only as fast as the client reads it.
"""

import asyncio
from collections.abc import Iterator

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from drystream.gateway.proxy.connection import OFFERS_RECEIPTS, RECEIPTS_HEADER

_MOST_UNREAD_PARTS = 8


class LargeJsonReply(Response):
    def __init__(self, parts: Iterator[bytes]) -> None:
        super().__init__()
        self._parts = parts

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        paced = OFFERS_RECEIPTS in scope
        headers = [(b"content-type", b"application/json")]
        if paced:
            headers.append((RECEIPTS_HEADER, b"1"))
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        for count, part in enumerate(self._parts, start=1):
            await send({"type": "http.response.body", "body": part, "more_body": True})
            await asyncio.sleep(0)  # Lets the streams have their turn.
            if paced and count >= _MOST_UNREAD_PARTS:
                receipt = await receive()
                if receipt["type"] == "http.disconnect":
                    return
        await send({"type": "http.response.body"})
