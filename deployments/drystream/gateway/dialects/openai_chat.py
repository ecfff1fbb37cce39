import json
from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Literal

from fastapi import APIRouter
from pydantic import Field, PlainValidator
from starlette.requests import Request as HttpRequest
from starlette.responses import Response

from drystream.errors import show
from drystream.gateway.dialects.fields import MOST_LOGPROBS
from drystream.gateway.dialects.history import history_notices
from drystream.gateway.dialects.openai import OpenAIFields, OpenAIWriter, effort_kwargs
from drystream.gateway.dialects.openai_messages import Message, Tool, check_tool_choice
from drystream.gateway.dialects.openapi import takes
from drystream.gateway.dialects.wire import event, respond
from drystream.gateway.notice import Notice
from drystream.gateway.output import Delta, Logprob
from drystream.gateway.reply import Reply
from drystream.messages import Chat, Json, ReasoningFormat, Request
from drystream.sampling import Integer

router = APIRouter(tags=["OpenAI"])

Mode = Literal["auto", "none", "required"]


def _tool_choice(value: object) -> tuple[str, str | None]:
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
        tuple[Mode, str | None],
        PlainValidator(_tool_choice, json_schema_input_type=Mode | Json),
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
        check_tool_choice(self.tools, *self.tool_choice)
        return Chat(
            messages=[message.for_template() for message in self.messages],
            tools=self.tools,
            tool_choice=self.tool_choice[0],
            required_tool=self.tool_choice[1],
            parallel_tool_calls=self.parallel_tool_calls,
            template_kwargs=effort_kwargs(self.reasoning_effort)
            | self.chat_template_kwargs,
            add_generation_prompt=self.add_generation_prompt,
            continue_final_message=self.continue_final_message,
            reasoning_format=self.reasoning_format,
            reasoning_budget=self._restrictions.reasoning_budget,
        )

    def _route_notices(self) -> Iterable[Notice]:
        return history_notices(
            "messages",
            [each for message in self.messages for each in message.changes()],
        )

    def to_request(self) -> Request:
        logprobs = self.top_logprobs if self.logprobs or self.top_logprobs else None
        return self._request(self.to_chat(), logprobs=logprobs)


class _ChatWriter(OpenAIWriter):
    id_prefix = "chatcmpl"
    whole_object = "chat.completion"
    chunk_object = "chat.completion.chunk"

    def __init__(self, body: ChatRequest, reply: Reply) -> None:
        super().__init__(body, reply)
        self._calls: Counter[int] = Counter()

    def opening(self) -> bytes:
        role = {
            "delta": {"role": "assistant", "content": ""},
            "logprobs": None,
            "finish_reason": None,
        }
        return b"".join(
            event(self._head | {"choices": [{"index": each.index} | role]})
            for each in self._reply.choices
        )

    def _content(self, delta: Delta, whole: bool) -> Json:
        message: Json = (
            {"role": "assistant", "content": None if delta.calls else ""}
            if whole
            else {}
        )
        if reasoning := delta.reasoning:
            message["reasoning_content"] = reasoning
        if text := delta.text:
            message["content"] = text
        for call in delta.calls:
            function = {
                "name": call.name,
                "arguments": json.dumps(call.arguments, ensure_ascii=False),
            }
            place = {} if whole else {"index": self._calls[delta.index]}
            message.setdefault("tool_calls", []).append(
                place | {"id": call.id, "type": "function", "function": function}
            )
            self._calls[delta.index] += 1
        return {"message" if whole else "delta": message}

    def _logprobs(self, delta: Delta) -> Json:
        return {
            "content": [
                _entry(each) | {"top_logprobs": list(map(_entry, each.top))}
                for each in delta.logprobs
            ]
        }


def _entry(logprob: Logprob) -> Json:
    return {
        "token": logprob.text,
        "bytes": list(logprob.piece),
        "logprob": logprob.value,
    }


@router.post("/chat/completions", openapi_extra=takes(ChatRequest))
async def chat_completions(request: HttpRequest) -> Response:
    return await respond(request, ChatRequest, _ChatWriter)
