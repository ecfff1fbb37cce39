"""One item of a response's `output`, and the events that stream it."""

import json
import secrets
from abc import ABC, abstractmethod
from typing import ClassVar

from drystream.events import ToolCall
from drystream.gateway.dialects.responses_tools import Tool, arguments_as_text
from drystream.messages import Json


class OutputItem(ABC):
    """Every kind is added empty, grows by pieces of one text, and is then sent whole."""

    id_prefix: ClassVar[str]
    event_prefix: ClassVar[str]
    text_key: ClassVar[str]
    """Under which the `done` event gives the text."""

    def __init__(self, index: int) -> None:
        self._id = f"{self.id_prefix}_{secrets.token_hex(12)}"
        self._index = index
        self._pieces: list[str] = []
        self._status = "in_progress"

    @abstractmethod
    def _members(self, text: str) -> Json: ...

    def to_json(self) -> Json:
        return {
            "id": self._id,
            **self._members("".join(self._pieces)),
            "status": self._status,
        }

    def open(self) -> list[Json]:
        return [
            {
                "type": "response.output_item.added",
                "output_index": self._index,
                "item": self.to_json(),
            }
        ]

    def add(self, piece: str) -> Json:
        self._pieces.append(piece)
        return self._text_event("delta", delta=piece)

    def close(self, status: str) -> list[Json]:
        self._status = status
        text = "".join(self._pieces)
        done = {
            "type": "response.output_item.done",
            "output_index": self._index,
            "item": self.to_json(),
        }
        return [*self._text_endings(text), done]

    def _text_endings(self, text: str) -> list[Json]:
        return [self._text_event("done", **{self.text_key: text})]

    def _text_event(self, stage: str, **members: str) -> Json:
        return {"type": f"{self.event_prefix}.{stage}", **self._place(), **members}

    def _place(self) -> Json:
        return {"item_id": self._id, "output_index": self._index}


class _ItemWithAPart(OutputItem):
    """Its text lies in a content part, which has two events of its own."""

    text_key = "text"

    @abstractmethod
    def _part(self, text: str) -> Json: ...

    def _content(self, text: str) -> list[Json]:
        return [self._part(text)] if self._pieces else []

    def open(self) -> list[Json]:
        return [
            *super().open(),
            {
                "type": "response.content_part.added",
                **self._place(),
                "part": self._part(""),
            },
        ]

    def _text_endings(self, text: str) -> list[Json]:
        done = {
            "type": "response.content_part.done",
            **self._place(),
            "part": self._part(text),
        }
        return [*super()._text_endings(text), done]

    def _place(self) -> Json:
        return super()._place() | {"content_index": 0}


class MessageItem(_ItemWithAPart):
    id_prefix = "msg"
    event_prefix = "response.output_text"

    def _members(self, text: str) -> Json:
        return {"type": "message", "role": "assistant", "content": self._content(text)}

    def _part(self, text: str) -> Json:
        return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}

    def _text_event(self, stage: str, **members: str) -> Json:
        return super()._text_event(stage, **members) | {"logprobs": []}


class ReasoningItem(_ItemWithAPart):
    id_prefix = "rs"
    event_prefix = "response.reasoning_text"

    def _members(self, text: str) -> Json:
        return {"type": "reasoning", "summary": [], "content": self._content(text)}

    def _part(self, text: str) -> Json:
        return {"type": "reasoning_text", "text": text}


class _CallItem(OutputItem):
    kind: ClassVar[str]

    def __init__(self, index: int, call: ToolCall, tool: Tool) -> None:
        super().__init__(index)
        self._head = {"type": self.kind, "call_id": call.id, "name": tool.address.name}
        if tool.address.namespace:
            self._head["namespace"] = tool.address.namespace

    def _members(self, text: str) -> Json:
        return self._head | {self.text_key: text}


class _FunctionCallItem(_CallItem):
    kind = "function_call"
    id_prefix = "fc"
    event_prefix = "response.function_call_arguments"
    text_key = "arguments"


class _CustomCallItem(_CallItem):
    kind = "custom_tool_call"
    id_prefix = "ctc"
    event_prefix = "response.custom_tool_call_input"
    text_key = "input"


def call_item(index: int, call: ToolCall, tool: Tool) -> tuple[OutputItem, str]:
    """The empty item, and its text."""
    if tool.takes_text:
        return _CustomCallItem(index, call, tool), arguments_as_text(call.arguments)
    return _FunctionCallItem(index, call, tool), json.dumps(
        call.arguments, ensure_ascii=False
    )
