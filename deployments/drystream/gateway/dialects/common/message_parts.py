"""Adapts the parts of an agent's history that a template cannot take as they come."""

import re
from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainValidator,
    TypeAdapter,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)
from pydantic_core import from_json, to_json

from drystream.config.syntax.lists import as_list
from drystream.core.messages import Json
from drystream.errors import show
from drystream.gateway.dialects.fields.base import Fields, Lack
from drystream.gateway.http.json_values import ValueBudget
from drystream.gateway.images.sent import SentImage, joined, note_for
from drystream.gateway.output.warning import ReplyWarning, adaptations

_BILLING_LINE = re.compile(r"\Ax-anthropic-billing-header:.*\n*")
_TEXT_TYPES = ("text", "input_text", "output_text", "refusal")
_IMAGE_TYPES = ("image_url", "input_image", "image")
_MEMBER_BY_TYPE = {
    **dict.fromkeys(_TEXT_TYPES, "text"),
    "refusal": "refusal",
    "tool_reference": "tool_name",
    "image_url": "image_url",
    "input_image": "image_url",
    "image": "source",
}
_DETAIL = Lack(("auto", "high", "original"), "the model decides an image's size")


def joined_content(parts: Iterable[str | SentImage], role: str) -> str | list[Any]:
    """A system prompt loses Claude Code's billing line.

    That line comes first and can differ in each request, which defeats a prefix cache.
    """
    if role not in ("system", "developer"):
        return joined(parts)
    return joined(
        _BILLING_LINE.sub("", part) if isinstance(part, str) else part
        for part in parts
        if not (isinstance(part, str) and _BILLING_LINE.fullmatch(part))
    )


class ImageSource(Fields):
    """OpenAI's `image_url`, or Anthropic's `source`."""

    harmless = {"type", "media_type", "format", "file_id"}
    lacking = {"detail": _DETAIL}

    url: str = ""
    data: str = ""

    def as_image(self, part_type: str, field: str) -> SentImage:
        return SentImage(field, part_type, self.url or self.data)


def _as_source(sent: object) -> object:
    return {"url": sent} if isinstance(sent, str) else sent


class Part(Fields):
    """A part of a message's content. All but texts and images become notes."""

    harmless = {
        "cache_control",
        "prompt_cache_breakpoint",
        "annotations",
        "citations",
        "logprobs",
        "file_id",
        "mimeType",
    }
    lacking = {"detail": _DETAIL}

    type: str
    text: str = ""
    refusal: str = ""
    tool_name: str = ""
    image_url: Annotated[ImageSource, BeforeValidator(_as_source)] | None = None
    source: ImageSource = ImageSource()
    data: str = ""

    @classmethod
    def own_keys(cls, sent: Json) -> Set[str]:
        if sent.get("type") == "image" and "data" in sent:  # MCP's form
            return {"type", "data"}
        return {"type", _MEMBER_BY_TYPE.get(str(sent.get("type")), "type")}

    @classmethod
    def _normalise(cls, body: Json) -> Json:
        if body.get("type") in _TEXT_TYPES and len(body) == 1:
            raise ValueError(f"a part of type {body['type']} needs a text")
        return body

    @property
    def is_left_out(self) -> bool:
        return self.type not in _TEXT_TYPES + _IMAGE_TYPES

    def for_template(self, field: str) -> str | SentImage:
        if self.type in _TEXT_TYPES:
            return self.text or self.refusal
        if self.data:
            return SentImage(field, self.type, self.data)
        if self.type in _IMAGE_TYPES:
            return (self.image_url or self.source).as_image(self.type, field)
        if self.type == "tool_reference":
            # A search among the tools found this one. The prompt holds all of them.
            return f"[The tool {show(self.tool_name)} is available.]"
        return note_for(self.type)


def _text_or_part(sent: object, validate: ValidatorFunctionWrapHandler) -> object:
    """Most parts are plain text, which as a string takes a tenth of the time."""
    match sent:
        case str():
            return sent
        case {"type": kind, "text": str(text), **others}:
            if not others and _MEMBER_BY_TYPE.get(str(kind)) == "text":
                return text
    return validate(sent)


Content = str | list[str | Part]
_PARTS: TypeAdapter[list[Any]] = TypeAdapter(
    Annotated[
        list[Annotated[Part, WrapValidator(_text_or_part)]], Field(fail_fast=True)
    ]
)


def _read_content(content: object) -> Content:
    if isinstance(content, str):
        return content
    if not isinstance(content, list):
        raise ValueError(f"{show(content)} is neither a string nor a list of parts")
    return _PARTS.validate_python(content)


def parts_of(content: Content, field: str) -> list[str | SentImage]:
    """`field` is where the content lies."""
    return [
        part if type(part) is str else part.for_template(f"{field}[{index}]")
        for index, part in enumerate(as_list(content))
    ]


def content_of(content: Content, role: str, field: str) -> str | list[Any]:
    return joined_content(parts_of(content, field), role)


def _other_kinds(content: Content) -> Iterator[str]:
    for part in as_list(content):
        if type(part) is not str and part.is_left_out:
            yield part.type


def only_text_and_images(content: Content) -> Content:
    for kind in _other_kinds(content):
        raise ValueError(
            f"parts of type {show(kind)} are not supported; only text and images are"
        )
    return content


def changes_in(result: Content) -> Iterator[str]:
    for kind in _other_kinds(result):
        yield (
            f"a part of type {show(kind)} in a tool's result became a note, "
            "because the model cannot read it"
        )


AnyContent = Annotated[
    Content,
    PlainValidator(_read_content, json_schema_input_type=str | list[Json] | None),
]
MessageContent = Annotated[AnyContent, AfterValidator(only_text_and_images)]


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
    return adaptations(f"{field}: {change}" for change in changes)
