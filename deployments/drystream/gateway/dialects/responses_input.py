"""The items of the Responses API's `input`, as the messages that a template reads."""

from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from drystream.errors import show
from drystream.gateway.dialects.fields import Fields
from drystream.gateway.dialects.history import (
    AnyContent,
    Arguments,
    Content,
    PastArguments,
    TextContent,
    past_call,
)
from drystream.gateway.dialects.responses_tools import (
    Address,
    Toolbox,
    text_as_arguments,
)
from drystream.messages import Json

_CALLS = ("function_call", "custom_tool_call")
_RESULTS = ("function_call_output", "custom_tool_call_output")
_MEMBERS = {
    "message": ("role", "content"),
    "reasoning": ("summary",),
    "function_call": ("call_id", "namespace", "name", "arguments"),
    "custom_tool_call": ("call_id", "namespace", "name", "input"),
    "function_call_output": ("call_id", "output"),
    "custom_tool_call_output": ("call_id", "output"),
    "additional_tools": ("tools",),
}
_REQUIRED = {"message": "role", **dict.fromkeys(_CALLS, "name")}


class Thought(Fields):
    text: str = ""


class Item(Fields):
    """Any kind of item. Of the members here, it has those that its type needs."""

    type: str = "message"
    role: Literal["system", "developer", "user", "assistant"] = "user"
    content: TextContent = Field(default_factory=Content)
    summary: list[Thought] = Field([], fail_fast=True)
    call_id: str = ""
    namespace: str = ""
    name: str = ""
    arguments: PastArguments = Field(default_factory=lambda: Arguments({}))
    input: str = ""
    output: AnyContent = Field(default_factory=Content)
    tools: list[Json] = Field([], fail_fast=True)

    @classmethod
    def _normalise(cls, body: Json) -> Json:
        """Items of other types use the same keys for other things."""
        kind = body.get("type", "message")
        if kind == "item_reference" or body.keys() == {"id"}:
            raise ValueError(
                "drystream stores no items, so send each one whole; set store to false in your client"
            )
        if not isinstance(kind, str):
            return {"type": kind}
        if kind in _REQUIRED and _REQUIRED[kind] not in body:
            raise ValueError(f"an item of type {kind} needs a {_REQUIRED[kind]}")
        if kind == "reasoning" and body.get(
            "content"
        ):  # the whole thought is better than its summary
            body = body | {"summary": body["content"]}
        return {"type": kind} | {
            key: body[key] for key in _MEMBERS.get(kind, ()) if key in body
        }

    @property
    def is_answer(self) -> bool:
        return self.type == "message" and self.role == "assistant"

    @property
    def is_from_the_client(self) -> bool:
        return self.type in _RESULTS or (
            self.type == "message" and self.role != "assistant"
        )

    def changes(self) -> Iterator[str]:
        if self.type not in _MEMBERS:
            yield f"an item of type {show(self.type)} was left out, because only its own server can read it"
        yield from self.output.changes()
        yield from self.arguments.changes(self.name)


def _as_items(value: object) -> object:
    return [{"role": "user", "content": value}] if isinstance(value, str) else value


Items = Annotated[
    list[Item],
    Field(fail_fast=True),
    BeforeValidator(_as_items, json_schema_input_type=str | list[Item]),
]


def to_messages(items: list[Item], toolbox: Toolbox) -> list[Json]:
    """A reply comes back as several items, and a template wants its thought, text and calls in one message."""
    messages: list[Json] = []
    reply = _Reply()
    for item in items:
        if reply.ends_at(item):
            messages += reply.messages()
            reply = _Reply()
        if item.type in _CALLS:
            reply.calls.append(_call(item, toolbox))
        elif item.type == "reasoning":
            reply.thoughts += [thought.text for thought in item.summary]
        elif item.is_answer:
            reply.texts.append(item.content.text(item.role))
        elif item.is_from_the_client:
            messages.append(_message(item))
    return messages + reply.messages()


class _Reply:
    def __init__(self) -> None:
        self.thoughts: list[str] = []
        self.texts: list[str] = []
        self.calls: list[Json] = []

    def ends_at(self, item: Item) -> bool:
        """Words after an answer begin another reply. Those after a call do not, since its result must come next."""
        if item.is_answer or item.type == "reasoning":
            return bool(self.texts) and not self.calls
        return item.is_from_the_client

    def messages(self) -> list[Json]:
        thought = "\n\n".join(filter(None, self.thoughts))
        if not (thought or self.texts or self.calls):
            return []
        message: Json = {"role": "assistant", "content": "\n".join(self.texts)}
        if thought:
            message["reasoning_content"] = thought
        if self.calls:
            message["tool_calls"] = self.calls
        return [message]


def _call(item: Item, toolbox: Toolbox) -> Json:
    name = toolbox.name_of(Address(item.namespace, item.name))
    if item.type == "custom_tool_call":
        return past_call(item.call_id, name, text_as_arguments(item.input))
    return past_call(item.call_id, name, item.arguments.values)


def _message(item: Item) -> Json:
    if item.type in _RESULTS:
        return {
            "role": "tool",
            "content": item.output.text("tool"),
            "tool_call_id": item.call_id,
        }
    return {"role": item.role, "content": item.content.text(item.role)}
