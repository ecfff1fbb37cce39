"""A request's tools as the model sees them, whichever dialect defined them."""

import json
import re
from collections import Counter
from collections.abc import Collection
from typing import Literal, NamedTuple

from pydantic_core import from_json

from drystream.core.messages import GRAMMAR_KEYWORD, Grammar, Json
from drystream.errors import refuse, show
from drystream.gateway.dialects.fields.base import Lack

ToolMode = Literal["auto", "none", "required"]

TOOL_OPTIONS = {
    "allowed_callers": Lack((["direct"],)),
    "defer_loading": Lack((False,), "every tool is in the prompt from the start"),
}
_TOOL_NAME = re.compile(r"[\w.:/-]{1,128}")
_NAME_RULE = "1 to 128 letters, digits or _.:/-"
_TEXT_KEY = "input"
_TEXT = {"type": "string", "description": "The tool's whole input, as plain text."}


class ModelTool(NamedTuple):
    function: Json
    """Even the order of its keys shows in the prompt."""
    strict: bool = False
    mask_schema: Json | None = None
    """What is enforced in place of its parameters."""

    @property
    def name(self) -> str:
        return str(self.function["name"])


def function_tool(strict: bool, **function: object) -> ModelTool:
    present = {key: value for key, value in function.items() if value is not None}
    return ModelTool(present, strict)


def custom_tool(name: str, description: str, grammar: Grammar | None) -> ModelTool:
    """Its input is one text, so the model gets a function with one parameter."""
    if grammar:
        rule = f"The input must match this {grammar.syntax} grammar:\n{grammar.text}"
        description = f"{description}\n\n{rule}".lstrip()
    tool = function_tool(
        strict=bool(grammar),
        name=name,
        description=description or None,
        parameters=_with_one_text(_TEXT),
    )
    if grammar:
        held = _with_one_text(_TEXT | {GRAMMAR_KEYWORD: grammar})
        return tool._replace(mask_schema=held)
    return tool


def _with_one_text(text: Json) -> Json:
    return {"type": "object", "properties": {_TEXT_KEY: text}, "required": [_TEXT_KEY]}


def text_as_arguments(text: str) -> Json:
    return {_TEXT_KEY: text}


def arguments_as_text(arguments: Json) -> str:
    """Returns the input of a call to a custom tool.

    Arguments of another shape go to the client as JSON, so that its tool can tell the
    model what is wrong.
    """
    text = arguments.get(_TEXT_KEY)
    if isinstance(text, str):
        return text
    return json.dumps(arguments, ensure_ascii=False)


def text_so_far(unfinished_arguments: str) -> str:
    """What `arguments_as_text` will begin with, if it finds a text."""
    members = from_json(unfinished_arguments, allow_partial="trailing-strings")
    text = members.get(_TEXT_KEY)
    return text if isinstance(text, str) else ""


class ToolChoice(NamedTuple):
    mode: ToolMode = "auto"
    required_tool: str | None = None
    allowed: Collection[str] | None = None
    """The model is shown no others."""


def tool_fields(tools: list[ModelTool], choice: ToolChoice) -> Json:
    """The fields of a `Chat` that are about its tools."""
    names = Counter(tool.name for tool in tools)
    for name, count in names.items():
        if count > 1:
            raise refuse("tools", f"{show(name)} is defined twice")
        if not _TOOL_NAME.fullmatch(name):
            raise refuse("tools", f"the name {show(name)} must be {_NAME_RULE}")
    for chosen in (choice.required_tool, *(choice.allowed or ())):
        if chosen is not None and chosen not in names:
            raise refuse("tool_choice", f"{show(chosen)} is not among the tools")
    if choice.allowed is not None:
        tools = [tool for tool in tools if tool.name in choice.allowed]
    if choice.mode == "required" and not tools:
        raise refuse("tool_choice", "it asks for a call, but there are no tools")
    return {
        "tools": [{"type": "function", "function": tool.function} for tool in tools],
        "strict_schemas": {
            each.name: each.mask_schema for each in tools if each.strict
        },
        "tool_choice": choice.mode,
        "required_tool": choice.required_tool,
        "excludes_tools": choice.allowed is not None,
    }
