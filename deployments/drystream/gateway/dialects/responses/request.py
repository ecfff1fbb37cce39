"""A request of OpenAI's Responses API, as the chat that a template reads."""

from collections.abc import Iterator
from functools import cached_property
from typing import Literal

from pydantic import Field

from drystream.core.messages import Chat, Json, ReasoningFormat, Request
from drystream.errors import refuse, show
from drystream.gateway.dialects.common.fields import (
    Fields,
    GenerationFields,
    merge_synonyms,
)
from drystream.gateway.dialects.common.message_parts import (
    history_warnings,
    system_text,
)
from drystream.gateway.dialects.openai.base import effort_kwargs
from drystream.gateway.dialects.openai.messages import check_tool_choice
from drystream.gateway.dialects.responses.input_items import Items, to_messages
from drystream.gateway.dialects.responses.tools import (
    Toolbox,
    ToolChoice,
    read_tool_choice,
)
from drystream.gateway.output.warning import ReplyWarning, no_effect

# The fields that need a server with state, and what to do without them.
_STATEFUL_FIELDS = {
    "previous_response_id": "send the whole conversation in input",
    "conversation": "send the whole conversation in input",
    "prompt": "send the prompt's text in instructions",
    "background": "wait for the response, or stream it",
}


class TextFormat(Fields):
    type: Literal["text", "json_object", "json_schema"] = "text"
    name: str | None = None
    json_schema: Json | None = Field(None, alias="schema")


class TextOptions(Fields):
    format: TextFormat = TextFormat()


class ReasoningOptions(Fields):
    effort: str | None = Field(
        None, description="Passed to the template; none turns thinking off."
    )


class ResponsesRequest(GenerationFields):
    input: Items = []
    instructions: str = ""
    tools: list[Json] = Field([], fail_fast=True)
    tool_choice: str | Json = "auto"
    parallel_tool_calls: bool = True
    max_output_tokens: int | None = Field(None, description="A synonym of max_tokens.")
    text: TextOptions = TextOptions()
    reasoning: ReasoningOptions = ReasoningOptions()
    store: bool = Field(False, description="Nothing is stored, so true gets a warning.")
    truncation: Literal["auto", "disabled"] = Field(
        "disabled", description="Nothing is cut, so auto gets a warning."
    )
    include: list[str] = Field([], fail_fast=True)
    metadata: Json = Field({}, description="It comes back in the response.")
    chat_template_kwargs: Json = {}
    reasoning_format: ReasoningFormat | None = None

    @classmethod
    def _normalise(cls, body: Json) -> Json:
        for field, remedy in _STATEFUL_FIELDS.items():
            if body.get(field):
                raise refuse(
                    field,
                    f"{show(body[field])} cannot be used, "
                    f"because drystream keeps no state; {remedy}",
                )
        body = super()._normalise(body)
        merge_synonyms(body, "max_tokens", ("max_output_tokens",))
        return body

    @cached_property
    def toolbox(self) -> Toolbox:
        added = [tool for item in self.input for tool in item.tools]
        return Toolbox(self.tools, added)

    @cached_property
    def _tool_choice(self) -> ToolChoice:
        return read_tool_choice(self.tool_choice, self.toolbox)

    def to_request(self) -> Request:
        if self.n != 1:
            raise refuse("n", "a response has one choice")
        return self._request(self._to_chat())

    def _to_chat(self) -> Chat:
        messages = to_messages(self.input, self.toolbox)
        if instructions := system_text([self.instructions]):
            messages.insert(0, {"role": "system", "content": instructions})
        if not messages:
            raise refuse("input", "it holds no message, and there are no instructions")
        choice = self._tool_choice
        functions = self.toolbox.functions()
        tools = [tool for name, tool in functions.items() if choice.allows(name)]
        check_tool_choice(tools, choice.mode, choice.required_tool)
        effort = effort_kwargs(self.reasoning.effort)
        return Chat(
            messages=messages,
            tools=tools,
            tool_choice=choice.mode,
            required_tool=choice.required_tool,
            parallel_tool_calls=self.parallel_tool_calls,
            template_kwargs=effort | self.chat_template_kwargs,
            reasoning_format=self.reasoning_format,
            reasoning_budget=self._restrictions.reasoning_budget,
        )

    def _output_schema(self) -> Json | None:
        wanted = self.text.format
        if wanted.type == "text":
            return self.json_schema
        if wanted.type == "json_object":
            return {"type": "object"}
        if wanted.json_schema is None:
            raise refuse("text.format", "its schema must be a JSON schema")
        return wanted.json_schema

    def _route_warnings(self) -> Iterator[ReplyWarning]:
        if self.store:
            yield no_effect("unsupported", "store", "drystream keeps no state")
        if self.truncation == "auto":
            reason = "drystream refuses a prompt that is too long"
            yield no_effect("unsupported", "truncation", reason)
        if "message.output_text.logprobs" in self.include:
            reason = "this route gives no logprobs; /v1/chat/completions does"
            yield no_effect("unsupported", "include", reason)
        yield from self.toolbox.warnings()
        if self._tool_choice.warning:
            yield self._tool_choice.warning
        changes = [each for item in self.input for each in item.changes()]
        yield from history_warnings("input", changes)
