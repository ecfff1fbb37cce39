"""Receives a request's body, and gives up on one that is too large or too slow."""

import asyncio
from typing import NamedTuple

from starlette.requests import Request

from drystream.config import LiveConfig
from drystream.errors import RequestError

# The rest of send_timeout is for the refusal to reach the client.
_SILENT_SHARE_OF_TIMEOUT = 0.9
# A trickle is never silent, so the whole body has a deadline too. Every byte that
# arrives moves it a little.
_TIMEOUTS_FOR_A_BODY = 5
_SLOWEST_BYTES_A_SECOND = 1024


class SizeLimit(NamedTuple):
    max_bytes: int
    settings: str

    @classmethod
    def of(cls, config: LiveConfig, with_images: bool) -> "SizeLimit":
        if not with_images:
            return cls(config.max_body_bytes, "max_body_bytes")
        in_base64 = config.max_total_image_bytes * 4 // 3
        settings = "max_body_bytes, and max_total_image_bytes in base64"
        return cls(config.max_body_bytes + in_base64, settings)

    def check(self, size: int) -> None:
        if size > self.max_bytes:
            limit = f"{self.max_bytes} bytes ({self.settings})"
            raise RequestError(f"the body is over the limit of {limit}", status=413)


async def receive_body(
    request: Request, limit: SizeLimit, send_timeout: float
) -> bytearray:
    declared = request.headers.get("content-length", "")
    if declared.isdecimal():
        limit.check(int(declared))
    now = asyncio.get_running_loop().time
    longest_silence = _SILENT_SHARE_OF_TIMEOUT * send_timeout
    deadline = now() + _TIMEOUTS_FOR_A_BODY * send_timeout
    body = bytearray()
    try:
        async with asyncio.timeout(longest_silence) as timer:
            async for part in request.stream():
                limit.check(len(body) + len(part))
                body += part
                deadline += len(part) / _SLOWEST_BYTES_A_SECOND
                timer.reschedule(min(now() + longest_silence, deadline))
    except TimeoutError:
        message = (
            f"the body stalled or came too slowly, after {len(body)} bytes "
            f"(send_timeout is {send_timeout:g} s)"
        )
        raise RequestError(message, status=408) from None
    return body
