"""OpenAI's messages and tools, in the shape that chat templates read."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, ValidationInfo, field_validator

from drystream.core.messages import Json
from drystream.errors import refuse, show
from drystream.gateway.dialects.common.message_parts import (
    AnyContent,
    Arguments,
    Content,
    PastArguments,
    changes_in,
    only_text,
    past_call,
    text_of,
)
from drystream.gateway.dialects.fields.base import Fields, Lack

ToolMode = Literal["auto", "none", "required"]

_TOOL_NAME = re.compile(r"[\w.:/-]{1,128}")
TOOL_OPTIONS = {
    "strict": Lack(
        (False,), "only a call that tool_choice asks for is held to its schema"
    ),
    "allowed_callers": Lack((["direct"],)),
    "defer_loading": Lack((False,), "every tool is in the prompt from the start"),
}


class CalledFunction(Fields):
    harmless = {"parsed_arguments"}

    name: str
    arguments: PastArguments = Field(default_factory=lambda: Arguments({}))


class PastCall(Fields):
    harmless = {"type", "index"}

    id: str = ""
    function: CalledFunction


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
        """Refuses parts that are not text, except in a tool's result.

        A user can send text in place of an image, but an agent cannot take back what
        a tool returned.
        """
        if info.data.get("role") in ("tool", "function"):
            return content
        return only_text(content)

    def for_template(self) -> Json:
        calls = [
            past_call(call_id, function.name, function.arguments.values)
            for call_id, function in self._calls()
        ]
        optional = {
            "name": self.name,
            "reasoning_content": self.reasoning_content or self.reasoning,
            "tool_calls": calls,
            "tool_call_id": self.tool_call_id,
        }
        texts = (text_of(self.content, self.role), self.refusal)
        content = "\n".join(filter(None, texts))
        message = {"role": self.role, "content": content}
        if self.role == "function":
            message |= {"role": "tool", "tool_call_id": self.name}
        return message | {key: value for key, value in optional.items() if value}

    def _calls(self) -> Iterator[tuple[str, CalledFunction]]:
        """In the older form, the function's name ties a call to its result."""
        for call in self.tool_calls:
            yield call.id, call.function
        if self.function_call:
            yield self.function_call.name, self.function_call

    def changes(self) -> Iterator[str]:
        yield from changes_in(self.content)
        for _, function in self._calls():
            yield from function.arguments.changes(function.name)


def check_tool_name(name: str) -> str:
    if not _TOOL_NAME.fullmatch(name):
        raise ValueError(
            f"the name {show(name)} must be 1 to 128 letters, digits or _.:/-"
        )
    return name


ToolName = Annotated[str, AfterValidator(check_tool_name)]


def function_tool(**function: object) -> Json:
    present = {key: value for key, value in function.items() if value is not None}
    return {"type": "function", "function": present}


class Function(Fields):
    lacking = TOOL_OPTIONS

    name: ToolName
    description: str | None = None
    parameters: Json | None = None
    # Some templates print what a function returns, under one of these names.
    response: Json | None = None
    returned: Json | None = Field(None, alias="return")

    def for_template(self) -> Json:
        """Even the order of its keys shows in the prompt."""
        own = self.own_keys(self.sent)
        return function_tool(**{key: self.sent[key] for key in self.sent if key in own})


class Tool(Fields):
    harmless = {"cache_control"}

    type: Literal["function"] = "function"
    function: Function

    def for_template(self) -> Json:
        return self.function.for_template()


def check_tool_choice(
    tools: list[Json], mode: ToolMode, required_tool: str | None
) -> None:
    names = [tool["function"]["name"] for tool in tools]
    if len(set(names)) < len(names):
        repeated, _ = Counter(names).most_common(1)[0]
        raise refuse("tools", f"{show(repeated)} is defined twice")
    if required_tool is not None and required_tool not in names:
        raise refuse("tool_choice", f"{show(required_tool)} is not among the tools")
    if mode == "required" and not tools:
        raise refuse("tool_choice", "it asks for a call, but there are no tools")
