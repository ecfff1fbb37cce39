"""Sending a reply, whole or as server-sent events, in any dialect."""

import asyncio
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from pydantic_core import to_json
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from drystream.core.messages import Json
from drystream.errors import DrystreamError
from drystream.gateway.dialects.fields.chat import ChatFields
from drystream.gateway.dialects.fields.generation import GenerationFields
from drystream.gateway.dialects.fields.unread import BodyFields
from drystream.gateway.generation.reply import Reply
from drystream.gateway.http.body import read_body
from drystream.gateway.http.request_context import context_of
from drystream.gateway.output.pipeline import Delta
from drystream.gateway.output.warning import ReplyWarning
from drystream.ray_serve.link.listener import wait_for_reader

logger = logging.getLogger("ray.serve")

_LARGE_BODY_BYTES = 2**18
_MANY_DETAILS = 2**9
_COMMENT = b": keep-alive\n\n"
# More threads would write no faster, and would take the streams' turns with the GIL.
_SLOW_WRITES = ThreadPoolExecutor(1)

_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),  # nginx would hold the stream back
]


def event(data: Json, name: str = "") -> bytes:
    line = b"data: " + to_json(data) + b"\n\n"
    if name:
        return f"event: {name}\n".encode() + line
    return line


def json_response(
    content: Any, status: int = 200, headers: dict[str, str] | None = None
) -> Response:
    return Response(to_json(content), status, headers, media_type="application/json")


class Writer(ABC):
    """Puts one reply into a dialect's wire form."""

    def __init__(self, body: GenerationFields, reply: Reply) -> None:
        self._wants_trace = body.dry_trace
        self._reply = reply
        self._unfinished_choices = len(reply.choices)

    @abstractmethod
    def whole(self, choices: list[Delta]) -> Any: ...

    @property
    def is_slow(self) -> bool:
        """Whether writing the next delta could hold up other streams."""
        return False

    def opening(self) -> bytes:
        return b""

    @abstractmethod
    def delta(self, delta: Delta) -> bytes: ...

    def keep_alive(self) -> bytes:
        return _COMMENT

    def closing(self) -> bytes:
        return b""

    @abstractmethod
    def failure(self, error: DrystreamError) -> bytes:
        """The last event of a stream that broke."""

    def _trace(self, entries: list[Json]) -> Json:
        if not self._wants_trace:
            return {}
        return {"dry_trace": entries}

    def _notes(self) -> Json:
        """What every reply says about how its settings were applied."""
        notes: Json = {}
        sampling = self._reply.prepared.jobs[0].sampling
        if sampling.uses_dry:
            notes["dry_scope"] = sampling.dry_scope
        if self._reply.warnings:
            notes["warnings"] = self._reply.warnings
        return notes

    def _notes_if_last(self, delta: Delta) -> Json:
        """Notes go in the event that ends the last choice, which every client reads.

        This counts the finished choices, so call it once for each delta.
        """
        if delta.finish:
            self._unfinished_choices -= 1
        if self._unfinished_choices:
            return {}
        return self._notes()


def warnings_about(request: Request, body: BodyFields, *others: ReplyWarning) -> Json:
    """The `warnings` of a route that generates nothing."""
    warnings = [*body.key_warnings, *others]
    for warning in warnings:
        context_of(request).metrics.warned(warning.kind)
    if not warnings:
        return {}
    return {"warnings": [warning.text for warning in warnings]}


async def ask_in_turn(request: Request, method: str, *arguments: Any) -> Any:
    """Calls the resolver, and makes requests with large bodies take turns.

    No context size limits the routes that use this, so a few large bodies could
    keep every thread of the resolver busy for seconds.
    """
    context = context_of(request)
    if request.state.body_bytes < _LARGE_BODY_BYTES:
        return await context.ask(method, *arguments)
    async with context.service.large_body_turn(context.account):
        return await context.ask(method, *arguments)


async def ask_about_chat(request: Request, method: str, body: ChatFields) -> Any:
    chat = await context_of(request).view(body.to_chat(), request_id_of(request))
    return await ask_in_turn(request, method, chat)


def request_id_of(request: Request) -> str:
    return request.headers.get("x-request-id", "")


async def respond(
    request: Request,
    schema: type[GenerationFields],
    make_writer: Callable[[Any, Reply], Writer],
) -> Response:
    """Serves a generating route, from its body to its reply."""
    body = await read_body(request, schema)
    context = context_of(request)
    with body.naming_errors_as_sent():
        reply = await context.reply(body.to_request(), request_id_of(request))
    reply.warn(*body.warnings(reply.prepared.inert))
    if body.stream:
        return _EventStream(reply, make_writer(body, reply))

    async with reply:
        choices = await reply.whole()
        writer = make_writer(body, reply)
    # With logprobs or a trace, a reply can run to a million objects. Building them
    # must not hold up the streams.
    jobs = reply.prepared.jobs
    has_logprobs = any(job.logprobs is not None or job.scores_prompt for job in jobs)
    if has_logprobs or any(choice.dry_trace for choice in choices):
        return await asyncio.to_thread(lambda: json_response(writer.whole(choices)))
    return json_response(writer.whole(choices))


class _EventStream(Response):
    """A reply as server-sent events.

    On a disconnect Serve cancels the task, which exits the reply's context and so
    frees the engine.
    """

    def __init__(self, reply: Reply, writer: Writer) -> None:
        super().__init__()
        self._reply = reply
        self._writer = writer
        self._opening: bytes | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        writer = self._writer
        async with self._reply as reply:
            headers = list(_STREAM_HEADERS)
            start = {"type": "http.response.start", "status": 200, "headers": headers}
            await send(start)
            last_tokens = b""
            try:
                async for deltas in reply.stream():
                    self._prepare_opening()
                    if writer.is_slow or self._has_many_details(deltas):
                        writing = _SLOW_WRITES.submit(self._write, deltas)
                        body = await asyncio.wrap_future(writing)
                    else:
                        body = self._write(deltas)
                    if reply.is_finished:
                        # The last tokens share a write with the ending.
                        last_tokens = body
                    elif body:
                        await self._send(send, body, more_body=True)
                        reply.last_sent = time.monotonic()
                        await wait_for_reader()
                ending = writer.closing()
            except DrystreamError as error:
                logger.warning("A stream broke with status %d.", error.status)
                self._prepare_opening()
                ending = writer.failure(error)
            await self._send(send, last_tokens + ending, more_body=False)

    def _has_many_details(self, deltas: list[Delta]) -> bool:
        per_token = self._reply.details_per_token
        if not per_token:
            return False
        return sum(len(delta.tokens) for delta in deltas) * per_token > _MANY_DETAILS

    def _write(self, deltas: list[Delta]) -> bytes:
        body = b"".join(map(self._writer.delta, deltas))
        if not body and self._reply.seconds_until_keep_alive <= 0:
            return self._writer.keep_alive()
        return body

    def _prepare_opening(self) -> None:
        """Only the engine's first output tells how much of the prompt was cached."""
        if self._opening is None:
            self._opening = self._writer.opening()

    async def _send(self, send: Send, body: bytes, more_body: bool) -> None:
        """The opening waits for the first token, so no event comes early and empty."""
        if body == _COMMENT:
            # vLLM 0.32's benchmark strips the blank line from a write's end, and would
            # take the events that follow for more of the comment.
            self._opening = _COMMENT + (self._opening or b"").removeprefix(_COMMENT)
        elif self._opening:
            body = self._opening + body
            self._opening = b""
        await send({"type": "http.response.body", "body": body, "more_body": more_body})
