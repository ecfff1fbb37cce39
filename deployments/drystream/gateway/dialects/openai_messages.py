"""OpenAI's messages and tools, in the shape that chat templates read."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, ValidationInfo, field_validator

from drystream.errors import refuse, show
from drystream.gateway.dialects.fields import Fields
from drystream.gateway.dialects.history import (
    AnyContent,
    Arguments,
    Content,
    PastArguments,
    past_call,
)
from drystream.messages import Json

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
        """A user can send text in place of an image, but an agent cannot take back what a tool returned."""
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
    """A tool goes to the template as it came, since even the order of its keys shows in the prompt."""
    function: Any = tool.get("function")
    if tool.get("type", "function") != "function" or not isinstance(function, dict):
        raise ValueError(f"only function tools are supported, not {show(tool)}")
    function = {key: value for key, value in function.items() if value is not None}
    if not isinstance(function.get("name"), str) or not _TOOL_NAME.fullmatch(
        function["name"]
    ):
        raise ValueError(
            f"the name {show(function.get('name'))} must be 1 to 128 letters, digits or _.:/-"
        )
    if not isinstance(function.get("parameters", {}), dict):
        raise ValueError(f"the parameters of {function['name']} must be a JSON schema")
    return tool | {"function": function}


Tool = Annotated[Json, AfterValidator(check_tool)]


def check_tool_choice(tools: list[Json], choice: str, name: str | None) -> None:
    names = [tool["function"]["name"] for tool in tools]
    if len(set(names)) < len(names):
        raise refuse(
            "tools", f"{show(Counter(names).most_common(1)[0][0])} is defined twice"
        )
    if name is not None and name not in names:
        raise refuse("tool_choice", f"{show(name)} is not among the tools")
    if choice == "required" and not tools:
        raise refuse("tool_choice", "it asks for a call, but there are no tools")
