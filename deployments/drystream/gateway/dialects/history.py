"""The parts of a history that agents send in ways that a template cannot take as they are."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Annotated

from pydantic import AfterValidator, PlainValidator, ValidationInfo
from pydantic_core import from_json, to_json

from drystream.errors import show
from drystream.gateway.json_values import ValueBudget
from drystream.gateway.notice import Notice
from drystream.messages import Json

_BILLING_LINE = re.compile(r"\Ax-anthropic-billing-header:.*\n*")
_MOST_NOTICES = 8


def system_text(parts: Iterable[str]) -> str:
    """Claude Code opens its system prompt with a line that can differ in each request, which defeats a prefix cache."""
    return "\n".join(
        _BILLING_LINE.sub("", part)
        for part in parts
        if not _BILLING_LINE.fullmatch(part)
    )


@dataclass(frozen=True, slots=True)
class Content:
    """A message's text. Each part that is not text has become a note in it."""

    parts: tuple[str, ...] = ()
    other_kinds: tuple[str, ...] = ()

    def text(self, role: str) -> str:
        """llama-server and vLLM both join parts with newlines."""
        if role in ("system", "developer"):
            return system_text(self.parts)
        return "\n".join(self.parts)

    def only_text(self) -> "Content":
        for kind in self.other_kinds:
            raise ValueError(
                f"parts of type {show(kind)} are not supported; only text is"
            )
        return self

    def changes(self) -> Iterator[str]:
        for kind in self.other_kinds:
            yield f"a part of type {show(kind)} in a tool's result became a note, because the model reads only text"


def _read_content(content: object) -> Content:
    if isinstance(content, str):
        return Content((content,))
    if not isinstance(content, list):
        raise ValueError(f"{show(content)} is neither a string nor a list of parts")
    texts, other_kinds = [], []
    for part in content:
        match part:
            case (
                str(text)
                | {"type": "text" | "input_text" | "output_text", "text": str(text)}
                | {"type": "refusal", "refusal": str(text)}
            ):
                texts.append(text)
            case {"type": str(kind)} if kind not in (
                "text",
                "input_text",
                "output_text",
            ):
                texts.append(_note_for(part))
                other_kinds.append(kind)
            case _:
                raise ValueError(f"{show(part)} is not a text part")
    return Content(tuple(texts), tuple(dict.fromkeys(other_kinds)))


def _note_for(part: Json) -> str:
    if (
        part["type"] == "tool_reference"
    ):  # the result of a search among the tools, all of which the prompt holds
        return f"[The tool {show(part.get('tool_name'))} is available.]"
    return f"[A part of type {show(part['type'])} is left out here, because only text can be shown.]"


AnyContent = Annotated[
    Content,
    PlainValidator(_read_content, json_schema_input_type=str | list[Json] | None),
]
TextContent = Annotated[AnyContent, AfterValidator(Content.only_text)]


@dataclass(frozen=True, slots=True)
class Arguments:
    """Those of a past call. Templates want an object, so anything else is kept as text inside one."""

    values: Json
    were_no_object: bool = False

    def changes(self, tool: str) -> Iterator[str]:
        if self.were_no_object:
            yield f"the arguments of a past call to {show(tool)} are shown as text, because they are no JSON object"


def _read_arguments(sent: object, info: ValidationInfo) -> Arguments:
    if isinstance(sent, dict):
        return Arguments(sent)
    text = sent if isinstance(sent, str) else to_json(sent).decode()
    if isinstance(info.context, ValueBudget):
        info.context.spend_on(text)
    try:
        value = from_json(text.strip() or "{}")
    except ValueError:
        value = None
    if isinstance(value, dict):
        return Arguments(value)
    return Arguments({"invalid_arguments": text}, were_no_object=True)


PastArguments = Annotated[
    Arguments, PlainValidator(_read_arguments, json_schema_input_type=str | Json)
]


def past_call(call_id: str, name: str, arguments: Json) -> Json:
    return {
        "id": call_id,
        "type": "function",
        "function": {"name": name, "arguments": arguments},
    }


def history_notices(field: str, changes: Iterable[str]) -> list[Notice]:
    distinct = list(dict.fromkeys(changes))
    return [
        Notice("adapted", f"{field}: {change}") for change in distinct[:_MOST_NOTICES]
    ]
