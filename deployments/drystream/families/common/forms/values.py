"""Reads JSON as models write it.

That includes Python's literals, other quotes, raw newlines and a lost brace.
"""

import json
import math
import re
from contextlib import suppress
from typing import Any, ClassVar

from drystream.families.common.calls.reading import (
    ANY_BOUNDARY,
    ANY_MARKER,
    CLOSE,
    DEEPEST,
    MARKERS,
    SPACE,
    CallText,
    NeedsMoreText,
    with_item,
    with_member,
)
from drystream.families.common.calls.repairs import (
    MISSING_BRACE,
    MISSING_BRACKET,
    MISSING_QUOTE,
    OTHER_QUOTES,
    PYTHON_LITERAL,
)
from drystream.families.common.segments import Json

_MEMBER = re.compile(r"""[,{]\s*+["']?[\w.-]++["']?\s*+[:=]""")
_END_OF_PROSE = re.compile(r"[\w.!?/*)%]")
_PYTHON_CONSTANTS = {"True": True, "False": False, "None": None}
_SCALAR = re.compile(
    r"(?:-?(?:0|[1-9][0-9]*+)(?:\.[0-9]++)?(?:[eE][+-]?[0-9]++)?"
    r"|true|false|null|True|False|None)"
    rf"(?=\s*+(?:[,\]}})]|(?!\ud803)[{MARKERS}]|\Z))"
)
_QUOTES = {'"': '"', "'": "'", "\u201c": "\u201d"}
_STRINGS = {
    opening: re.compile(
        rf"{opening}([^{closing}\\]*+(?:\\.[^{closing}\\]*+)*+)({closing})?", re.DOTALL
    )
    for opening, closing in _QUOTES.items()
}
_UNFINISHED_ESCAPE = re.compile(r"(?i:\\ud[89ab]..)?(?:\\[ux][0-9a-fA-F]{0,3})?\Z")
_BARE_KEY = re.compile(r"[A-Za-z_][\w.-]*+")
_ESCAPE_OR_QUOTE = re.compile(r'\\x[0-9a-fA-F]{2}|\\u[0-9a-fA-F]{4}|\\.|"', re.DOTALL)
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f]")
_LAST_BRACES = re.compile(rf"{SPACE}\}}[\s}}]*+{CLOSE}")
_LAST_VALUE = re.compile(rf"([^{{}}\[\]{MARKERS}]*+)(?=([\]}}]++){SPACE}{CLOSE})")


