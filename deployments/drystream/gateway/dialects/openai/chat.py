"""OpenAI's chat completions."""

import json
from collections import Counter
from collections.abc import Iterable
from typing import Annotated

from fastapi import APIRouter
from pydantic import Field, PlainValidator
from starlette.requests import Request as HttpRequest
from starlette.responses import Response

from drystream.core.messages import Chat, Json, ReasoningFormat, Request
from drystream.core.sampling import Integer
from drystream.errors import show
from drystream.events import ToolCall
from drystream.gateway.dialects.common.fields import MOST_LOGPROBS
from drystream.gateway.dialects.common.message_parts import history_warnings
from drystream.gateway.dialects.common.openapi import takes
from drystream.gateway.dialects.common.wire import event, respond
from drystream.gateway.dialects.openai.base import (
    OpenAIFields,
    OpenAIWriter,
    effort_kwargs,
)
from drystream.gateway.dialects.openai.messages import (
    Message,
    Tool,
    ToolMode,
    check_tool_choice,
)
from drystream.gateway.generation.reply import Reply
from drystream.gateway.output.pipeline import Delta, Logprob
from drystream.gateway.output.warning import ReplyWarning

router = APIRouter(tags=["OpenAI"])


def _read_tool_choice(value: object) -> tuple[str, str | None]:
    """Returns the mode, and the name of the tool that has to be called, if any."""
    match value:
        case "auto" | "none" | "required":
            return str(value), None
        case {"function": {"name": str(name)}}:
            return "required", name
    raise ValueError(f"{show(value)} is not auto, none, required or a function")


class ChatRequest(OpenAIFields):
    messages: list[Message] = Field(min_length=1, fail_fast=True)
    tools: list[Tool] = Field([], fail_fast=True)
    tool_choice: Annotated[
        tuple[ToolMode, str | None],
        PlainValidator(_read_tool_choice, json_schema_input_type=ToolMode | Json),
    ] = Field(default_factory=lambda: ("auto", None))
    parallel_tool_calls: bool = True
    chat_template_kwargs: Json = {}
    reasoning_effort: str | None = Field(
        None, description="Passed to the template; none turns thinking off."
    )
    reasoning_format: ReasoningFormat | None = None
    add_generation_prompt: bool = True
    continue_final_message: bool = False
    logprobs: bool = False
    top_logprobs: Integer = Field(0, ge=0, le=MOST_LOGPROBS)

    def to_chat(self) -> Chat:
        mode, required_tool = self.tool_choice
        check_tool_choice(self.tools, mode, required_tool)
        effort = effort_kwargs(self.reasoning_effort)
        return Chat(
            messages=[message.for_template() for message in self.messages],
            tools=self.tools,
            tool_choice=mode,
            required_tool=required_tool,
            parallel_tool_calls=self.parallel_tool_calls,
            template_kwargs=effort | self.chat_template_kwargs,
            add_generation_prompt=self.add_generation_prompt,
            continue_final_message=self.continue_final_message,
            reasoning_format=self.reasoning_format,
            reasoning_budget=self._restrictions.reasoning_budget,
        )

    def _route_warnings(self) -> Iterable[ReplyWarning]:
        changes = [each for message in self.messages for each in message.changes()]
        return history_warnings("messages", changes)

    def to_request(self) -> Request:
        logprobs = None
        if self.logprobs or self.top_logprobs:
            logprobs = self.top_logprobs
        return self._request(self.to_chat(), logprobs=logprobs)


class _ChatWriter(OpenAIWriter):
    id_prefix = "chatcmpl"
    whole_object = "chat.completion"
    chunk_object = "chat.completion.chunk"

    def __init__(self, body: ChatRequest, reply: Reply) -> None:
        super().__init__(body, reply)
        self._call_counts: Counter[int] = Counter()

    def opening(self) -> bytes:
        role = {
            "delta": {"role": "assistant", "content": ""},
            "logprobs": None,
            "finish_reason": None,
        }
        events = []
        for choice in self._reply.choices:
            announcement = {"index": choice.index} | role
            events.append(event(self._head | {"choices": [announcement]}))
        return b"".join(events)

    def _content(self, delta: Delta, whole: bool) -> Json:
        calls = delta.calls
        message: Json = {}
        if whole:
            message["role"] = "assistant"
            message["content"] = None if calls else ""
        if reasoning := delta.reasoning:
            message["reasoning_content"] = reasoning
        if text := delta.text:
            message["content"] = text
        if calls:
            message["tool_calls"] = self._tool_calls(delta.index, calls, whole)
        if whole:
            return {"message": message}
        return {"delta": message}

    def _tool_calls(
        self, choice: int, calls: list[ToolCall], whole: bool
    ) -> list[Json]:
        """In a stream, each call has its position among its choice's calls."""
        entries = []
        for call in calls:
            entry = _call_entry(call)
            if not whole:
                entry = {"index": self._call_counts[choice]} | entry
            entries.append(entry)
            self._call_counts[choice] += 1
        return entries

    def _logprobs(self, delta: Delta) -> Json:
        entries = []
        for logprob in delta.logprobs:
            entry = _logprob_entry(logprob)
            entry["top_logprobs"] = list(map(_logprob_entry, logprob.top))
            entries.append(entry)
        return {"content": entries}


def _call_entry(call: ToolCall) -> Json:
    arguments = json.dumps(call.arguments, ensure_ascii=False)
    function = {"name": call.name, "arguments": arguments}
    return {"id": call.id, "type": "function", "function": function}


def _logprob_entry(logprob: Logprob) -> Json:
    return {
        "token": logprob.text,
        "bytes": list(logprob.piece),
        "logprob": logprob.value,
    }


@router.post("/chat/completions", openapi_extra=takes(ChatRequest))
async def chat_completions(request: HttpRequest) -> Response:
    return await respond(request, ChatRequest, _ChatWriter)
