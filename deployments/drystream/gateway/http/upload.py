"""Receives a request's body, and gives up on one that is too large or too slow."""

import asyncio

from starlette.requests import Request

from drystream.errors import RequestError

# The rest of send_timeout is for the refusal to reach the client.
_SILENT_SHARE_OF_TIMEOUT = 0.9
# A trickle is never silent, so the whole body has a deadline too. Every byte that
# arrives moves it a little.
_TIMEOUTS_FOR_A_BODY = 5
_SLOWEST_BYTES_A_SECOND = 1024


async def receive_body(
    request: Request, max_bytes: int, send_timeout: float
) -> bytearray:
    declared = request.headers.get("content-length", "")
    if declared.isdecimal():
        check_size(int(declared), max_bytes)
    now = asyncio.get_running_loop().time
    longest_silence = _SILENT_SHARE_OF_TIMEOUT * send_timeout
    deadline = now() + _TIMEOUTS_FOR_A_BODY * send_timeout
    body = bytearray()
    try:
        async with asyncio.timeout(longest_silence) as timer:
            async for part in request.stream():
                check_size(len(body) + len(part), max_bytes)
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


def check_size(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        message = f"the body is over the limit of {max_bytes} bytes (max_body_bytes)"
        raise RequestError(message, status=413)
