"""`tool_choice` of the Responses API, in terms of the tools that a model sees."""

from typing import Annotated, Literal

from pydantic import Field, PlainValidator

from drystream.core.messages import Json
from drystream.errors import refuse, show
from drystream.gateway.dialects.common.tools import ToolChoice, ToolMode
from drystream.gateway.dialects.fields.base import Fields
from drystream.gateway.dialects.responses.tools import ToolAddress, Toolbox

_OWN_TYPES = ("function", "custom")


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


def read_tool_choice(sent: ToolMode | ChosenTools, toolbox: Toolbox) -> ToolChoice:
    if isinstance(sent, str):
        choice = ToolChoice(sent)
    elif sent.type in _OWN_TYPES:
        choice = ToolChoice("required", _chosen_name(sent, toolbox))
    elif sent.type == "allowed_tools":
        choice = ToolChoice(sent.mode, allowed=_allowed_names(sent.tools, toolbox))
    else:
        return ToolChoice()
    offered = toolbox.by_name if choice.allowed is None else choice.allowed
    if choice.mode == "required" and toolbox.hosted_kinds and not offered:
        return choice._replace(mode="auto")
    return choice


def asks_for_a_call(sent: ToolMode | ChosenTools) -> bool:
    if isinstance(sent, str):
        return sent == "required"
    return sent.type != "allowed_tools" or sent.mode == "required"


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
