"""A small client for a drystream server, which yields a chat reply as typed events."""

import json
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Self

import httpx

from drystream.errors import (
    OVERLOADED,
    DrystreamError,
    RequestError,
    ServerError,
    UnavailableError,
)
from drystream.events import Event, Finish, Reasoning, Text, ToolCall

DEFAULT_URL = "http://127.0.0.1:8000"
_ROUTE = "/v1/chat/completions"
Messages = Sequence[Mapping[str, Any]]


class Client:
    """`timeout` bounds a silence, not a reply: the server pings a quiet stream."""

    def __init__(
        self,
        base_url: str = DEFAULT_URL,
        *,
        api_key: str | None = None,
        timeout: float = 300,
    ) -> None:
        self._http = httpx.Client(**_http_options(base_url, api_key, timeout))

    def chat(self, messages: Messages, **fields: Any) -> Iterator[Event]:
        """Streams a reply. Closing the iterator ends the generation.

        `fields` are those of `/v1/chat/completions`.
        """
        body = _request_body(messages, fields)
        decoder = _EventDecoder()
        with (
            _as_our_errors(self._http.base_url),
            self._http.stream("POST", _ROUTE, json=body) as reply,
        ):
            if not reply.is_success:
                reply.read()
                raise _refusal(reply)
            for data in reply.iter_bytes():
                yield from decoder.feed(data)
        yield decoder.finish()

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient:
    """The same as `Client`, for asyncio."""

    def __init__(
        self,
        base_url: str = DEFAULT_URL,
        *,
        api_key: str | None = None,
        timeout: float = 300,
    ) -> None:
        self._http = httpx.AsyncClient(**_http_options(base_url, api_key, timeout))

    async def chat(self, messages: Messages, **fields: Any) -> AsyncIterator[Event]:
        body = _request_body(messages, fields)
        decoder = _EventDecoder()
        with _as_our_errors(self._http.base_url):
            async with self._http.stream("POST", _ROUTE, json=body) as reply:
                if not reply.is_success:
                    await reply.aread()
                    raise _refusal(reply)
                async for data in reply.aiter_bytes():
                    for event in decoder.feed(data):
                        yield event
        yield decoder.finish()

    async def aclose(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


def _http_options(base_url: str, api_key: str | None, timeout: float) -> dict[str, Any]:
    headers = {}
    if api_key:
        headers["Authorization"] = f"Bearer {api_key.strip()}"
    url = base_url.strip().rstrip("/").removesuffix("/v1")
    if "://" not in url:
        url = f"http://{url}"
    return {"base_url": url, "headers": headers, "timeout": timeout}


def _request_body(messages: Messages, fields: dict[str, Any]) -> dict[str, Any]:
    if fields.get("n") not in (None, 1):
        raise RequestError("n: events describe one choice", "n")
    defaults = {"messages": list(messages), "reasoning_format": "auto"}
    streaming = {"stream": True, "stream_options": {"include_usage": True}}
    return defaults | fields | streaming


@contextmanager
def _as_our_errors(url: httpx.URL) -> Iterator[None]:
    try:
        yield
    except httpx.ConnectError as error:
        raise UnavailableError(f"cannot reach {url}: {error}") from error
    except httpx.HTTPError as error:
        raise ServerError(f"the connection to {url} broke: {error!r}") from error


def _refusal(reply: httpx.Response) -> DrystreamError:
    status = reply.status_code
    message, field = _message_and_field(reply)
    if status in (OVERLOADED, 503):
        wait = reply.headers.get("retry-after", "")
        if wait.isdecimal():
            return UnavailableError(message, int(wait), status)
        return UnavailableError(message, status=status)
    if status < 500:
        return RequestError(message, field, status)
    return ServerError(message)


def _message_and_field(reply: httpx.Response) -> tuple[str, str | None]:
    try:
        error = reply.json()["error"]
        return error["message"], error["param"]
    except (ValueError, LookupError, TypeError):
        # A proxy on the way answers in its own form.
        return reply.text, None


class _EventDecoder:
    """Turns the bytes of one server-sent stream into events."""

    def __init__(self) -> None:
        self._partial_line = b""
        self._last_choice: dict[str, Any] | None = None
        self._call = ToolCall("", "", {})
        self._arguments = ""
        self._usage: dict[str, int] | None = None
        self._warnings: list[str] = []
        self._dry_trace: list[dict[str, Any]] = []

    def feed(self, data: bytes) -> Iterator[Event]:
        # httpx's own line reader also breaks at U+2028, which a reply may contain.
        *lines, self._partial_line = (self._partial_line + data).split(b"\n")
        for line in lines:
            if line.startswith(b"data: {"):
                chunk = json.loads(line.removeprefix(b"data: "))
                yield from self._events(chunk)

    def _events(self, chunk: dict[str, Any]) -> Iterator[Event]:
        if "error" in chunk:
            raise ServerError(chunk["error"]["message"])
        self._usage = chunk.get("usage")
        self._warnings += chunk.get("warnings", [])
        for choice in chunk["choices"]:
            self._dry_trace += choice.get("dry_trace", [])
            delta = choice["delta"]
            if delta.get("reasoning_content"):
                yield Reasoning(delta["reasoning_content"])
            if delta.get("content"):
                yield Text(delta["content"])
            for call in delta.get("tool_calls", []):
                yield from self._whole_call(call)
            if choice["finish_reason"]:
                self._last_choice = choice

    def _whole_call(self, piece: dict[str, Any]) -> Iterator[ToolCall]:
        """A long call comes in pieces. One that went wrong never becomes valid JSON."""
        if custom := piece.get("custom"):
            yield ToolCall(piece["id"], custom["name"], {"input": custom["input"]})
            return
        function = piece["function"]
        if "id" in piece:
            self._call = ToolCall(piece["id"], function["name"], {})
            self._arguments = ""
        self._arguments += function["arguments"]
        try:
            self._call.arguments = json.loads(self._arguments)
        except ValueError:
            return
        yield self._call

    def finish(self) -> Finish:
        if not (self._last_choice and self._usage):
            raise ServerError("the stream ended before the reply did")
        return Finish(
            reason=self._last_choice["finish_reason"],
            stop=self._last_choice["stop_reason"],
            prompt_tokens=self._usage["prompt_tokens"],
            completion_tokens=self._usage["completion_tokens"],
            warnings=self._warnings,
            dry_trace=self._dry_trace,
        )
