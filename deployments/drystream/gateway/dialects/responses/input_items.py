"""The items of the Responses API's `input`, as the messages that a template reads."""

from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from drystream.core.messages import Json
from drystream.errors import show
from drystream.gateway.dialects.common.message_parts import (
    AnyContent,
    Arguments,
    MessageContent,
    PastArguments,
    changes_in,
    content_of,
    joined_content,
    parts_of,
    past_call,
)
from drystream.gateway.dialects.common.tools import text_as_arguments
from drystream.gateway.dialects.fields.base import Fields, Lack, TypedFields
from drystream.gateway.dialects.responses.tools import SentTool, ToolAddress, Toolbox
from drystream.gateway.images.sent import SentImage

_CALLS = ("function_call", "custom_tool_call")
_RESULTS = ("function_call_output", "custom_tool_call_output")
_MEMBERS = {
    "message": ("role", "content"),
    "reasoning": ("summary", "content"),
    "function_call": ("call_id", "namespace", "name", "arguments"),
    "custom_tool_call": ("call_id", "namespace", "name", "input"),
    "function_call_output": ("call_id", "output"),
    "custom_tool_call_output": ("call_id", "output"),
    "additional_tools": ("tools",),
}
_REQUIRED_MEMBER = {"message": "role", **dict.fromkeys(_CALLS, "name")}


class Thought(Fields):
    harmless = {"type"}

    text: str = ""


class Item(TypedFields):
    members = _MEMBERS
    # These describe an item, or repeat what another one says.
    harmless = {"id", "status", "phase", "caller", "role", "name", "namespace"}
    lacking = {"encrypted_content": Lack((), "only its own server can read it")}

    type: str = "message"
    role: Literal["system", "developer", "user", "assistant"] = "user"
    content: MessageContent = ""
    summary: list[Thought] = Field([], fail_fast=True)
    call_id: str = ""
    namespace: str = ""
    name: str = ""
    arguments: PastArguments = Field(default_factory=lambda: Arguments({}))
    input: str = ""
    output: AnyContent = ""
    tools: list[SentTool] = Field([], fail_fast=True)

    @classmethod
    def _normalise(cls, body: Json) -> Json:
        kind = str(body.get("type", "message"))
        if kind == "item_reference" or not body:  # a reference may be only an ID
            raise ValueError(
                "drystream stores no items, so send each one whole; "
                "set store to false in your client"
            )
        required = _REQUIRED_MEMBER.get(kind)
        if required and required not in body:
            raise ValueError(f"an item of type {kind} needs a {required}")
        # The whole thought is better than its summary.
        if kind == "reasoning" and (thought := body.pop("content", None)):
            body["summary"] = thought
        return body

    @property
    def is_answer(self) -> bool:
        return self.type == "message" and self.role == "assistant"

    @property
    def is_from_the_client(self) -> bool:
        if self.type == "message":
            return self.role != "assistant"
        return self.type in _RESULTS

    def changes(self) -> Iterator[str]:
        if self.is_left_out:
            yield (
                f"an item of type {show(self.type)} was left out, "
                "because only its own server can read it"
            )
        yield from changes_in(self.output)
        yield from self.arguments.changes(self.name)


def _as_items(value: object) -> object:
    if isinstance(value, str):
        return [{"role": "user", "content": value}]
    return value


Items = Annotated[
    list[Item],
    Field(fail_fast=True),
    BeforeValidator(_as_items, json_schema_input_type=str | list[Item]),
]


def to_messages(items: list[Item], toolbox: Toolbox) -> list[Json]:
    """Turns items into a template's messages.

    A past reply comes back as several items, but a template wants its thought, text
    and calls in one message.
    """
    messages: list[Json] = []
    turn = _AssistantTurn()
    for index, item in enumerate(items):
        field = f"input[{index}]"
        if turn.ends_at(item):
            messages += turn.messages()
            turn = _AssistantTurn()
        if item.type in _CALLS:
            turn.calls.append(_template_call(item, toolbox))
        elif item.type == "reasoning":
            turn.thoughts += [thought.text for thought in item.summary]
        elif item.is_answer:
            turn.parts += parts_of(item.content or "", f"{field}.content")
        elif item.is_from_the_client:
            messages.append(_client_message(item, field))
    return messages + turn.messages()


class _AssistantTurn:
    """Gathers the items of one past reply."""

    def __init__(self) -> None:
        self.thoughts: list[str] = []
        self.parts: list[str | SentImage] = []
        self.calls: list[Json] = []

    def ends_at(self, item: Item) -> bool:
        """Whether `item` is no longer part of this turn.

        Text or thought after an answer begins another turn. After a call it does not,
        since the call's result has to be the next message.
        """
        if item.is_answer or item.type == "reasoning":
            return bool(self.parts) and not self.calls
        return item.is_from_the_client

    def messages(self) -> list[Json]:
        thought = "\n\n".join(filter(None, self.thoughts))
        if not (thought or self.parts or self.calls):
            return []
        content = joined_content(self.parts, "assistant")
        message: Json = {"role": "assistant", "content": content}
        if thought:
            message["reasoning_content"] = thought
        if self.calls:
            message["tool_calls"] = self.calls
        return [message]


def _template_call(item: Item, toolbox: Toolbox) -> Json:
    name = toolbox.name_of(ToolAddress(item.namespace, item.name))
    if item.type == "custom_tool_call":
        return past_call(item.call_id, name, text_as_arguments(item.input))
    return past_call(item.call_id, name, item.arguments.values)


def _client_message(item: Item, field: str) -> Json:
    if item.type in _RESULTS:
        return {
            "role": "tool",
            "content": content_of(item.output, "tool", f"{field}.output"),
            "tool_call_id": item.call_id,
        }
    content = content_of(item.content, item.role, f"{field}.content")
    return {"role": item.role, "content": content}
