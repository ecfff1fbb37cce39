"""The tools of OpenAI's chat, and its `tool_choice`."""

from typing import Annotated, Literal

from pydantic import Field, PlainValidator

from drystream.core.messages import Grammar, Json
from drystream.errors import show
from drystream.gateway.dialects.common.tools import (
    TOOL_OPTIONS,
    ModelTool,
    ToolChoice,
    ToolMode,
    ToolName,
    custom_tool,
    function_tool,
)
from drystream.gateway.dialects.fields.base import Fields, TypedFields


class Function(Fields):
    lacking = TOOL_OPTIONS

    name: ToolName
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


class InputGrammar(Fields):
    syntax: Literal["lark", "regex"] = "lark"
    definition: str = ""

    def for_model(self) -> Grammar | None:
        return Grammar(self.syntax, self.definition) if self.definition else None


class InputFormat(Fields):
    type: Literal["text", "grammar"] = "text"
    grammar: InputGrammar = InputGrammar()


class CustomTool(Fields):
    name: ToolName
    description: str = ""
    format: InputFormat = InputFormat()

    def for_model(self) -> ModelTool:
        return custom_tool(self.name, self.description, self.format.grammar.for_model())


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


class ToolReference(Fields):
    """It may come with the tool's whole definition."""

    harmless = {"type", "description", "parameters", "strict", "format"}

    name: str


class NamedTool(FunctionOrCustom):
    members = Tool.members

    function: ToolReference | None = None
    custom: ToolReference | None = None

    @property
    def name(self) -> str:
        reference = self.function or self.custom
        assert reference
        return reference.name


class AllowedTools(Fields):
    mode: Literal["auto", "required"] = "auto"
    tools: list[NamedTool] = Field(fail_fast=True)


class ToolSubset(Fields):
    harmless = {"type"}

    allowed_tools: AllowedTools


_Choice = ToolMode | NamedTool | ToolReference | ToolSubset


def _read_choice(value: object) -> _Choice:
    match value:
        case "auto" | "none" | "required":
            return value
        case {"allowed_tools": _}:
            return ToolSubset.model_validate(value)
        case {"function": _} | {"custom": _}:
            return NamedTool.model_validate(value)
        case {"name": _}:
            return ToolReference.model_validate(value)
    raise ValueError(
        f"{show(value)} is not auto, none, required, a tool or allowed_tools"
    )


SentChoice = Annotated[
    _Choice, PlainValidator(_read_choice, json_schema_input_type=ToolMode | Json)
]


def read_tool_choice(sent: _Choice) -> ToolChoice:
    if isinstance(sent, str):
        return ToolChoice(sent)
    if isinstance(sent, ToolSubset):
        subset = sent.allowed_tools
        return ToolChoice(subset.mode, allowed={tool.name for tool in subset.tools})
    return ToolChoice("required", sent.name)
