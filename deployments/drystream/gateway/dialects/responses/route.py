"""OpenAI's Responses API, with no state."""

import secrets
import time
from collections.abc import Iterable, Iterator
from typing import Any

from fastapi import APIRouter
from starlette.requests import Request as HttpRequest
from starlette.responses import Response

from drystream.core.messages import Json
from drystream.errors import DrystreamError
from drystream.events import Finish, Text
from drystream.gateway.dialects.common.errors import openai_error
from drystream.gateway.dialects.common.openapi import shapes
from drystream.gateway.dialects.common.wire import Writer, event, respond
from drystream.gateway.dialects.responses.output_items import (
    CallItem,
    CustomCallItem,
    FunctionCallItem,
    MessageItem,
    OutputItem,
    ReasoningItem,
)
from drystream.gateway.dialects.responses.request import ResponsesRequest
from drystream.gateway.dialects.responses.shapes import ResponseEvent, ResponseReply
from drystream.gateway.dialects.responses.tools import ToolAddress
from drystream.gateway.generation.reply import Reply
from drystream.gateway.output.channels import Arguments, Content
from drystream.gateway.output.pipeline import Delta

router = APIRouter(tags=["OpenAI"])


class _ResponseWriter(Writer):
    """A whole response is the one that the stream would have ended with."""

    def __init__(self, body: ResponsesRequest, reply: Reply) -> None:
        super().__init__(body, reply)
        self._tools = body.toolbox.by_name
        self._response = _new_response(body, reply)
        self._items: list[OutputItem] = []
        self._open_item: OutputItem | None = None
        self._dry_trace: list[Json] = []
        self._events_sent = 0

    def whole(self, choices: list[Delta]) -> Any:
        (choice,) = choices
        *_, last = self._events_of(choice)
        return last["response"]

    def opening(self) -> bytes:
        kinds = ("response.created", "response.in_progress")
        events = [{"type": kind, "response": self._response} for kind in kinds]
        return self._numbered(events)

    def delta(self, delta: Delta) -> bytes:
        return self._numbered(self._events_of(delta))

    def keep_alive(self) -> bytes:
        """Codex gives up on a stream that sends only comments."""
        return self._numbered(
            [{"type": "response.in_progress", "response": self._response}]
        )

    def failure(self, error: DrystreamError) -> bytes:
        details = openai_error(error)["error"]
        code = "server_error" if error.status >= 500 else "invalid_prompt"
        response = self._final_response("failed")
        response["error"] = {"code": code, "message": details["message"]}
        # OpenAI's SDKs raise on the nested `error`, while its schema has the same
        # members at the top level.
        error_event = details | {"type": "error", "code": code, "error": details}
        failed_event = {"type": "response.failed", "response": response}
        return self._numbered([error_event, failed_event])

    def _numbered(self, events: Iterable[Json]) -> bytes:
        lines = []
        for data in events:
            numbered = data | {"sequence_number": self._events_sent}
            lines.append(event(numbered, data["type"]))
            self._events_sent += 1
        return b"".join(lines)

    def _events_of(self, delta: Delta) -> Iterator[Json]:
        self._dry_trace += delta.dry_trace
        for content in delta.events:
            yield from self._write(content)
        if delta.finish:
            yield from self._finish(delta.finish)

    def _write(self, content: Content) -> Iterator[Json]:
        if isinstance(content, Arguments):
            yield from self._write_arguments(content)
            return
        kind = MessageItem if isinstance(content, Text) else ReasoningItem
        if not isinstance(self._open_item, kind):
            yield from self._begin(kind(len(self._items)))
        yield self._items[-1].add(content.text)

    def _write_arguments(self, piece: Arguments) -> Iterator[Json]:
        if piece.is_first:
            tool = self._tools.get(piece.name)
            address = tool.address if tool else ToolAddress("", piece.name)
            kind = CustomCallItem if tool and tool.takes_text else FunctionCallItem
            yield from self._begin(kind(len(self._items), piece.id, address))
        assert isinstance(self._open_item, CallItem)
        yield from self._open_item.add_arguments(piece)
        if piece.call:
            yield from self._close_item("completed")

    def _begin(self, item: OutputItem) -> Iterator[Json]:
        yield from self._close_item("completed")
        self._items.append(item)
        self._open_item = item
        yield from item.open()

    def _close_item(self, status: str) -> Iterator[Json]:
        if self._open_item:
            yield from self._open_item.close(status)
        self._open_item = None

    def _finish(self, finish: Finish) -> Iterator[Json]:
        status = "incomplete" if finish.reason == "length" else "completed"
        yield from self._close_item(status)
        response = self._final_response(status)
        response["usage"] = self._usage(finish)
        if status == "completed":
            response["completed_at"] = int(time.time())
        else:
            response["incomplete_details"] = {"reason": "max_output_tokens"}
        response |= self._trace(self._dry_trace) | self._notes()
        yield {"type": f"response.{status}", "response": response} | self._notes()

    def _final_response(self, status: str) -> Json:
        output = [item.to_json() for item in self._items if item.is_safe_to_show]
        return self._response | {"status": status, "output": output}

    def _usage(self, finish: Finish) -> Json:
        (choice,) = self._reply.choices
        return {
            "input_tokens": finish.prompt_tokens,
            "input_tokens_details": {
                "cached_tokens": choice.cached_tokens,
                "cache_write_tokens": 0,
            },
            "output_tokens": finish.completion_tokens,
            "output_tokens_details": {"reasoning_tokens": choice.output.thought_tokens},
            "total_tokens": finish.prompt_tokens + finish.completion_tokens,
        }


def _new_response(body: ResponsesRequest, reply: Reply) -> Json:
    sampling = reply.prepared.jobs[0].sampling
    return {
        "id": f"resp_{secrets.token_hex(12)}",
        "object": "response",
        "created_at": int(time.time()),
        "completed_at": None,
        "status": "in_progress",
        "error": None,
        "incomplete_details": None,
        "model": reply.prepared.model_name,
        "output": [],
        "usage": None,
        "instructions": body.instructions or None,
        "max_output_tokens": body.max_output_tokens,
        "metadata": body.metadata,
        "parallel_tool_calls": body.parallel_tool_calls,
        "previous_response_id": None,
        "reasoning": {"effort": body.reasoning_effort or None, "summary": None},
        "store": False,
        "temperature": sampling.temperature,
        "text": {"format": {"type": "text"}} | body.text.sent,
        "tool_choice": body.sent.get("tool_choice") or "auto",
        "tools": [tool.sent for tool in body.tools],
        "top_p": sampling.top_p,
        "truncation": "disabled",
    }


@router.post("/responses", **shapes(ResponsesRequest, ResponseReply, ResponseEvent))
async def responses(request: HttpRequest) -> Response:
    return await respond(request, ResponsesRequest, _ResponseWriter)
