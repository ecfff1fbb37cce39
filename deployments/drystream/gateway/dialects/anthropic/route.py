"""Anthropic's Messages API."""

import secrets
from itertools import groupby
from typing import Any

from fastapi import APIRouter
from starlette.requests import Request as HttpRequest
from starlette.responses import Response

from drystream.core.messages import Json
from drystream.errors import DrystreamError
from drystream.events import Finish, Reasoning, Text
from drystream.gateway.dialects.anthropic.request import MessagesRequest
from drystream.gateway.dialects.anthropic.shapes import (
    MessageEvent,
    MessageReply,
    TokenCount,
)
from drystream.gateway.dialects.common.errors import anthropic_error
from drystream.gateway.dialects.common.openapi import shapes
from drystream.gateway.dialects.common.wire import (
    Writer,
    ask_about_chat,
    event,
    json_response,
    respond,
    warnings_about,
)
from drystream.gateway.generation.reply import Reply
from drystream.gateway.http.body import read_body
from drystream.gateway.output.channels import Arguments, Content
from drystream.gateway.output.pipeline import Delta

router = APIRouter(tags=["Anthropic"])


def _event(kind: str, **fields: Any) -> bytes:
    return event({"type": kind, **fields}, kind)


def _block(content: Content) -> Json:
    match content:
        case Reasoning(text):
            return {"type": "thinking", "thinking": text, "signature": ""}
        case Text(text):
            return {"type": "text", "text": text}
        case Arguments(call_id, name):
            return {"type": "tool_use", "id": call_id, "name": name, "input": {}}


def _block_and_delta(content: Content) -> tuple[Json, Json]:
    """Returns the empty block that a stream opens, and the delta that fills it."""
    match content:
        case Reasoning(text):
            return _block(Reasoning("")), {"type": "thinking_delta", "thinking": text}
        case Text(text):
            return _block(Text("")), {"type": "text_delta", "text": text}
        case Arguments(text=text):
            return _block(content), {"type": "input_json_delta", "partial_json": text}


def _whole_blocks(events: list[Content]) -> list[Json]:
    """Each run of text or of thought is a block, and so is each finished call.

    An unfinished one has none, since any `input` would be one that a client can run.
    """
    blocks: list[Json] = []
    for kind, group in groupby(events, type):
        run = Delta(0, list(group), [])
        if kind is Text:
            blocks.append(_block(Text(run.text)))
        elif kind is Reasoning:
            blocks.append(_block(Reasoning(run.reasoning)))
        for each in run.arguments:
            if each.call:
                blocks.append(_block(each) | {"input": each.call.arguments})
    return blocks


class _MessageWriter(Writer):
    def __init__(self, body: MessagesRequest, reply: Reply) -> None:
        super().__init__(body, reply)
        self._message: Json = {
            "id": f"msg_{secrets.token_hex(12)}",
            "type": "message",
            "role": "assistant",
            "model": reply.prepared.model_name,
            "content": [],
            "stop_reason": None,
            "stop_sequence": None,
        }
        self._open_block: Json | None = None
        self._block_index = -1
        self._dry_trace: list[Json] = []
        """Held for `message_delta`, since clients know only Anthropic's own events."""

    def whole(self, choices: list[Delta]) -> Any:
        (choice,) = choices
        assert choice.finish
        return {
            **self._message,
            "content": _whole_blocks(choice.events),
            "usage": self._usage(choice.finish.completion_tokens),
            **self._stop_fields(choice.finish),
            **self._trace(choice.dry_trace),
            **self._notes(),
        }

    def opening(self) -> bytes:
        message = self._message | {"usage": self._usage(0)}
        return _event("message_start", message=message)

    def delta(self, delta: Delta) -> bytes:
        events = b""
        self._dry_trace += delta.dry_trace
        for content in delta.events:
            block, addition = _block_and_delta(content)
            if block != self._open_block:
                events += self._stop_block()
                events += self._start_block(block)
            index = self._block_index
            events += _event("content_block_delta", index=index, delta=addition)
        if delta.finish:
            events += self._stop_block()
            events += self._message_delta(delta.finish)
        return events

    def closing(self) -> bytes:
        return _event("message_stop")

    def keep_alive(self) -> bytes:
        return _event("ping")

    def failure(self, error: DrystreamError) -> bytes:
        return event(anthropic_error(error), "error")

    def _start_block(self, block: Json) -> bytes:
        self._open_block = block
        self._block_index += 1
        index = self._block_index
        return _event("content_block_start", index=index, content_block=block)

    def _stop_block(self) -> bytes:
        if not self._open_block:
            return b""
        return _event("content_block_stop", index=self._block_index)

    def _message_delta(self, finish: Finish) -> bytes:
        return _event(
            "message_delta",
            delta=self._stop_fields(finish),
            usage=self._usage(finish.completion_tokens),
            **self._trace(self._dry_trace),
            **self._notes(),
        )

    def _stop_fields(self, finish: Finish) -> Json:
        if finish.reason == "stop":
            reason = "stop_sequence" if finish.stop else "end_turn"
            return {"stop_reason": reason, "stop_sequence": finish.stop}
        if finish.reason == "tool_calls":
            reason = "tool_use"
        elif self._filled_the_context(finish):
            reason = "model_context_window_exceeded"
        else:
            reason = "max_tokens"
        return {"stop_reason": reason, "stop_sequence": None}

    def _filled_the_context(self, finish: Finish) -> bool:
        prepared = self._reply.prepared
        allowed = prepared.jobs[0].sampling.max_tokens
        was_lowered = allowed != prepared.settings["max_tokens"]
        return was_lowered and finish.completion_tokens == allowed

    def _usage(self, output_tokens: int) -> Json:
        """Clients add the three input counts up, to know how full the context is."""
        (choice,) = self._reply.choices
        # The opening event counts nothing yet, though tokens have come.
        thought_tokens = min(choice.output.thought_tokens, output_tokens)
        return {
            "input_tokens": choice.job.prompt_tokens - choice.cached_tokens,
            "cache_read_input_tokens": choice.cached_tokens,
            "cache_creation_input_tokens": 0,
            "output_tokens": output_tokens,
            "output_tokens_details": {"thinking_tokens": thought_tokens},
        }


@router.post("/messages", **shapes(MessagesRequest, MessageReply, MessageEvent))
async def messages(request: HttpRequest) -> Response:
    return await respond(request, MessagesRequest, _MessageWriter)


@router.post("/messages/count_tokens", **shapes(MessagesRequest, TokenCount))
async def count_tokens(request: HttpRequest) -> Response:
    body = await read_body(request, MessagesRequest)
    tokens = await ask_about_chat(request, "tokenize_chat", body)
    return json_response({"input_tokens": len(tokens)} | warnings_about(request, body))
