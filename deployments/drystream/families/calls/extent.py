"""Finds where a call ends in the text that follows its opener."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from drystream.families.calls.reading import (
    ANY_BOUNDARY,
    CLOSE,
    OPEN,
    QUOTE,
    TURN_END,
    CallText,
    Reading,
    Undecided,
)
from drystream.families.segments import Call, Json

_LONGEST_TAG = 200
_REST_OF_A_CALL = re.compile(f"}}|</|{QUOTE}")
_CLOSER_WITHOUT_OPENER = re.compile(f"[^{OPEN}{CLOSE}]*+{CLOSE}")


class CallRules(NamedTuple):
    read: Callable[[CallText], Reading]
    tools: Mapping[str, Json]
    has_opener: bool
    has_closer: bool
    """Without one, the next call or the end of the turn closes a call."""
    bare_starts: tuple[bytes, ...]
    """How a call begins that has no opener. These and `starts` are without whitespace."""
    starts: tuple[bytes, ...]


class Extent(NamedTuple):
    reading: Reading
    """Empty if it is no call."""
    end: int


@dataclass(frozen=True)
class ExtentFinder:
    rules: CallRules
    is_bare: bool
    in_thought: bool
    marker_names: dict[int, str]

    def by_reading(self, text: str) -> Extent:
        """Raises ValueError unless the call reads to its end."""
        return self._read(self._source(text))

    def cannot_be_a_call(self, text: str) -> bool:
        """The reader fails well before the end of the text, so that more text will not help."""
        source = self._source(text)
        try:
            self._read(source)
        except Undecided:
            return False
        except ValueError:
            return len(text) - source.position > _LONGEST_TAG
        return False

    def by_markers(self, text: str) -> Extent:
        """Finds the end of a faulty call without reading it, and then reads it knowing that end."""
        first_end, last_end = self._possible_ends(text)
        for end in dict.fromkeys((first_end, last_end)):
            is_closed = text[end] == CLOSE
            source = self._source(
                text[:end] + (CLOSE if is_closed else TURN_END), is_isolated=True
            )
            try:
                reading, end_of_reading = self._read(source)
            except ValueError:
                continue
            return Extent(reading, min(end_of_reading, end + is_closed))
        return Extent([], last_end + (text[last_end] == CLOSE))

    def _source(self, text: str, is_isolated: bool = False) -> CallText:
        if not self.rules.has_closer:
            text = text.replace(TURN_END, CLOSE)
        return CallText(text, self.rules.tools, is_isolated)

    def _read(self, source: CallText) -> Extent:
        rules = self.rules
        reading = rules.read(source)
        repairs = (
            ["its opening marker was missing"]
            if self.is_bare and rules.has_opener
            else []
        )
        end = source.position
        if source.skip(CLOSE):
            end = source.position
            if source.is_isolated and end < len(source.text):
                raise ValueError("that closer is part of an argument")
        else:
            self._require_end_without_closer(source, end)
            repairs += ["its closing marker was missing"] if rules.has_closer else []
        return Extent(
            [
                _with_repairs(part, repairs) if isinstance(part, Call) else part
                for part in reading
            ],
            end,
        )

    def _require_end_without_closer(self, source: CallText, end: int) -> None:
        rules = self.rules
        boundary = ANY_BOUNDARY.search(source.text, source.position)
        following = source.text[
            source.position : boundary.start() if boundary else None
        ]
        is_prose = bool(following) and not _squeezed(following).startswith(
            rules.bare_starts
        )
        is_on_the_same_line = "\n" not in source.text[end : source.position]
        if is_prose and (
            self.is_bare
            or self.in_thought
            or (rules.has_closer and is_on_the_same_line)
        ):
            raise ValueError("the text goes on around it, so it may be an example")
        if not boundary:
            raise Undecided
        if self.is_bare and rules.has_closer:
            raise ValueError("with no marker at either end, it may be an example")
        if is_prose and (
            _REST_OF_A_CALL.search(following)
            or (rules.has_closer and boundary[0] == CLOSE)
        ):
            raise ValueError("what follows may be part of the call")

    def _possible_ends(self, text: str) -> tuple[int, int]:
        """The first closer that neither text nor a spare closer follows, and the last that belongs to no later call.

        With no closer, both are where the next call or the end comes. A call that this one quotes is passed over.
        """
        boundaries = [
            boundary.start()
            for boundary in ANY_BOUNDARY.finditer(text)
            if boundary[0] != OPEN or self._opens_a_call(text, boundary.start())
        ]
        first, last = None, boundaries[0]
        depth = 0
        for offset, following in pairwise(boundaries):
            if text[offset] == OPEN:
                depth += 1
            elif text[offset] == CLOSE and depth:
                depth -= 1
            elif text[offset] == CLOSE:
                last = offset
                may_be_data = text[
                    offset + 1 : following
                ].strip() or _CLOSER_WITHOUT_OPENER.match(text, offset + 1)
                if first is None and not may_be_data:
                    first = offset
        return last if first is None else first, last

    def _opens_a_call(self, text: str, opener: int) -> bool:
        beginning = text[opener + 1 : opener + _LONGEST_TAG].translate(
            self.marker_names
        )
        return _squeezed(beginning).startswith(self.rules.starts)


def _squeezed(text: str) -> bytes:
    return "".join(text.split()).encode(errors="replace")


def _with_repairs(call: Call, repairs: list[str]) -> Call:
    return call._replace(repairs=(*call.repairs, *repairs))
