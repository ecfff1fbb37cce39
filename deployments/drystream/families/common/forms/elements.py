"""Calls whose arguments are nested elements, each tag with a token in front of it.

An object's children are named after its keys, and a list's are named `item`.
"""

import re
from dataclasses import dataclass
from typing import Any

from drystream.families.common.calls.parameter_types import (
    unfinished_value,
    value_of_text,
)
from drystream.families.common.calls.parameters import Key, Parameters
from drystream.families.common.calls.reading import (
    CLOSE,
    DEEPEST,
    MARKERS,
    SPACE,
    CallText,
    NeedsMoreText,
    ParsedCalls,
    with_item,
    with_member,
)
from drystream.families.common.calls.repairs import MISSING_TAG
from drystream.families.common.forms.form import CallForm, head_pattern
from drystream.families.common.segments import Call, Json

ITEM = "item"


@dataclass(frozen=True)
class Elements(CallForm):
    namespace: str
    """The token before each tag."""

    def read(self, source: CallText) -> ParsedCalls:
        name = source.expect(head_pattern(self.heads))["name"]
        parameters = Parameters(source.tools.get(name, {}))
        with source.inside(lambda arguments: Call(name, arguments)):
            arguments = _ElementReader(source, self.namespace).members(parameters)
        source.expect_boundary()
        return [source.call(name, arguments)]


class _ElementReader:
    def __init__(self, source: CallText, namespace: str) -> None:
        self._source = source
        tag = f"{SPACE}{re.escape(namespace)}<"
        self._open = re.compile(rf"{tag}(?P<key>(?!/)[^<>\n{MARKERS}]++)>")
        self._close = re.compile(rf"{tag}/(?P<key>[^<>\n{MARKERS}]++)>")
        self._end_of_text = re.compile(f"{re.escape(namespace)}|{CLOSE}")
        self._depth = 0

    def members(self, parameters: Parameters) -> Json:
        members: Json = {}
        key = ""
        with self._source.inside(lambda value: with_member(members, key, value)):
            while tag := self._source.take(self._open):
                key = tag["key"]
                value = self._element(key, parameters)
                if members.setdefault(key, value) != value:
                    raise ValueError("a key has two values")
            self._require_more_text()
        return members

    def _items(self, parameters: Parameters) -> list[Any]:
        items: list[Any] = []
        with self._source.inside(lambda item: with_item(items, item)):
            while tag := self._source.take(self._open):
                if tag["key"] != ITEM:
                    raise ValueError("a list holds only items")
                items.append(self._element(len(items), parameters))
            self._require_more_text()
        return items

    def _require_more_text(self) -> None:
        """Unless a closing tag or the call's end follows."""
        source = self._source
        if source.is_partial and not self._close.match(source.text, source.position):
            raise NeedsMoreText

    def _element(self, key: Key, parent: Parameters) -> Any:
        """Reads from after the opening tag. An item's key is its index."""
        source = self._source
        name = key if isinstance(key, str) else ITEM
        child = self._open.match(source.text, source.position)
        if not child:
            return self._leaf(name, key, parent)
        self._depth += 1
        if self._depth > DEEPEST:
            raise ValueError("the value is nested too deeply")
        types = parent.types(key) or {"array", "object"}
        is_list = "array" in types and child["key"] == ITEM
        if not (is_list or "object" in types):
            raise ValueError("the value has lost its closing tag, or its items")
        read = self._items if is_list else self.members
        value = read(parent.inside(key))
        self._depth -= 1
        self._expect_close(name)
        return value

    def _leaf(self, name: str, key: Key, parent: Parameters) -> Any:
        source = self._source
        start = source.position
        end = self._end_of_text.search(source.text, start)
        if not end:
            with source.inside(lambda _: self._unfinished_leaf(key, parent)):
                raise NeedsMoreText
        text = source.text[start : end.start()]
        source.position = end.start()
        own_tag = f"</{name}>"
        close = self._close.match(source.text, source.position)
        if close and close["key"] == name:
            source.position = close.end()
        elif text.rstrip().endswith(own_tag):
            source.infer("a closing tag lacked its marker")
            text = text.rstrip().removesuffix(own_tag)
        elif end[0] == CLOSE and not self._depth and "</" not in text:
            source.infer(MISSING_TAG)
        else:
            raise ValueError("the element does not end where it should")
        return self._typed(text, key, parent)

    def _unfinished_leaf(self, key: Key, parent: Parameters) -> Any:
        text = self._source.take_certain_text()
        return unfinished_value(text, key, parent, is_string=None)

    def _typed(self, text: str, key: Key, parent: Parameters) -> Any:
        types = parent.types(key)
        if types and "string" not in types and not text.strip():
            if "array" in types:
                return []
            if "object" in types:
                return {}
        value, repairs = value_of_text(text, key, parent, is_string=None)
        self._source.repairs += repairs
        return value

    def _expect_close(self, name: str) -> None:
        if self._source.expect(self._close)["key"] != name:
            raise ValueError("the tag closes another element")
