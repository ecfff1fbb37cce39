"""One item of a response's `output`, and the events that stream it."""

import secrets
from abc import ABC, abstractmethod
from typing import ClassVar

from drystream.core.messages import Json
from drystream.gateway.dialects.common.tools import arguments_as_text, text_so_far
from drystream.gateway.dialects.responses.tools import ToolAddress
from drystream.gateway.output.channels import Arguments


class OutputItem(ABC):
    """An item is added empty, grows by pieces of one text, and is then sent whole."""

    id_prefix: ClassVar[str]
    event_prefix: ClassVar[str]
    text_key: ClassVar[str]
    """The key under which the `done` event gives the text."""

    def __init__(self, index: int) -> None:
        self._id = f"{self.id_prefix}_{secrets.token_hex(12)}"
        self._index = index
        self._pieces: list[str] = []
        self._status = "in_progress"

    @abstractmethod
    def _members(self, text: str) -> Json: ...

    @property
    def is_safe_to_show(self) -> bool:
        return True

    def to_json(self) -> Json:
        text = "".join(self._pieces)
        return {"id": self._id, **self._members(text), "status": self._status}

    def open(self) -> list[Json]:
        return [self._item_event("added")]

    def add(self, piece: str) -> Json:
        self._pieces.append(piece)
        return self._text_event("delta", delta=piece)

    def close(self, status: str) -> list[Json]:
        self._status = status
        if not self.is_safe_to_show:
            return []
        text = "".join(self._pieces)
        return [*self._text_done_events(text), self._item_event("done")]

    def _text_done_events(self, text: str) -> list[Json]:
        return [self._text_event("done", **{self.text_key: text})]

    def _item_event(self, stage: str) -> Json:
        return {
            "type": f"response.output_item.{stage}",
            "output_index": self._index,
            "item": self.to_json(),
        }

    def _text_event(self, stage: str, **members: str) -> Json:
        return {"type": f"{self.event_prefix}.{stage}", **self._location(), **members}

    def _location(self) -> Json:
        return {"item_id": self._id, "output_index": self._index}


class _ContentItem(OutputItem):
    """An item whose text lies in a content part, which has two events of its own."""

    text_key = "text"

    @abstractmethod
    def _part(self, text: str) -> Json: ...

    def _content(self, text: str) -> list[Json]:
        if not self._pieces:
            return []
        return [self._part(text)]

    def open(self) -> list[Json]:
        return [*super().open(), self._part_event("added", "")]

    def _text_done_events(self, text: str) -> list[Json]:
        return [*super()._text_done_events(text), self._part_event("done", text)]

    def _part_event(self, stage: str, text: str) -> Json:
        return {
            "type": f"response.content_part.{stage}",
            **self._location(),
            "part": self._part(text),
        }

    def _location(self) -> Json:
        return super()._location() | {"content_index": 0}


class MessageItem(_ContentItem):
    id_prefix = "msg"
    event_prefix = "response.output_text"

    def _members(self, text: str) -> Json:
        return {"type": "message", "role": "assistant", "content": self._content(text)}

    def _part(self, text: str) -> Json:
        return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}

    def _text_event(self, stage: str, **members: str) -> Json:
        return super()._text_event(stage, **members) | {"logprobs": []}


class ReasoningItem(_ContentItem):
    id_prefix = "rs"
    event_prefix = "response.reasoning_text"

    def _members(self, text: str) -> Json:
        return {"type": "reasoning", "summary": [], "content": self._content(text)}

    def _part(self, text: str) -> Json:
        return {"type": "reasoning_text", "text": text}


class CallItem(OutputItem):
    kind: ClassVar[str]

    def __init__(self, index: int, call_id: str, address: ToolAddress) -> None:
        super().__init__(index)
        self._head = {"type": self.kind, "call_id": call_id, "name": address.name}
        if address.namespace:
            self._head["namespace"] = address.namespace

    def _members(self, text: str) -> Json:
        return self._head | {self.text_key: text}

    @abstractmethod
    def add_arguments(self, piece: Arguments) -> list[Json]: ...


class FunctionCallItem(CallItem):
    kind = "function_call"
    id_prefix = "fc"
    event_prefix = "response.function_call_arguments"
    text_key = "arguments"

    def add_arguments(self, piece: Arguments) -> list[Json]:
        return [self.add(piece.text)]


class CustomCallItem(CallItem):
    kind = "custom_tool_call"
    id_prefix = "ctc"
    event_prefix = "response.custom_tool_call_input"
    text_key = "input"
    _arguments = ""

    @property
    def is_safe_to_show(self) -> bool:
        """A part of its text would pass for all of it."""
        return self._status == "completed"

    def add_arguments(self, piece: Arguments) -> list[Json]:
        self._arguments += piece.text
        if piece.call:
            text = arguments_as_text(piece.call.arguments)
        else:
            text = text_so_far(self._arguments)
        unsent = text[sum(map(len, self._pieces)) :]
        return [self.add(unsent)] if unsent or piece.call else []