class JsonReader:
    """Reads one value. Raises ValueError where the text has no reading, or two."""

    key_separators: ClassVar[str] = ":"

    def __init__(self, source: CallText) -> None:
        self._source = source
        self._closers: list[str] = []
        """The closing bracket of each object and list that is open."""
        self._may_have_swallowed_syntax = False
        """A string has ended as if its closing quote opened the next value."""

    def value(self) -> Any:
        source = self._source
        if source.skip("{"):
            return self.members("}")
        if source.skip("["):
            return self._items()
        if scalar := source.take(_SCALAR):
            return self._scalar(scalar[0])
        start = source.position
        with source.inside(lambda _: self._unfinished_string(start)):
            text = self._string()
        if text.rstrip().endswith((":", ",", "[")):
            self._may_have_swallowed_syntax = True
        return text

    def members(self, closer: str) -> Json:
        """Reads an object, from just after its opening brace."""
        source = self._source
        members: Json = {}
        key = ""
        self._enter(closer)
        with source.inside(lambda value: with_member(members, key, value)):
            while not source.skip(closer):
                key = self._key()
                if not source.skip(self.key_separators):
                    raise ValueError("a key has no value")
                value = self.value()
                if members.setdefault(key, value) != value:
                    raise ValueError("a key has two values")
                if source.peek() == CLOSE:
                    source.infer(MISSING_BRACE)
                    break
                self._pass_comma(closer)
        self._closers.pop()
        return members

    def _items(self) -> list[Any]:
        source = self._source
        items: list[Any] = []
        self._enter("]")
        with source.inside(lambda item: with_item(items, item)):
            while not source.skip("]"):
                item = self.value()
                items.append(item)
                is_last = _LAST_BRACES.match(source.text, source.position)
                if is_last and not isinstance(item, list | dict):
                    source.infer(MISSING_BRACKET)
                    break
                self._pass_comma("]")
        self._closers.pop()
        return items

    def _enter(self, closer: str) -> None:
        self._closers.append(closer)
        if len(self._closers) > 2 * DEEPEST:
            raise ValueError("the value is nested too deeply")

    def _pass_comma(self, closer: str) -> None:
        source = self._source
        if source.peek() == closer:
            return
        if not source.skip(","):
            raise ValueError("a comma is missing")
        if source.peek() == closer:
            source.repairs.append("it had a trailing comma")

    def _scalar(self, text: str) -> Any:
        if self._source.is_partial and not self._source.peek():
            raise NeedsMoreText
        if text in _PYTHON_CONSTANTS:
            self._source.repairs.append(PYTHON_LITERAL)
            return _PYTHON_CONSTANTS[text]
        value = json.loads(text)
        if isinstance(value, float) and not math.isfinite(value):
            raise ValueError("JSON has no infinity")
        return value

    def _key(self) -> str:
        self._source.peek()
        if bare := self._source.take(_BARE_KEY):
            self._source.repairs.append("a key had no quotes")
            return bare[0]
        return self._quoted()

    def _string(self) -> str:
        return self._quoted()

    def _is_at_quotes(self) -> bool:
        return self._source.peek() in _STRINGS

    def _quoted(self) -> str:
        source = self._source
        quote = source.peek()
        if quote not in _STRINGS:
            raise ValueError("expected a value")
        if quote != '"':
            source.repairs.append(OTHER_QUOTES)
        start = source.position
        body, closing_quote = source.expect(_STRINGS[quote]).groups()
        if closing_quote:
            return self._unescape(body)
        if quote != '"' and source.is_isolated:
            raise ValueError("it may be an apostrophe")
        source.position = start + 1
        return self._unescape(self._unclosed_string())

    def _unfinished_string(self, start: int) -> str | None:
        source = self._source
        pattern = _STRINGS.get(source.text[start : start + 1])
        string = pattern and pattern.match(source.text, start)
        if not string or string[2]:
            return None
        source.position = string.end()
        body = string[1]
        escape = _UNFINISHED_ESCAPE.search(body, max(len(body) - 12, 0))
        assert escape
        with suppress(ValueError):
            return self._unescape(body[: escape.start()])
        return None

    def _unclosed_string(self) -> str:
        """The last string may lack its quote, if only the open brackets follow it."""
        source = self._source
        source.infer(MISSING_QUOTE)
        text, brackets = source.expect(_LAST_VALUE).groups()
        expected = "".join(reversed(self._closers))
        if brackets != expected or not _END_OF_PROSE.fullmatch(text[-1:]):
            raise ValueError("the string may hold some of the brackets")
        return self._unless_ambiguous(text)

    def _unless_ambiguous(self, text: str) -> str:
        may_hold_items = self._closers[-1] == "]" and "," in text
        may_hold_more = may_hold_items or _MEMBER.search(text)
        may_have_run_on = may_hold_more or ANY_BOUNDARY.search(text)
        if self._may_have_swallowed_syntax or may_have_run_on:
            raise ValueError("the quote could go in two places")
        return text

    def _unescape(self, body: str) -> str:
        if _CONTROL_CHARACTER.search(body):
            self._source.repairs.append("a string had a raw newline or tab")
        escapes = set(_ESCAPE_OR_QUOTE.findall(body))
        respelt = {escape: _as_json_escape(escape) for escape in escapes}
        if any(escape != spelling for escape, spelling in respelt.items()):
            self._check_backslashes(respelt)
            body = _ESCAPE_OR_QUOTE.sub(lambda escape: respelt[escape[0]], body)
        text: str = json.loads(f'"{body}"', strict=False)
        if "\\u" in body and ANY_MARKER.findall(text) != ANY_MARKER.findall(body):
            raise ValueError("half a surrogate pair is no text")
        return text

    def _check_backslashes(self, respelt: dict[str, str]) -> None:
        r"""`\d` can only be a backslash and a letter.

        But beside it, `\n` may be so too, as in a Windows path.
        """
        has_bare_backslash = any(
            spelling == "\\" + escape and escape != '"'
            for escape, spelling in respelt.items()
        )
        if has_bare_backslash:
            if any(escape[1:2] in set("\\bfnrtx") for escape in respelt):
                raise ValueError("some backslashes are escaped and some are not")
            self._source.repairs.append("a backslash was not escaped")
        elif respelt.keys() - {'"'}:
            self._source.repairs.append(PYTHON_LITERAL)


def _as_json_escape(escape: str) -> str:
    if escape == "\\'":
        return "'"
    if len(escape) == len(r"\x00"):
        return r"\u00" + escape[2:]
    if len(escape) == len(r"\u0000") or escape[1:] in set('"\\/bfnrt'):
        return escape
    return "\\" + escape


def read_whole_value(text: str) -> tuple[Any, list[str]]:
    """Reads a text that is one value and nothing else. Gives its repairs too."""
    source = CallText(text, {})
    try:
        value = JsonReader(source).value()
    except NeedsMoreText:
        raise ValueError("the value is not complete") from None
    if source.peek():
        raise ValueError("it is not one value")
    return value, source.repairs
