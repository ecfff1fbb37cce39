"""OpenAI's messages and tools, in the shape that chat templates read."""

import re
from collections import Counter
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, ValidationInfo
from pydantic_core import from_json

from drystream.errors import refuse, show
from drystream.gateway.dialects.fields import Fields
from drystream.gateway.json_values import ValueBudget
from drystream.messages import Json

_TOOL_NAME = re.compile(r"[\w.:/-]{1,128}")


def text_of(content: object) -> str:
    """A string, or text parts, which llama-server and vLLM both join with newlines."""
    if isinstance(content, str):
        return content
    if not isinstance(content, list):
        raise ValueError(f"{show(content)} is neither a string nor a list of parts")
    texts = []
    for part in content:
        match part:
            case (
                str(text)
                | {"type": "text" | "input_text", "text": str(text)}
                | {"type": "refusal", "refusal": str(text)}
            ):
                texts.append(text)
            case {"type": str(kind)} if kind != "text":
                raise ValueError(f"parts of type {show(kind)} are not supported; only text is")
            case _:
                raise ValueError(f"{show(part)} is not a text part")
    return "\n".join(texts)


TextContent = Annotated[str, PlainValidator(text_of, json_schema_input_type=str | list[Json] | None)]


def _arguments(value: object, info: ValidationInfo) -> object:
    """OpenAI sends them as a string, and templates want the object."""
    if not isinstance(value, str):
        return value
    if isinstance(info.context, ValueBudget):
        info.context.spend_on(value)
    try:
        return from_json(value.strip() or "{}")
    except ValueError:
        raise ValueError(f"{show(value)} is not JSON") from None


class CalledFunction(Fields):
    name: str
    arguments: Annotated[Json, BeforeValidator(_arguments, json_schema_input_type=str | Json)] = {}


class PastCall(Fields):
    id: str = ""
    function: CalledFunction


class Message(Fields):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: TextContent = ""
    name: str = ""
    reasoning_content: str = ""
    reasoning: str = ""
    tool_calls: list[PastCall] = Field([], fail_fast=True)
    tool_call_id: str = ""

    def for_template(self) -> Json:
        optional = {
            "name": self.name,
            "reasoning_content": self.reasoning_content or self.reasoning,
            "tool_calls": [past_call(call.id, call.function.name, call.function.arguments) for call in self.tool_calls],
            "tool_call_id": self.tool_call_id,
        }
        return {"role": self.role, "content": self.content} | {key: value for key, value in optional.items() if value}


def past_call(call_id: str, name: str, arguments: Json) -> Json:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def check_tool(tool: Json) -> Json:
    """A tool goes to the template as it came, since even the order of its keys shows in the prompt."""
    function: Any = tool.get("function")
    if tool.get("type", "function") != "function" or not isinstance(function, dict):
        raise ValueError(f"only function tools are supported, not {show(tool)}")
    function = {key: value for key, value in function.items() if value is not None}
    if not isinstance(function.get("name"), str) or not _TOOL_NAME.fullmatch(function["name"]):
        raise ValueError(f"the name {show(function.get('name'))} must be 1 to 128 letters, digits or _.:/-")
    if not isinstance(function.get("parameters", {}), dict):
        raise ValueError(f"the parameters of {function['name']} must be a JSON schema")
    return tool | {"function": function}


Tool = Annotated[Json, AfterValidator(check_tool)]


def check_tool_choice(tools: list[Json], choice: str, name: str | None) -> None:
    names = [tool["function"]["name"] for tool in tools]
    if len(set(names)) < len(names):
        raise refuse("tools", f"{show(Counter(names).most_common(1)[0][0])} is defined twice")
    if name is not None and name not in names:
        raise refuse("tool_choice", f"{show(name)} is not among the tools")
    if choice == "required" and not tools:
        raise refuse("tool_choice", "it asks for a call, but there are no tools")
