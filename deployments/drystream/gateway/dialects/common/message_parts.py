"""Adapts the parts of an agent's history that a template cannot take as they come."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Annotated

from pydantic import AfterValidator, PlainValidator, ValidationInfo
from pydantic_core import from_json, to_json

from drystream.core.messages import Json
from drystream.errors import show
from drystream.gateway.http.json_values import ValueBudget
from drystream.gateway.output.warning import ReplyWarning

_BILLING_LINE = re.compile(r"\Ax-anthropic-billing-header:.*\n*")
_TEXT_TYPES = ("text", "input_text", "output_text")
_MOST_WARNINGS = 8


def system_text(parts: Iterable[str]) -> str:
    """Joins the parts of a system prompt, without Claude Code's billing line.

    That line comes first and can differ in each request, which defeats a prefix cache.
    """
    kept = [part for part in parts if not _BILLING_LINE.fullmatch(part)]
    return "\n".join(_BILLING_LINE.sub("", part) for part in kept)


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
        if self.other_kinds:
            kind = self.other_kinds[0]
            raise ValueError(
                f"parts of type {show(kind)} are not supported; only text is"
            )
        return self

    def changes(self) -> Iterator[str]:
        for kind in self.other_kinds:
            yield (
                f"a part of type {show(kind)} in a tool's result became a note, "
                "because the model reads only text"
            )


def _read_content(content: object) -> Content:
    if isinstance(content, str):
        return Content((content,))
    if not isinstance(content, list):
        raise ValueError(f"{show(content)} is neither a string nor a list of parts")
    texts = []
    other_kinds = []
    for part in content:
        match part:
            case str(text) | {"type": "refusal", "refusal": str(text)}:
                texts.append(text)
            case {"type": kind, "text": str(text)} if kind in _TEXT_TYPES:
                texts.append(text)
            case {"type": str(kind)} if kind not in _TEXT_TYPES:
                texts.append(_note_for(part))
                other_kinds.append(kind)
            case _:
                raise ValueError(f"{show(part)} is not a text part")
    return Content(tuple(texts), tuple(dict.fromkeys(other_kinds)))


def _note_for(part: Json) -> str:
    kind = part["type"]
    if kind == "tool_reference":
        # A search among the tools found this one. The prompt holds all of them.
        return f"[The tool {show(part.get('tool_name'))} is available.]"
    return (
        f"[A part of type {show(kind)} is left out here, "
        "because only text can be shown.]"
    )


AnyContent = Annotated[
    Content,
    PlainValidator(_read_content, json_schema_input_type=str | list[Json] | None),
]
TextContent = Annotated[AnyContent, AfterValidator(Content.only_text)]


@dataclass(frozen=True, slots=True)
class Arguments:
    """The arguments of a past call.

    Templates want an object, so anything else is kept as text inside one.
    """

    values: Json
    kept_as_text: bool = False

    def changes(self, tool: str) -> Iterator[str]:
        if self.kept_as_text:
            yield (
                f"the arguments of a past call to {show(tool)} are shown as text, "
                "because they are no JSON object"
            )


def _read_arguments(sent: object, info: ValidationInfo) -> Arguments:
    if isinstance(sent, dict):
        return Arguments(sent)
    if isinstance(sent, str):
        text = sent
    else:
        text = to_json(sent).decode()
    if isinstance(info.context, ValueBudget):
        info.context.spend_on(text)
    try:
        value = from_json(text.strip() or "{}")
    except ValueError:
        value = None
    if isinstance(value, dict):
        return Arguments(value)
    return Arguments({"invalid_arguments": text}, kept_as_text=True)


PastArguments = Annotated[
    Arguments, PlainValidator(_read_arguments, json_schema_input_type=str | Json)
]


def past_call(call_id: str, name: str, arguments: Json) -> Json:
    return {
        "id": call_id,
        "type": "function",
        "function": {"name": name, "arguments": arguments},
    }


def history_warnings(field: str, changes: Iterable[str]) -> list[ReplyWarning]:
    """Warns of each distinct change once, up to a limit."""
    distinct = list(dict.fromkeys(changes))
    reported = distinct[:_MOST_WARNINGS]
    return [ReplyWarning("adapted", f"{field}: {change}") for change in reported]
