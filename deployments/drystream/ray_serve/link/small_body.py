"""Reads a small request body in the proxy, so that it can travel with the call.

Otherwise the gateway fetches the body from the proxy, with three calls through Ray.
"""

import asyncio
from contextlib import suppress

from starlette.types import Message, Receive

SMALL_BODY = "drystream.body"
"""A key of the ASGI scope. It holds the whole body."""

# Encoding a larger prompt costs several times as much as fetching it.
_LARGEST_BYTES = 2**16
# The gateway has the time limits, so a slow client is soon handed over to it.
_LONGEST_WAIT_SECONDS = 0.05


async def read_ahead(receive: Receive) -> list[Message]:
    """The messages of a small body, or the first ones of a large or slow body."""
    messages = []
    size = 0
    with suppress(TimeoutError):
        async with asyncio.timeout(_LONGEST_WAIT_SECONDS):
            while size <= _LARGEST_BYTES:
                message = await receive()
                messages.append(message)
                size += len(message.get("body", b""))
                if not message.get("more_body"):
                    break
    return messages


def small_body(messages: list[Message]) -> bytes | None:
    """None unless these messages are the whole of a small body."""
    if not messages:
        return None
    last = messages[-1]
    if last["type"] != "http.request" or last.get("more_body"):
        return None
    body = b"".join(message.get("body", b"") for message in messages)
    if len(body) > _LARGEST_BYTES:
        return None
    return body
