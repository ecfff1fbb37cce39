"""Reads JSON as models write it: also with Python's literals, other quotes, raw newlines and a lost brace."""

import json
import math
import re
from typing import Any, ClassVar

from drystream.families.calls.reading import (
    ANY_BOUNDARY,
    ANY_MARKER,
    CLOSE,
    MARKERS,
    SPACE,
    CallText,
    Undecided,
)
from drystream.families.calls.schemas import Parameters
from drystream.families.segments import Json

MISSING_BRACE = "a closing brace was missing"
MISSING_BRACKET = "a closing bracket was missing"
MISSING_QUOTE = "a quote was missing"
PYTHON_LITERAL = "it had a Python literal"
SURPLUS_BRACE = "it had a brace too many"

_DEEPEST = 200
_MEMBER = re.compile(r"""[,{]\s*+["']?[\w.-]++["']?\s*+[:=]""")
_END_OF_PROSE = re.compile(r"[\w.!?/*)%]")
_PYTHON_CONSTANTS = {"True": True, "False": False, "None": None}
_SCALAR = re.compile(
    r"(?:-?(?:0|[1-9][0-9]*+)(?:\.[0-9]++)?(?:[eE][+-]?[0-9]++)?|true|false|null|True|False|None)"
    rf"(?=\s*+(?:[,\]}})]|(?!\ud803)[{MARKERS}]|\Z))"
)
_STRINGS = {
    opening: re.compile(
        rf"{opening}([^{closing}\\]*+(?:\\.[^{closing}\\]*+)*){closing}", re.DOTALL
    )
    for opening, closing in ('""', "''", "\u201c\u201d")
}
_BARE_KEY = re.compile(r"[A-Za-z_][\w.-]*+")
_ESCAPE_OR_QUOTE = re.compile(r'\\x[0-9a-fA-F]{2}|\\u[0-9a-fA-F]{4}|\\.|"', re.DOTALL)
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f]")
_LAST_BRACES = re.compile(rf"{SPACE}\}}[\s}}]*+{CLOSE}")
_LAST_VALUE = re.compile(rf"([^{{}}\[\]{MARKERS}]*+)(?=([\]}}]++){SPACE}{CLOSE})")


class JsonReader:
    """Raises ValueError where the text has no reading, or two."""

    key_separators: ClassVar[str] = ":"

    def __init__(self, source: CallText) -> None:
        self._source = source
        self._closers: list[str] = []
        self._may_have_swallowed_syntax = False

    def value(self) -> Any:
        source = self._source
        if source.skip("{"):
            return self.members("}")
        if source.skip("["):
            return self._items()
        if scalar := source.take(_SCALAR):
            return self._scalar(scalar[0])
        text = self._string()
        self._may_have_swallowed_syntax |= text.rstrip().endswith((":", ",", "["))
        return text

    def members(self, closer: str) -> Json:
        """An object, from just after its opening brace."""
        source, members = self._source, dict[str, Any]()
        self._enter(closer)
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
        items = []
        self._enter("]")
        while not self._source.skip("]"):
            items.append(self.value())
            is_last = _LAST_BRACES.match(self._source.text, self._source.position)
            if is_last and not isinstance(items[-1], list | dict):
                self._source.infer(MISSING_BRACKET)
                break
            self._pass_comma("]")
        self._closers.pop()
        return items

    def _enter(self, closer: str) -> None:
        self._closers.append(closer)
        if len(self._closers) > _DEEPEST:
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
            source.repairs.append("it had other quotes")
        if string := source.take(_STRINGS[quote]):
            return self._unescape(string[1])
        if quote != '"' and source.is_isolated:
            raise ValueError("it may be an apostrophe")
        source.position += 1
        return self._unescape(self._unclosed_string())

    def _unclosed_string(self) -> str:
        """The last string may lack its quote, if just the brackets that are open follow it."""
        source = self._source
        source.infer(MISSING_QUOTE)
        text, brackets = source.expect(_LAST_VALUE).groups()
        if brackets != "".join(reversed(self._closers)) or not _END_OF_PROSE.fullmatch(
            text[-1:]
        ):
            raise ValueError("the string may hold some of the brackets")
        return self._unless_ambiguous(text)

    def _unless_ambiguous(self, text: str) -> str:
        may_hold_items = self._closers[-1] == "]" and "," in text
        if (
            self._may_have_swallowed_syntax
            or may_hold_items
            or _MEMBER.search(text)
            or ANY_BOUNDARY.search(text)
        ):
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
        r"""`\d` can only be a backslash and a letter. But beside it, `\n` may be so too, as in a Windows path."""
        if any(
            spelling == "\\" + escape and escape != '"'
            for escape, spelling in respelt.items()
        ):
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
    """A text that is one value and nothing else, with its repairs."""
    source = CallText(text, {})
    try:
        value = JsonReader(source).value()
    except Undecided:
        raise ValueError("the value is not complete") from None
    if source.peek():
        raise ValueError("it is not one value")
    return value, source.repairs


def require_one_reading(source: CallText, name: str, arguments: Json) -> None:
    """Raises ValueError if the brace or quote that was supplied could have gone elsewhere."""
    if (
        len(
            {MISSING_BRACE, MISSING_BRACKET, MISSING_QUOTE}.intersection(source.repairs)
        )
        > 1
    ):
        raise ValueError("one lost quote could explain it all")
    if MISSING_BRACE in source.repairs:
        last: Any = arguments
        while isinstance(last, dict) and last:
            last = next(reversed(last.values()))
            if isinstance(last, dict) and len(last) > 1:
                raise ValueError("the inner object may have ended sooner")
    if SURPLUS_BRACE in source.repairs and any(
        isinstance(value, dict) for value in arguments.values()
    ):
        raise ValueError("an inner object may have lost its opening brace")
    if MISSING_QUOTE in source.repairs or SURPLUS_BRACE in source.repairs:
        parameters = Parameters(source.tools.get(name, {}))
        if parameters.names and arguments.keys() - parameters.names:
            raise ValueError("an unknown key may be part of a value")
        for key, value in arguments.items():
            if isinstance(value, str) and "string" not in (
                parameters.types(key) or {"string"}
            ):
                raise ValueError("what was taken for a string is none")
