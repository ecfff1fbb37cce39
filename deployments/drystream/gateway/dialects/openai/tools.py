"""The tools of OpenAI's chat, and the `tool_choice` that it shares with Responses."""

from collections.abc import Callable
from typing import Annotated, Literal

from pydantic import Field, PlainValidator

from drystream.core.messages import Grammar, Json
from drystream.errors import refuse, show
from drystream.gateway.dialects.common.tools import (
    TOOL_OPTIONS,
    ModelTool,
    ToolChoice,
    ToolMode,
    custom_tool,
    function_tool,
)
from drystream.gateway.dialects.fields.base import Fields, TypedFields


class Function(Fields):
    lacking = TOOL_OPTIONS

    name: str
    description: str | None = None
    parameters: Json | None = None
    strict: bool = False
    # Some templates print what a function returns, under one of these names.
    response: Json | None = None
    returned: Json | None = Field(None, alias="return")

    def for_model(self) -> ModelTool:
        shown = self.own_keys(self.sent) - {"strict"}
        function = {key: value for key, value in self.sent.items() if key in shown}
        return function_tool(self.strict, **function)


class InputFormat(Fields):
    """Chat has a grammar's keys under `grammar`, and Responses beside `type`."""

    type: Literal["text", "grammar"] = "text"
    syntax: Literal["lark", "regex"] = "lark"
    definition: str = ""
    grammar: "InputFormat | None" = None

    def for_model(self) -> Grammar | None:
        form = self.grammar or self
        if self.type == "grammar" and not form.definition:
            raise refuse("tools", "a format of type grammar needs a definition")
        return Grammar(form.syntax, form.definition) if form.definition else None


class CustomTool(Fields):
    name: str
    description: str = ""
    format: InputFormat = InputFormat()

    def for_model(self) -> ModelTool:
        return custom_tool(self.name, self.description, self.format.for_model())


class FunctionOrCustom(TypedFields):
    """An object whose content is under the key that its `type` names."""

    type: Literal["function", "custom"] = "function"

    @classmethod
    def _normalise(cls, body: Json) -> Json:
        kind = body.get("type", "function")
        if kind in ("function", "custom") and kind not in body:
            raise ValueError(f"its type is {kind}, so it needs the key {kind}")
        return body


class Tool(FunctionOrCustom):
    members = {"function": ("function",), "custom": ("custom",)}
    harmless = {"cache_control"}

    function: Function | None = None
    custom: CustomTool | None = None

    def for_model(self) -> ModelTool:
        definition = self.function or self.custom
        assert definition
        return definition.for_model()


class ChosenTools(Fields):
    """One tool, a namespace, or a list of those that are allowed.

    Chat has the details under the key that `type` names, and Responses beside it.
    """

    type: str = "function"
    name: str = ""
    namespace: str = ""
    mode: Literal["auto", "required"] = "auto"
    tools: list["ChosenTools"] = Field([], fail_fast=True)
    function: "ChosenTools | None" = None
    custom: "ChosenTools | None" = None
    allowed_tools: "ChosenTools | None" = None

    @property
    def details(self) -> "ChosenTools":
        return self.function or self.custom or self.allowed_tools or self

    @property
    def is_left_out(self) -> bool:
        return self.type not in ("function", "custom", "namespace", "allowed_tools")


def _read_choice(value: object) -> ToolMode | ChosenTools:
    match value:
        case "auto" | "none" | "required":
            return value
        case dict():
            chosen = ChosenTools.model_validate(value)
            names_a_tool = chosen.details.model_fields_set & {"name", "tools"}
            if names_a_tool or chosen.is_left_out:
                return chosen
    raise ValueError(
        f"{show(value)} is not auto, none, required, a tool or allowed_tools"
    )


SentChoice = Annotated[
    ToolMode | ChosenTools,
    PlainValidator(_read_choice, json_schema_input_type=ToolMode | Json),
]


def _own_name(chosen: ChosenTools) -> list[str]:
    return [chosen.details.name or chosen.type]


def read_tool_choice(
    sent: ToolMode | ChosenTools,
    names_of: Callable[[ChosenTools], list[str]] = _own_name,
) -> ToolChoice:
    """`names_of` gives the names under which the model sees what is chosen."""
    if isinstance(sent, str):
        return ToolChoice(sent)
    if sent.type == "allowed_tools":
        allowed = {name for tool in sent.details.tools for name in names_of(tool)}
        return ToolChoice(sent.details.mode, allowed=allowed)
    names = names_of(sent)
    if len(names) == 1:
        return ToolChoice("required", required_tool=names[0])
    return ToolChoice("required", allowed=names or None)
