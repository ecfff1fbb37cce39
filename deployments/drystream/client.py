"""A small client for a drystream server, which yields a chat reply as typed events."""

import json
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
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
        self._http = httpx.Client(**_connection(base_url, api_key, timeout))

    def chat(self, messages: Messages, **fields: Any) -> Iterator[Event]:
        """`fields` are those of `/v1/chat/completions`. Closing the iterator ends the generation."""
        reader = _Reader()
        with (
            _as_our_errors(self._http.base_url),
            self._http.stream("POST", _ROUTE, json=_body(messages, fields)) as reply,
        ):
            if not reply.is_success:
                reply.read()
                raise _refusal(reply)
            for data in reply.iter_bytes():
                yield from reader.feed(data)
        yield reader.finish()

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient:
    """As `Client`, for asyncio."""

    def __init__(
        self,
        base_url: str = DEFAULT_URL,
        *,
        api_key: str | None = None,
        timeout: float = 300,
    ) -> None:
        self._http = httpx.AsyncClient(**_connection(base_url, api_key, timeout))

    async def chat(self, messages: Messages, **fields: Any) -> AsyncIterator[Event]:
        reader = _Reader()
        with _as_our_errors(self._http.base_url):
            async with self._http.stream(
                "POST", _ROUTE, json=_body(messages, fields)
            ) as reply:
                if not reply.is_success:
                    await reply.aread()
                    raise _refusal(reply)
                async for data in reply.aiter_bytes():
                    for event in reader.feed(data):
                        yield event
        yield reader.finish()

    async def aclose(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


def _connection(base_url: str, api_key: str | None, timeout: float) -> dict[str, Any]:
    headers = {"Authorization": f"Bearer {api_key.strip()}"} if api_key else {}
    url = base_url.strip().rstrip("/").removesuffix("/v1")
    return {
        "base_url": url if "://" in url else f"http://{url}",
        "headers": headers,
        "timeout": timeout,
    }


def _body(messages: Messages, fields: dict[str, Any]) -> dict[str, Any]:
    if fields.get("n") not in (None, 1):
        raise RequestError("n: events describe one choice", "n")
    stream = {"stream": True, "stream_options": {"include_usage": True}}
    return {"messages": list(messages), "reasoning_format": "auto"} | fields | stream


@contextmanager
def _as_our_errors(url: httpx.URL) -> Iterator[None]:
    try:
        yield
    except httpx.ConnectError as error:
        raise UnavailableError(f"cannot reach {url}: {error}") from error
    except httpx.HTTPError as error:
        raise ServerError(f"the connection to {url} broke: {error!r}") from error


def _refusal(reply: httpx.Response) -> DrystreamError:
    message, field, status = reply.text, None, reply.status_code
    with suppress(
        ValueError, LookupError, TypeError
    ):  # a proxy on the way answers in its own form
        error = reply.json()["error"]
        message, field = error["message"], error["param"]
    if status in (OVERLOADED, 503):
        wait = reply.headers.get("retry-after", "")
        return UnavailableError(message, int(wait) if wait.isdecimal() else 5, status)
    return (
        RequestError(message, field, status) if status < 500 else ServerError(message)
    )


class _Reader:
    def __init__(self) -> None:
        self._partial_line = b""
        self._ending: dict[str, Any] | None = None
        self._usage: dict[str, int] | None = None
        self._warnings: list[str] = []
        self._dry_trace: list[dict[str, Any]] = []

    def feed(self, data: bytes) -> Iterator[Event]:
        # Split as bytes: httpx's own line reader also breaks at U+2028, which a reply may contain.
        *lines, self._partial_line = (self._partial_line + data).split(b"\n")
        for line in lines:
            if line.startswith(b"data: {"):
                yield from self._events(json.loads(line.removeprefix(b"data: ")))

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
                yield ToolCall(
                    call["id"],
                    call["function"]["name"],
                    json.loads(call["function"]["arguments"]),
                )
            if choice["finish_reason"]:
                self._ending = choice

    def finish(self) -> Finish:
        if not (self._ending and self._usage):
            raise ServerError("the stream ended before the reply did")
        ending, usage = self._ending, self._usage
        counts = usage["prompt_tokens"], usage["completion_tokens"]
        reasons = ending["finish_reason"], ending["stop_reason"]
        return Finish(
            *reasons, *counts, warnings=self._warnings, dry_trace=self._dry_trace
        )
