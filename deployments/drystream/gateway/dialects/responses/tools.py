"""The tools of the Responses API, as the plain functions that a model knows."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from pydantic import Field

from drystream.core.messages import Json
from drystream.errors import refuse, show
from drystream.gateway.dialects.fields.base import Fields, Lack, TypedFields
from drystream.gateway.dialects.openai.messages import (
    TOOL_OPTIONS,
    check_tool_name,
    function_tool,
)
from drystream.gateway.output.warning import ReplyWarning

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
_LONGEST_NAME = 128  # each tool of a namespace repeats its name
_MEMBERS = {
    "function": ("name", "description", "parameters"),
    "custom": ("name", "description", "format"),
    "namespace": ("name", "description", "tools"),
}


class InputFormat(Fields):
    type: Literal["text", "grammar"] = "text"
    syntax: str = ""
    definition: str = ""


class SentTool(TypedFields):
    members = _MEMBERS
    lacking = TOOL_OPTIONS | {"async": Lack((False,))}

    name: str = Field("", max_length=_LONGEST_NAME)
    description: str = ""
    parameters: Json | None = None
    format: InputFormat = InputFormat()
    tools: list["SentTool"] = Field([], fail_fast=True)

    @classmethod
    def _normalise(cls, body: Json) -> Json:
        if str(body.get("type")) in _MEMBERS and "name" not in body:
            raise ValueError(f"a tool of type {body['type']} needs a name")
        return body

    @property
    def grammar(self) -> str:
        form = self.format
        if not form.definition:
            return ""
        return f"The input must match this {form.syntax} grammar:\n{form.definition}"


class ToolAddress(NamedTuple):
    """How the client names a tool."""

    namespace: str
    name: str


@dataclass(frozen=True, slots=True)
class Tool:
    address: ToolAddress
    description: str
    parameters: Json | None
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

    def __init__(self, sent: list[SentTool], added: list[SentTool]) -> None:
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
            try:
                check_tool_name(name)
            except ValueError as error:
                raise refuse("tools", error) from None
            functions[name] = function_tool(
                name=name,
                description=tool.description or None,
                parameters=tool.parameters,
            )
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

    def _read_all(self, entries: list[SentTool]) -> list[Tool]:
        return [tool for entry in entries for tool in self._read(entry)]

    def _read(
        self, entry: SentTool, namespace: str = "", preface: str = ""
    ) -> Iterator[Tool]:
        address = ToolAddress(namespace, entry.name)
        description = _paragraphs(preface, entry.description, entry.grammar)
        if entry.type == "function":
            yield Tool(address, description, entry.parameters)
        elif entry.type == "custom":
            yield Tool(
                address,
                description,
                _TEXT_PARAMETERS,
                takes_text=True,
                has_grammar=bool(entry.grammar),
            )
        elif entry.type == "namespace" and not namespace:
            yield from self._read_namespace(entry)
        else:
            self.hosted_kinds.append(entry.type)

    def _read_namespace(self, entry: SentTool) -> Iterator[Tool]:
        label = f"Namespace: {entry.name}."
        # The description can be pages long, so only the first tool carries it.
        preface = f"{label} {entry.description}".strip()
        for member in entry.tools:
            yield from self._read(member, entry.name, preface)
            preface = label


def _paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))


def _listing(names: list[str]) -> str:
    distinct = list(dict.fromkeys(names))
    return ", ".join(map(show, distinct[:_MOST_LISTED_NAMES]))
