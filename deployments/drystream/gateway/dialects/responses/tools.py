"""The tools of the Responses API, as the plain functions that a model knows."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from pydantic import Field

from drystream.core.messages import Json
from drystream.errors import show
from drystream.gateway.dialects.common.tools import (
    TOOL_OPTIONS,
    ModelTool,
    custom_tool,
    function_tool,
)
from drystream.gateway.dialects.fields.base import Lack, TypedFields
from drystream.gateway.dialects.openai.tools import ChosenTools, InputFormat
from drystream.gateway.output.warning import ReplyWarning

_MOST_LISTED_NAMES = 8
_LONGEST_NAME = 128  # each tool of a namespace repeats its name
_MEMBERS = {
    "function": ("name", "description", "parameters", "strict"),
    "custom": ("name", "description", "format"),
    "namespace": ("name", "description", "tools"),
}


class SentTool(TypedFields):
    members = _MEMBERS
    lacking = TOOL_OPTIONS | {"async": Lack((False,))}

    name: str = Field("", max_length=_LONGEST_NAME)
    description: str = ""
    parameters: Json | None = None
    strict: bool = False
    format: InputFormat = InputFormat()
    tools: list["SentTool"] = Field([], fail_fast=True)

    @classmethod
    def _normalise(cls, body: Json) -> Json:
        if str(body.get("type")) in _MEMBERS and "name" not in body:
            raise ValueError(f"a tool of type {body['type']} needs a name")
        return body


class ToolAddress(NamedTuple):
    """How the client names a tool."""

    namespace: str
    name: str


class Tool(NamedTuple):
    address: ToolAddress
    description: str
    sent: SentTool

    @property
    def takes_text(self) -> bool:
        return self.sent.type == "custom"

    def for_model(self, name: str) -> ModelTool:
        if self.takes_text:
            return custom_tool(name, self.description, self.sent.format.for_model())
        return function_tool(
            self.sent.strict,
            name=name,
            description=self.description or None,
            parameters=self.sent.parameters,
        )


class Toolbox:
    """A request's tools, under the names that the model sees.

    A name has the tool's namespace in front only if another tool has that name too.
    """

    def __init__(self, sent: list[SentTool], added: list[SentTool]) -> None:
        """A tool `added` in the conversation replaces an earlier one with its name."""
        self.hosted_kinds: list[str] = []
        """The types of the tools that a server would have to run, which we drop."""
        earlier = list(self._read(sent))
        later = {tool.address: tool for tool in self._read(added)}
        tools = [tool for tool in earlier if tool.address not in later]
        tools += later.values()

        self._name_counts = Counter(tool.address.name for tool in tools)
        self._named = [(self.name_of(tool.address), tool) for tool in tools]
        self.by_name = dict(self._named)

    def name_of(self, address: ToolAddress) -> str:
        if address.namespace and self._name_counts[address.name] > 1:
            return f"{address.namespace.rstrip('_')}__{address.name}"
        return address.name

    def names_of(self, chosen: ChosenTools) -> list[str]:
        if chosen.type == "namespace":
            tools = self.by_name.items()
            return [
                name for name, tool in tools if tool.address.namespace == chosen.name
            ]
        address = ToolAddress(chosen.namespace, chosen.details.name)
        return [] if chosen.is_left_out else [self.name_of(address)]

    def for_model(self) -> list[ModelTool]:
        return [tool.for_model(name) for name, tool in self._named]

    def warnings(self) -> Iterator[ReplyWarning]:
        if self.hosted_kinds:
            distinct = list(dict.fromkeys(self.hosted_kinds))
            kinds = ", ".join(map(show, distinct[:_MOST_LISTED_NAMES]))
            yield ReplyWarning(
                "unsupported",
                f"tools: those of type {kinds} were left out, "
                "because drystream runs no tools",
            )

    def _read(
        self, entries: list[SentTool], parent: SentTool | None = None
    ) -> Iterator[Tool]:
        namespace = parent.name if parent else ""
        label = f"Namespace: {namespace}." if parent else ""
        # Its description can be pages long, so only its first tool carries that.
        preface = f"{label} {parent.description}".strip() if parent else ""
        for entry in entries:
            if entry.type in ("function", "custom"):
                description = "\n\n".join(filter(None, [preface, entry.description]))
                yield Tool(ToolAddress(namespace, entry.name), description, entry)
                preface = label
            elif entry.type == "namespace" and not parent:
                yield from self._read(entry.tools, parent=entry)
            else:
                self.hosted_kinds.append(entry.type)
