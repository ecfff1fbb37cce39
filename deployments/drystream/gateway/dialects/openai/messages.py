"""OpenAI's messages and tools, in the shape that chat templates read."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, ValidationInfo, field_validator

from drystream.core.messages import Json
from drystream.errors import refuse, show
from drystream.gateway.dialects.common.fields import Fields
from drystream.gateway.dialects.common.message_parts import (
    AnyContent,
    Arguments,
    Content,
    PastArguments,
    past_call,
)

ToolMode = Literal["auto", "none", "required"]

_TOOL_NAME = re.compile(r"[\w.:/-]{1,128}")


class CalledFunction(Fields):
    name: str
    arguments: PastArguments = Field(default_factory=lambda: Arguments({}))


class PastCall(Fields):
    id: str = ""
    function: CalledFunction

    def for_template(self) -> Json:
        return past_call(self.id, self.function.name, self.function.arguments.values)


class Message(Fields):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: AnyContent = Field(default_factory=Content)
    name: str = ""
    reasoning_content: str = ""
    reasoning: str = ""
    tool_calls: list[PastCall] = Field([], fail_fast=True)
    tool_call_id: str = ""

    @field_validator("content")
    @classmethod
    def _fit_to_role(cls, content: Content, info: ValidationInfo) -> Content:
        """Refuses parts that are not text, except in a tool's result.

        A user can send text in place of an image, but an agent cannot take back what
        a tool returned.
        """
        if info.data.get("role") == "tool":
            return content
        return content.only_text()

    def for_template(self) -> Json:
        optional = {
            "name": self.name,
            "reasoning_content": self.reasoning_content or self.reasoning,
            "tool_calls": [call.for_template() for call in self.tool_calls],
            "tool_call_id": self.tool_call_id,
        }
        message = {"role": self.role, "content": self.content.text(self.role)}
        return message | {key: value for key, value in optional.items() if value}

    def changes(self) -> Iterator[str]:
        yield from self.content.changes()
        for call in self.tool_calls:
            yield from call.function.arguments.changes(call.function.name)


def check_tool(tool: Json) -> Json:
    """Keeps the tool as it came: even the order of its keys shows in the prompt."""
    function: Any = tool.get("function")
    if tool.get("type", "function") != "function" or not isinstance(function, dict):
        raise ValueError(f"only function tools are supported, not {show(tool)}")
    function = {key: value for key, value in function.items() if value is not None}
    name = function.get("name")
    if not isinstance(name, str) or not _TOOL_NAME.fullmatch(name):
        raise ValueError(
            f"the name {show(name)} must be 1 to 128 letters, digits or _.:/-"
        )
    if not isinstance(function.get("parameters", {}), dict):
        raise ValueError(f"the parameters of {name} must be a JSON schema")
    return tool | {"function": function}


Tool = Annotated[Json, AfterValidator(check_tool)]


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
