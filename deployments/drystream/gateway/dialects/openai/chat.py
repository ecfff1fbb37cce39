"""OpenAI's chat completions."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from fastapi import APIRouter
from pydantic import Field
from starlette.requests import Request as HttpRequest
from starlette.responses import Response

from drystream.core.messages import Chat, Json, Request
from drystream.core.sampling import Integer
from drystream.errors import refuse
from drystream.gateway.dialects.common.message_parts import history_warnings
from drystream.gateway.dialects.common.openapi import shapes
from drystream.gateway.dialects.common.tools import (
    ToolChoice,
    arguments_as_text,
    tool_fields,
)
from drystream.gateway.dialects.common.wire import event, respond
from drystream.gateway.dialects.fields.chat import ChatFields, ends_in_assistant_text
from drystream.gateway.dialects.fields.generation import MOST_LOGPROBS
from drystream.gateway.dialects.openai.base import OpenAIWriter
from drystream.gateway.dialects.openai.messages import Message
from drystream.gateway.dialects.openai.prompt_logprobs import PromptLogprobsFields
from drystream.gateway.dialects.openai.shapes import ChatCompletion, ChatCompletionChunk
from drystream.gateway.dialects.openai.tools import (
    Function,
    SentChoice,
    Tool,
    read_tool_choice,
)
from drystream.gateway.generation.reply import Reply
from drystream.gateway.output.channels import Arguments
from drystream.gateway.output.pipeline import Delta, Logprob
from drystream.gateway.output.warning import ReplyWarning

router = APIRouter(tags=["OpenAI"])

_OLDER_FORMS = {"tools": "functions", "tool_choice": "function_call"}


class ChatRequest(ChatFields, PromptLogprobsFields):
    synonyms = ChatFields.synonyms | {"top_logprobs": ("n_probs",)}

    messages: list[Message] = Field(min_length=1, fail_fast=True)
    tools: list[Tool] = Field([], fail_fast=True)
    tool_choice: SentChoice = "auto"
    parallel_tool_calls: bool = True
    functions: list[Function] = Field(
        [], fail_fast=True, description="The older form of tools."
    )
    function_call: SentChoice = Field(
        "auto", description="The older form of tool_choice."
    )
    add_generation_prompt: bool = True
    continue_final_message: bool | None = Field(
        None, description="Absent leaves it to the server's prefill_assistant."
    )
    logprobs: bool = False
    top_logprobs: Integer = Field(0, ge=0, le=MOST_LOGPROBS)

    def to_chat(self) -> Chat:
        if self.functions and self.tools:
            raise refuse("functions", "it cannot be combined with tools")
        tools = [tool.for_model() for tool in self.tools or self.functions]
        messages = [
            message.for_template(f"messages[{index}]")
            for index, message in enumerate(self.messages)
        ]
        is_undecided = (
            self.continue_final_message is None and self.add_generation_prompt
        )
        return self._chat(
            messages,
            **tool_fields(tools, self._tool_choice()),
            # The older form of a reply has room for one call.
            parallel_tool_calls=self.parallel_tool_calls and not self.functions,
            add_generation_prompt=self.add_generation_prompt,
            continue_final_message=bool(self.continue_final_message),
            may_prefill=is_undecided and ends_in_assistant_text(messages),
        )

    def _tool_choice(self) -> ToolChoice:
        if self.tool_choice == "auto":
            return read_tool_choice(self.function_call)
        if self.function_call not in ("auto", self.tool_choice):
            raise refuse("function_call", "it differs from tool_choice")
        return read_tool_choice(self.tool_choice)

    def as_sent(self, field: str) -> list[str]:
        return super().as_sent(field) or super().as_sent(_OLDER_FORMS.get(field, field))

    def _route_warnings(self) -> Iterable[ReplyWarning]:
        changes = [each for message in self.messages for each in message.changes()]
        return history_warnings("messages", changes)

    def to_request(self) -> Request:
        logprobs = None
        if self.logprobs or self.top_logprobs:
            logprobs = self.top_logprobs
        return self._request(
            self.to_chat(), logprobs=logprobs, prompt_logprobs=self._prompt_candidates()
        )


class _ChatWriter(OpenAIWriter):
    id_prefix = "chatcmpl"
    whole_object = "chat.completion"
    chunk_object = "chat.completion.chunk"

    def __init__(self, body: ChatRequest, reply: Reply) -> None:
        super().__init__(body, reply)
        self._call_counts: Counter[int] = Counter()
        self._in_older_form = bool(body.functions)
        self._custom_tools = {tool.custom.name for tool in body.tools if tool.custom}

    def whole(self, choices: list[Delta]) -> Any:
        return super().whole(choices) | self._prompt_logprobs(0)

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

    def _choice(self, delta: Delta, whole: bool) -> Json:
        choice = super()._choice(delta, whole)
        if self._in_older_form and choice["finish_reason"] == "tool_calls":
            choice["finish_reason"] = "function_call"
        return choice

    def _content(self, delta: Delta, whole: bool) -> Json:
        pieces = filter(self._can_be_sent, delta.arguments)
        entries = [self._call_entry(delta.index, piece, whole) for piece in pieces]
        message: Json = {}
        if whole:
            message["role"] = "assistant"
            message["content"] = None if entries else ""
        if reasoning := delta.reasoning:
            message["reasoning"] = message["reasoning_content"] = reasoning
        if text := delta.text:
            message["content"] = text
        if entries and self._in_older_form:
            message["function_call"] = entries[0]["function"]
        elif entries:
            message["tool_calls"] = entries
        if whole:
            return {"message": message}
        return {"delta": message}

    def _can_be_sent(self, piece: Arguments) -> bool:
        """A part of a custom tool's text would pass for all of it."""
        return piece.name not in self._custom_tools or piece.call is not None

    def _call_entry(self, choice: int, piece: Arguments, whole: bool) -> Json:
        """In a stream, each has its call's position among its choice's calls."""
        entry: Json = {} if whole else {"index": self._call_counts[choice]}
        if piece.call:
            self._call_counts[choice] += 1
        if piece.call and piece.name in self._custom_tools:
            text = arguments_as_text(piece.call.arguments)
            custom = {"name": piece.name, "input": text}
            return entry | {"id": piece.id, "type": "custom", "custom": custom}
        if not piece.is_first:
            return entry | {"function": {"arguments": piece.text}}
        function = {"name": piece.name, "arguments": piece.text}
        return entry | {"id": piece.id, "type": "function", "function": function}

    def _logprobs(self, delta: Delta) -> Json:
        entries = []
        for logprob in delta.logprobs:
            entry = _logprob_entry(logprob)
            # Built only as the JSON is written, which spares most of the memory.
            entry["top_logprobs"] = map(_logprob_entry, logprob.top)
            entries.append(entry)
        return {"content": entries}


def _logprob_entry(logprob: Logprob) -> Json:
    return {
        "token": logprob.text,
        "bytes": list(logprob.piece),
        "logprob": logprob.value,
    }


@router.post(
    "/chat/completions", **shapes(ChatRequest, ChatCompletion, ChatCompletionChunk)
)
async def chat_completions(request: HttpRequest) -> Response:
    return await respond(request, ChatRequest, _ChatWriter)
