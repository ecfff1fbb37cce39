"""Sending a reply, whole or as server-sent events, in any dialect."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

from pydantic_core import to_json
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from drystream.errors import DrystreamError
from drystream.gateway.body import read_body
from drystream.gateway.dialects.fields import GenerationFields
from drystream.gateway.output import Delta
from drystream.gateway.reply import Reply
from drystream.gateway.visit import visit_of
from drystream.messages import Json

logger = logging.getLogger("ray.serve")

_LARGE_BODY_BYTES = 2**18

_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),  # nginx would hold the stream back
]


def event(data: Json, name: str = "") -> bytes:
    line = b"data: " + to_json(data) + b"\n\n"
    return f"event: {name}\n".encode() + line if name else line


def json_response(
    content: Any, status: int = 200, headers: dict[str, str] | None = None
) -> Response:
    return Response(to_json(content), status, headers, media_type="application/json")


class Writer(ABC):
    """One reply's wire form."""

    keep_alive: ClassVar[bytes] = b": keep-alive\n\n"

    def __init__(self, body: GenerationFields, reply: Reply) -> None:
        self._wants_trace = body.dry_trace
        self._reply = reply
        self._unfinished = len(reply.choices)

    @abstractmethod
    def whole(self, choices: list[Delta]) -> Any: ...

    @property
    def is_slow(self) -> bool:
        """The next delta may take so long to write that it would hold up other streams."""
        return False

    def opening(self) -> bytes:
        return b""

    @abstractmethod
    def delta(self, delta: Delta) -> bytes: ...

    def closing(self) -> bytes:
        return b""

    @abstractmethod
    def failure(self, error: DrystreamError) -> bytes:
        """The last event of a stream that broke."""

    def _trace(self, entries: list[Json]) -> Json:
        return {"dry_trace": entries} if self._wants_trace else {}

    def _warnings(self) -> Json:
        return {"warnings": self._reply.warnings} if self._reply.warnings else {}

    def _warnings_if_last(self, delta: Delta) -> Json:
        """Call it once for each delta. Every client reads the event that ends the last choice."""
        if delta.finish:
            self._unfinished -= 1
        return {} if self._unfinished else self._warnings()


async def ask_in_turn(request: Request, method: str, *arguments: Any) -> Any:
    """No context limits these routes, so a few large bodies could keep every thread of the resolver for seconds."""
    visit = visit_of(request)
    if request.state.body_bytes < _LARGE_BODY_BYTES:
        return await visit.ask(method, *arguments)
    async with visit.service.large_body_turns:
        return await visit.ask(method, *arguments)


async def respond(
    request: Request,
    schema: type[GenerationFields],
    writer: Callable[[Any, Reply], Writer],
) -> Response:
    body = await read_body(request, schema)
    reply = await visit_of(request).reply(
        body.to_request(), request.headers.get("x-request-id", ""), body.stream
    )
    reply.warn(*body.notices(reply.prepared.inert))
    if body.stream:
        return _EventStream(reply, writer(body, reply))
    async with reply:
        choices, whole = await reply.whole(), writer(body, reply).whole
    # With logprobs or a trace a reply can run to a million objects, which must not hold up the streams.
    is_large = reply.prepared.jobs[0].logprobs is not None or any(
        choice.dry_trace for choice in choices
    )
    return json_response(
        await asyncio.to_thread(whole, choices) if is_large else whole(choices)
    )


class _EventStream(Response):
    """On a disconnect Serve cancels this task, which leaves the reply and so frees the engine."""

    def __init__(self, reply: Reply, writer: Writer) -> None:
        super().__init__()
        self._reply = reply
        self._writer = writer
        self._opening: bytes | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        writer = self._writer
        async with self._reply as reply:
            await send(
                {
                    "type": "http.response.start",
                    "status": 200,
                    "headers": list(_STREAM_HEADERS),
                }
            )
            try:
                async for deltas in reply.stream():
                    self._open()
                    body = (
                        await asyncio.to_thread(self._write, deltas)
                        if writer.is_slow
                        else self._write(deltas)
                    )
                    if body:
                        await self._send(send, body, more_body=True)
                ending = writer.closing()
            except DrystreamError as error:
                logger.warning("A stream broke with status %d.", error.status)
                self._open()
                ending = writer.failure(error)
            await self._send(send, ending, more_body=False)

    def _write(self, deltas: list[Delta]) -> bytes:
        if not deltas:
            return self._writer.keep_alive
        return b"".join(map(self._writer.delta, deltas))

    def _open(self) -> None:
        """Only the engine's first output tells how much of the prompt was cached, so the opening waits for that."""
        if self._opening is None:
            self._opening = self._writer.opening()

    async def _send(self, send: Send, body: bytes, more_body: bool) -> None:
        """The opening goes out with the first token, so that the first event is never early and empty."""
        if self._opening:
            body = self._opening + body
            self._opening = b""
        await send({"type": "http.response.body", "body": body, "more_body": more_body})
