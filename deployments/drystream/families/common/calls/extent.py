"""Finds where a call ends in the text that follows its opener."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Literal, NamedTuple

import regex

from drystream.families.common.calls.reading import (
    ANY_BOUNDARY,
    BREAKS,
    CLOSE,
    LONGEST_TAG,
    OPEN,
    QUOTE,
    SPACE,
    TURN_END,
    CallText,
    NeedsMoreText,
    ParsedCalls,
    UnreadableCall,
    with_repair,
)
from drystream.families.common.segments import Call, Json

Opening = Literal["marked", "bare", "loose"]
"""A bare call has no opener. A loose one has, in plain text, but is in no block."""

_MISSING_OPENER = "its opening marker was missing"
_MISSING_CLOSER = "its closing marker was missing"
_REST_OF_A_BLOCK = re.compile(
    f"(?:{SPACE}{OPEN}[^{CLOSE}]*+{CLOSE})*+{SPACE}[{BREAKS}]"
)
_NEXT_WORD = re.compile(f"(?:{SPACE}[{BREAKS}])*+{SPACE}(.?)")
_TOOL_NAME = re.compile(r"\w[\w.:/-]*+")
_NAME_IN_BYTES = rb"[\w.:/\x80-\xff-]{1,128}"
_REST_OF_A_CALL = re.compile(f"}}|</|{QUOTE}")
_CLOSER_WITHOUT_OPENER = re.compile(f"[^{OPEN}{CLOSE}]*+{CLOSE}")


class CallRules(NamedTuple):
    """How one family writes a call to one request's tools."""

    read: Callable[[CallText], ParsedCalls]
    tools: Mapping[str, Json]
    has_opener: bool
    has_closer: bool
    """Without one, the next call or the end of the turn closes a call."""
    bare_starts: tuple[bytes, ...]
    """How a bare call, one with no opener, may begin, without whitespace."""
    starts: tuple[str, ...]
    """How a call may begin after its opener. `{name}` is any name."""
    allows_unknown_tools: bool
    streams: bool


class NeedsNextWord(NeedsMoreText):
    """The call has been read, but if text follows, it was an example."""


def match_start(starts: tuple[str, ...], text: bytes) -> regex.Match[bytes] | None:
    """The text has no whitespace. The match is `partial` if more is needed to tell."""
    return _any_start(starts).match(text, partial=True)


@cache
def _any_start(starts: tuple[str, ...]) -> regex.Pattern[bytes]:
    options = []
    for start in starts:
        pieces = without_whitespace(start).split(b"{name}")
        options.append(_NAME_IN_BYTES.join(map(regex.escape, pieces)))
    return regex.compile(b"|".join(options))


class CallExtent(NamedTuple):
    calls: ParsedCalls
    """Empty if the text is no call."""
    end: int


