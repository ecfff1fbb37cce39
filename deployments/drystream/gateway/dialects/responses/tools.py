"""The tools of the Responses API, as the plain functions that a model knows."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeGuard

from drystream.core.messages import Json
from drystream.errors import refuse, show
from drystream.gateway.dialects.openai.messages import ToolMode, check_tool
from drystream.gateway.output.warning import ReplyWarning, no_effect

_TEXT_KEY = "input"
_TEXT_PARAMETERS = {
    "type": "object",
    "properties": {
        _TEXT_KEY: {
            "type": "string",
            "description": "The tool's whole input, as plain text.",
        }
    },
    "required": [_TEXT_KEY],
}
_MOST_LISTED_NAMES = 8
_LONGEST_NAMESPACE = 128
_NO_TOOL_TO_CHOOSE = no_effect(
    "unsupported", "tool_choice", "it asks for a tool that was left out"
)


class ToolAddress(NamedTuple):
    """How the client names a tool."""

    namespace: str
    name: str


@dataclass(frozen=True, slots=True)
class Tool:
    address: ToolAddress
    description: str
    parameters: Any
    takes_text: bool = False
    """True of a custom tool, whose input is one text."""
    has_grammar: bool = False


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


class Toolbox:
    """A request's tools, under the names that the model sees.

    A name has the tool's namespace in front only if another tool has that name too.
    """

    def __init__(self, sent: list[Json], added: list[Json]) -> None:
        """A tool `added` in the conversation replaces an earlier one with its name."""
        self.hosted_kinds: list[str] = []
        """The types of the tools that a server would have to run, which we drop."""
        earlier = self._read_all(sent)
        later = {tool.address: tool for tool in self._read_all(added)}
        tools = [tool for tool in earlier if tool.address not in later]
        tools += later.values()

        self._name_counts = Counter(tool.address.name for tool in tools)
        self.by_name: dict[str, Tool] = {}
        for tool in tools:
            name = self.name_of(tool.address)
            if name in self.by_name:
                raise refuse("tools", f"{show(name)} is defined twice")
            self.by_name[name] = tool

    def name_of(self, address: ToolAddress) -> str:
        if address.namespace and self._name_counts[address.name] > 1:
            return f"{address.namespace.rstrip('_')}__{address.name}"
        return address.name

    def functions(self) -> dict[str, Json]:
        functions = {}
        for name, tool in self.by_name.items():
            function = {
                "name": name,
                "description": tool.description or None,
                "parameters": tool.parameters,
            }
            try:
                functions[name] = check_tool({"type": "function", "function": function})
            except ValueError as error:
                raise refuse("tools", error) from None
        return functions

    def warnings(self) -> Iterator[ReplyWarning]:
        if self.hosted_kinds:
            kinds = _listing(self.hosted_kinds)
            yield ReplyWarning(
                "unsupported",
                f"tools: those of type {kinds} were left out, "
                "because drystream runs no tools",
            )
        with_grammar = [name for name, tool in self.by_name.items() if tool.has_grammar]
        if with_grammar:
            names = _listing(with_grammar)
            yield ReplyWarning(
                "unsupported",
                f"tools: the grammar of {names} is shown to the model, "
                "but is not enforced",
            )

    def _read_all(self, entries: list[Json]) -> list[Tool]:
        return [tool for entry in entries for tool in self._read(entry)]

    def _read(
        self, entry: Json, namespace: str = "", preface: str = ""
    ) -> Iterator[Tool]:
        kind = _required_text(entry, "type")
        if kind == "namespace" and not namespace:
            yield from self._read_namespace(entry)
            return
        if kind not in ("function", "custom"):
            self.hosted_kinds.append(kind)
            return
        address = ToolAddress(namespace, _required_text(entry, "name"))
        description = _paragraphs(preface, _optional_text(entry, "description"))
        if kind == "function":
            yield Tool(address, description, entry.get("parameters"))
            return
        grammar = _grammar_of(entry)
        description = _paragraphs(description, grammar)
        yield Tool(
            address,
            description,
            _TEXT_PARAMETERS,
            takes_text=True,
            has_grammar=bool(grammar),
        )

    def _read_namespace(self, entry: Json) -> Iterator[Tool]:
        name = _required_text(entry, "name")
        members = entry.get("tools")
        if not _is_list_of_objects(members):
            raise refuse(
                "tools",
                f"the namespace {show(name)} needs a list of tools, "
                f"not {show(members)}",
            )
        if len(name) > _LONGEST_NAMESPACE:  # each of its tools repeats it
            raise refuse(
                "tools",
                f"the namespace {show(name)} is longer than "
                f"{_LONGEST_NAMESPACE} characters",
            )
        label = f"Namespace: {name}."
        # The description can be pages long, so only the first tool carries it.
        description = _optional_text(entry, "description")
        preface = f"{label} {description}".strip()
        for member in members:
            yield from self._read(member, name, preface)
            preface = label


def _grammar_of(custom_tool: Json) -> str:
    match custom_tool.get("format"):
        case {"type": "grammar", "syntax": str(syntax), "definition": str(definition)}:
            return f"The input must match this {syntax} grammar:\n{definition}"
    return ""


def _is_list_of_objects(value: object) -> TypeGuard[list[Json]]:
    return isinstance(value, list) and all(isinstance(each, dict) for each in value)


def _optional_text(entry: Json, key: str) -> str:
    if entry.get(key) is None:
        return ""
    return _required_text(entry, key)


def _required_text(entry: Json, key: str) -> str:
    value = entry.get(key)
    if not isinstance(value, str):
        raise refuse("tools", f"the {key} of {show(entry)} must be a text")
    return value


def _paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))


def _listing(names: list[str]) -> str:
    distinct = list(dict.fromkeys(names))
    return ", ".join(map(show, distinct[:_MOST_LISTED_NAMES]))


@dataclass(frozen=True, slots=True)
class ToolChoice:
    mode: ToolMode = "auto"
    required_tool: str | None = None
    allowed: set[str] | None = None
    warning: ReplyWarning | None = None

    def allows(self, name: str) -> bool:
        return self.allowed is None or name in self.allowed


def read_tool_choice(sent: str | Json, toolbox: Toolbox) -> ToolChoice:
    match sent:
        case "required" if toolbox.hosted_kinds and not toolbox.by_name:
            return ToolChoice(warning=_NO_TOOL_TO_CHOOSE)
        case "auto" | "none" | "required":
            return ToolChoice(sent)
        case {"type": "function" | "custom", **named}:
            return ToolChoice("required", _chosen_name(named, toolbox))
        case {
            "type": "allowed_tools",
            "mode": "auto" | "required" as mode,
            "tools": list(tools),
        }:
            allowed = _allowed_names(tools, toolbox)
            if mode == "required" and toolbox.hosted_kinds and not allowed:
                return ToolChoice(allowed=allowed, warning=_NO_TOOL_TO_CHOOSE)
            return ToolChoice(mode, allowed=allowed)
        case {"type": str(kind)} if kind != "allowed_tools":
            return ToolChoice(warning=_NO_TOOL_TO_CHOOSE)
    raise refuse(
        "tool_choice",
        f"{show(sent)} is not auto, none, required, a tool or allowed_tools",
    )


def _allowed_names(entries: list[object], toolbox: Toolbox) -> set[str]:
    names = set()
    namespaces = set()
    for entry in entries:
        match entry:
            case {"type": "function" | "custom", **named}:
                names.add(_chosen_name(named, toolbox))
            case {"type": "namespace", "name": str(namespace)}:
                namespaces.add(namespace)
    for name, tool in toolbox.by_name.items():
        if tool.address.namespace in namespaces:
            names.add(name)
    return names


def _chosen_name(entry: Mapping[Any, object], toolbox: Toolbox) -> str:
    namespace = str(entry.get("namespace") or "")
    address = ToolAddress(namespace, str(entry.get("name")))
    name = toolbox.name_of(address)
    if name not in toolbox.by_name:
        raise refuse("tool_choice", f"{show(entry.get('name'))} is not among the tools")
    return name
