"""`tool_choice` of the Responses API, in terms of the tools that a model sees."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field, PlainValidator

from drystream.core.messages import Json
from drystream.errors import refuse, show
from drystream.gateway.dialects.fields.base import Fields
from drystream.gateway.dialects.openai.messages import ToolMode
from drystream.gateway.dialects.responses.tools import ToolAddress, Toolbox
from drystream.gateway.output.warning import ReplyWarning, no_effect

_OWN_TYPES = ("function", "custom")
_NO_TOOL_TO_CHOOSE = no_effect(
    "unsupported", "tool_choice", "it asks for a tool that was left out"
)


class ChosenTools(Fields):
    """One tool, a namespace, or a list of those that are allowed."""

    type: str
    name: str = ""
    namespace: str = ""
    mode: Literal["auto", "required"] = "auto"
    tools: list["ChosenTools"] = Field([], fail_fast=True)

    @property
    def is_left_out(self) -> bool:
        return self.type not in (*_OWN_TYPES, "namespace", "allowed_tools")


def _read_choice(value: object) -> ToolMode | ChosenTools:
    match value:
        case "auto" | "none" | "required":
            return value
        case dict():
            return ChosenTools.model_validate(value)
    raise ValueError(
        f"{show(value)} is not auto, none, required, a tool or allowed_tools"
    )


SentChoice = Annotated[
    ToolMode | ChosenTools,
    PlainValidator(_read_choice, json_schema_input_type=ToolMode | Json),
]


@dataclass(frozen=True, slots=True)
class ToolChoice:
    mode: ToolMode = "auto"
    required_tool: str | None = None
    allowed: set[str] | None = None
    warning: ReplyWarning | None = None

    def allows(self, name: str) -> bool:
        return self.allowed is None or name in self.allowed


def read_tool_choice(sent: ToolMode | ChosenTools, toolbox: Toolbox) -> ToolChoice:
    if isinstance(sent, str):
        if sent == "required" and toolbox.hosted_kinds and not toolbox.by_name:
            return ToolChoice(warning=_NO_TOOL_TO_CHOOSE)
        return ToolChoice(sent)
    if sent.type in _OWN_TYPES:
        return ToolChoice("required", _chosen_name(sent, toolbox))
    if sent.type != "allowed_tools":
        return ToolChoice(warning=_NO_TOOL_TO_CHOOSE)
    allowed = _allowed_names(sent.tools, toolbox)
    if sent.mode == "required" and toolbox.hosted_kinds and not allowed:
        return ToolChoice(allowed=allowed, warning=_NO_TOOL_TO_CHOOSE)
    return ToolChoice(sent.mode, allowed=allowed)


def _allowed_names(entries: list[ChosenTools], toolbox: Toolbox) -> set[str]:
    names = {_chosen_name(each, toolbox) for each in entries if each.type in _OWN_TYPES}
    namespaces = {each.name for each in entries if each.type == "namespace"}
    for name, tool in toolbox.by_name.items():
        if tool.address.namespace in namespaces:
            names.add(name)
    return names


def _chosen_name(entry: ChosenTools, toolbox: Toolbox) -> str:
    name = toolbox.name_of(ToolAddress(entry.namespace, entry.name))
    if name not in toolbox.by_name:
        raise refuse("tool_choice", f"{show(entry.name)} is not among the tools")
    return name
