import json
import secrets
from itertools import groupby
from typing import Any

from fastapi import APIRouter
from starlette.requests import Request as HttpRequest
from starlette.responses import Response

from drystream.errors import DrystreamError
from drystream.events import Finish, Reasoning, Text, ToolCall
from drystream.gateway.body import read_body
from drystream.gateway.channels import Content
from drystream.gateway.dialects.anthropic_request import MessagesRequest
from drystream.gateway.dialects.errors import anthropic_error
from drystream.gateway.dialects.openapi import takes
from drystream.gateway.dialects.wire import (
    Writer,
    ask_in_turn,
    event,
    json_response,
    respond,
)
from drystream.gateway.output import Delta
from drystream.gateway.reply import Reply
from drystream.messages import Json

router = APIRouter(tags=["Anthropic"])


def _event(kind: str, **fields: Any) -> bytes:
    return event({"type": kind, **fields}, kind)


def _block(content: Content) -> Json:
    match content:
        case Reasoning(text):
            return {"type": "thinking", "thinking": text, "signature": ""}
        case Text(text):
            return {"type": "text", "text": text}
        case ToolCall(call_id, name, arguments):
            return {"type": "tool_use", "id": call_id, "name": name, "input": arguments}


def _block_and_delta(content: Content) -> tuple[Json, Json]:
    """The empty block that starts it, and what to add."""
    match content:
        case Reasoning(text):
            return _block(Reasoning("")), {"type": "thinking_delta", "thinking": text}
        case Text(text):
            return _block(Text("")), {"type": "text_delta", "text": text}
        case ToolCall(call_id, name, arguments):
            partial = json.dumps(arguments, ensure_ascii=False)
            return _block(ToolCall(call_id, name, {})), {
                "type": "input_json_delta",
                "partial_json": partial,
            }


def _ending(finish: Finish) -> Json:
    if finish.reason == "stop":
        return {
            "stop_reason": "stop_sequence" if finish.stop else "end_turn",
            "stop_sequence": finish.stop,
        }
    return {
        "stop_reason": "max_tokens" if finish.reason == "length" else "tool_use",
        "stop_sequence": None,
    }


class _MessageWriter(Writer):
    keep_alive = _event("ping")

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
        self._index = -1
        self._dry_trace: list[Json] = []
        """Clients know only Anthropic's own events, so it all goes into `message_delta`."""

    def whole(self, choices: list[Delta]) -> Any:
        (choice,) = choices
        assert choice.finish
        blocks: list[Json] = []
        for _, run in groupby(choice.events, type):
            part = Delta(0, list(run), [])
            merged = Text(part.text) if part.text else Reasoning(part.reasoning)
            blocks += list(map(_block, part.calls)) or [_block(merged)]
        message = self._message | {
            "content": blocks,
            "usage": self._usage(choice.finish.completion_tokens),
        }
        return (
            message
            | _ending(choice.finish)
            | self._trace(choice.dry_trace)
            | self._warnings()
        )

    def opening(self) -> bytes:
        return _event(
            "message_start", message=self._message | {"usage": self._usage(0)}
        )

    def delta(self, delta: Delta) -> bytes:
        events = b""
        self._dry_trace += delta.dry_trace
        for content in delta.events:
            block, addition = _block_and_delta(content)
            if block != self._open_block:
                events += self._close_block()
                self._open_block, self._index = block, self._index + 1
                events += _event(
                    "content_block_start", index=self._index, content_block=block
                )
            events += _event("content_block_delta", index=self._index, delta=addition)
        if delta.finish:
            events += self._close_block()
            usage = self._usage(delta.finish.completion_tokens)
            ours = self._trace(self._dry_trace) | self._warnings()
            events += _event(
                "message_delta", delta=_ending(delta.finish), usage=usage, **ours
            )
        return events

    def closing(self) -> bytes:
        return _event("message_stop")

    def failure(self, error: DrystreamError) -> bytes:
        return event(anthropic_error(error), "error")

    def _close_block(self) -> bytes:
        return (
            _event("content_block_stop", index=self._index) if self._open_block else b""
        )

    def _usage(self, output_tokens: int) -> Json:
        """Clients add the three input counts up, to know how full the context is."""
        (choice,) = self._reply.choices
        return {
            "input_tokens": len(choice.job.prompt) - choice.cached_tokens,
            "cache_read_input_tokens": choice.cached_tokens,
            "cache_creation_input_tokens": 0,
            "output_tokens": output_tokens,
        }


@router.post("/messages", openapi_extra=takes(MessagesRequest))
async def messages(request: HttpRequest) -> Response:
    return await respond(request, MessagesRequest, _MessageWriter)


@router.post("/messages/count_tokens", openapi_extra=takes(MessagesRequest))
async def count_tokens(request: HttpRequest) -> Response:
    body = await read_body(request, MessagesRequest)
    return json_response(
        {"input_tokens": await ask_in_turn(request, "count_tokens", body.to_chat())}
    )
