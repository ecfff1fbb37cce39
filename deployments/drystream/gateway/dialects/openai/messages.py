"""OpenAI's messages, in the shape that chat templates read."""

from collections.abc import Iterator
from typing import Literal

from pydantic import Field, ValidationInfo, field_validator

from drystream.core.messages import Json
from drystream.gateway.dialects.common.message_parts import (
    AnyContent,
    Arguments,
    Content,
    PastArguments,
    changes_in,
    joined_content,
    only_text_and_images,
    parts_of,
    past_call,
)
from drystream.gateway.dialects.common.tools import text_as_arguments
from drystream.gateway.dialects.fields.base import Fields
from drystream.gateway.dialects.openai.tools import FunctionOrCustom


class CalledFunction(Fields):
    harmless = {"parsed_arguments"}

    name: str
    arguments: PastArguments = Field(default_factory=lambda: Arguments({}))


class CalledCustomTool(Fields):
    name: str
    input: str = ""


class PastCall(FunctionOrCustom):
    members = {"function": ("id", "function"), "custom": ("id", "custom")}
    harmless = {"index"}

    id: str = ""
    function: CalledFunction | None = None
    custom: CalledCustomTool | None = None


class Message(Fields):
    # SDKs add these to a reply, which clients then send back whole.
    harmless = {"cache_control", "annotations", "parsed", "provider_specific_fields"}

    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: AnyContent = ""
    refusal: str = ""
    name: str = ""
    reasoning_content: str = ""
    reasoning: str = ""
    tool_calls: list[PastCall] = Field([], fail_fast=True)
    tool_call_id: str = ""
    function_call: CalledFunction | None = Field(
        None, description="The older form of tool_calls."
    )

    @field_validator("content")
    @classmethod
    def _fit_to_role(cls, content: Content, info: ValidationInfo) -> Content:
        """Refuses other kinds of part, except in a tool's result.

        A user can send text in place of a file, but an agent cannot take back what
        a tool returned.
        """
        if info.data.get("role") in ("tool", "function"):
            return content
        return only_text_and_images(content)

    def for_template(self, field: str) -> Json:
        calls = [
            past_call(call_id, name, arguments.values)
            for call_id, name, arguments in self._calls()
        ]
        optional = {
            "name": self.name,
            "reasoning_content": self.reasoning_content or self.reasoning,
            "tool_calls": calls,
            "tool_call_id": self.tool_call_id,
        }
        parts = parts_of(self.content, f"{field}.content")
        if self.refusal:
            parts = [*filter(None, parts), self.refusal]
        message = {"role": self.role, "content": joined_content(parts, self.role)}
        if self.role == "function":
            message |= {"role": "tool", "tool_call_id": self.name}
        return message | {key: value for key, value in optional.items() if value}

    def _calls(self) -> Iterator[tuple[str, str, Arguments]]:
        """In the older form, the function's name ties a call to its result."""
        for call in self.tool_calls:
            if function := call.function:
                yield call.id, function.name, function.arguments
            elif custom := call.custom:
                yield call.id, custom.name, Arguments(text_as_arguments(custom.input))
        if function := self.function_call:
            yield function.name, function.name, function.arguments

    def changes(self) -> Iterator[str]:
        yield from changes_in(self.content)
        if self.reasoning_content and self.reasoning not in (
            "",
            self.reasoning_content,
        ):
            yield "a reasoning that differs from its reasoning_content was left out"
        for _, name, arguments in self._calls():
            yield from arguments.changes(name)