@dataclass(frozen=True)
class ExtentFinder:
    rules: CallRules
    opening: Opening
    in_thought: bool
    marker_names: dict[int, str]

    @property
    def is_bare(self) -> bool:
        return self.opening == "bare"

    def by_reading(self, text: str) -> CallExtent:
        """Raises ValueError unless the call reads to its end."""
        return self._without_examples(self._read(self._source(text)), text)

    def cannot_be_a_call(self, text: str) -> bool:
        """Whether the reader fails so far from the end that more text will not help."""
        source = self._source(text)
        try:
            self._read(source)
        except NeedsMoreText:
            return False
        except ValueError:
            return len(text) - source.position > LONGEST_TAG
        return False

    def by_markers(self, text: str) -> CallExtent:
        """Finds the end of a faulty call from the markers alone, and then reads it."""
        first_end, last_end = self._possible_ends(text)
        for end in dict.fromkeys((first_end, last_end)):
            closer = CLOSE if text[end] == CLOSE else TURN_END
            source = self._source(text[:end] + closer, is_isolated=True)
            try:
                extent = self._read(source)
            except ValueError:
                continue
            extent = extent._replace(end=min(extent.end, _past_closer(text, end)))
            return self._without_examples(extent, text)
        return CallExtent([], _past_closer(text, last_end))

    def _without_examples(self, extent: CallExtent, text: str) -> CallExtent:
        """Two kinds of call count only if no text follows them.

        Those are a loose one, and one to a tool that the request lacks.
        """
        calls, end = extent
        if self.opening == "loose":
            following = text[end:].lstrip()[:1]
            if _REST_OF_A_BLOCK.match(text, end):
                calls = _all_with_repair(calls, _MISSING_OPENER)
            elif following in ("", OPEN) and not text.endswith(TURN_END):
                raise NeedsNextWord
            else:
                calls = []
        word = _NEXT_WORD.match(text, end)
        assert word
        return CallExtent([self._if_allowed(call, word[1]) for call in calls], end)

    def _if_allowed(
        self, call: Call | UnreadableCall, following: str
    ) -> Call | UnreadableCall:
        if isinstance(call, UnreadableCall) or call.name in self.rules.tools:
            return call
        has_markers = self.opening == "marked" and _MISSING_CLOSER not in call.repairs
        is_name = _TOOL_NAME.fullmatch(call.name)
        if self.rules.allows_unknown_tools and has_markers and is_name:
            if not following and self.rules.has_closer:
                raise NeedsNextWord
            if not following or ANY_BOUNDARY.match(following):
                return call
        fields = {"name": call.name, "arguments": call.arguments}
        return UnreadableCall(json.dumps(fields, ensure_ascii=False))

    def _source(self, text: str, is_isolated: bool = False) -> CallText:
        if not self.rules.has_closer:
            text = text.replace(TURN_END, CLOSE)
        return CallText(text, self.rules.tools, is_isolated)

    def _read(self, source: CallText) -> CallExtent:
        calls = self.rules.read(source)
        if self.is_bare and self.rules.has_opener:
            calls = _all_with_repair(calls, _MISSING_OPENER)
        end = source.position
        if source.skip(CLOSE):
            if source.is_isolated and source.position < len(source.text):
                raise ValueError("that closer is part of an argument")
            return CallExtent(calls, source.position)
        self._require_end_without_closer(source, end)
        if self.rules.has_closer:
            calls = _all_with_repair(calls, _MISSING_CLOSER)
        return CallExtent(calls, end)

    def _require_end_without_closer(self, source: CallText, end: int) -> None:
        has_closer = self.rules.has_closer
        boundary = ANY_BOUNDARY.search(source.text, source.position)
        stop = boundary.start() if boundary else len(source.text)
        following = source.text[source.position : stop]
        is_prose = self._is_prose(following)
        if is_prose:
            shares_its_line = "\n" not in source.text[end : source.position]
            if self.is_bare or self.in_thought or (has_closer and shares_its_line):
                raise ValueError("the text goes on around it, so it may be an example")
        if not boundary:
            raise NeedsMoreText
        if self.is_bare and has_closer:
            raise ValueError("with no marker at either end, it may be an example")
        closer_follows = has_closer and boundary[0] == CLOSE
        if is_prose and (closer_follows or _REST_OF_A_CALL.search(following)):
            raise ValueError("what follows may be part of the call")

    def _is_prose(self, text: str) -> bool:
        if not text:
            return False
        return not without_whitespace(text).startswith(self.rules.bare_starts)

    def _possible_ends(self, text: str) -> tuple[int, int]:
        """The earliest and the latest place at which a faulty call may end.

        The earliest is the first closer that neither text nor a spare closer follows.
        The latest is the last closer that belongs to no later call. With no closer,
        both are where the next call or the end comes. A call that this one quotes is
        passed over.
        """
        boundaries = [
            boundary.start()
            for boundary in ANY_BOUNDARY.finditer(text)
            if boundary[0] != OPEN or self._opens_a_call(text, boundary.start())
        ]
        first = None
        last = boundaries[0]
        depth = 0
        for offset, next_offset in pairwise(boundaries):
            if text[offset] == OPEN:
                depth += 1
            elif text[offset] == CLOSE and depth:
                depth -= 1
            elif text[offset] == CLOSE:
                last = offset
                if first is None and not _may_be_data(text, offset, next_offset):
                    first = offset
        if first is None:
            first = last
        return first, last

    def _opens_a_call(self, text: str, opener: int) -> bool:
        beginning = text[opener + 1 : opener + LONGEST_TAG]
        spelt_out = beginning.translate(self.marker_names)
        start = match_start(self.rules.starts, without_whitespace(spelt_out))
        return start is not None and not start.partial


def _may_be_data(text: str, closer: int, next_boundary: int) -> bool:
    """A closer may be part of an argument if text or a spare closer follows it."""
    if text[closer + 1 : next_boundary].strip():
        return True
    return bool(_CLOSER_WITHOUT_OPENER.match(text, closer + 1))


def _past_closer(text: str, boundary: int) -> int:
    """A closer belongs to the call that it ends. No other boundary does."""
    if text[boundary] == CLOSE:
        return boundary + 1
    return boundary


def without_whitespace(text: str) -> bytes:
    return "".join(text.split()).encode(errors="replace")


def _all_with_repair(calls: ParsedCalls, repair: str) -> ParsedCalls:
    repaired: ParsedCalls = []
    for call in calls:
        if isinstance(call, Call):
            call = with_repair(call, repair)
        repaired.append(call)
    return repaired
