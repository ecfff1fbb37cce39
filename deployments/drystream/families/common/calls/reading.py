"""A call's text as readers see it, and what they make of it.

Each marker token stands in the text as one lone surrogate, which no decoded output can
contain.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from drystream.families.common.segments import Call, Json

OPEN = "\ud800"
CLOSE = "\ud801"
TURN_END = "\ud802"
QUOTE = "\ud803"
# Every other marker is a break, which a call cannot span, or a stray, which it can.
# The end of the thought that a call is in is a break, for example.
FIRST_BREAK = 0xD810
FIRST_STRAY = 0xD900

# The next three are the insides of character classes.
BREAKS = "\ud810-\ud8ff"
BOUNDARIES = OPEN + CLOSE + TURN_END + BREAKS
MARKERS = "\ud800-\udfff"

SPACE = "[\\s\ud900-\ud9ff]*+"
"""A pattern. Between a call's parts, a stray marker counts as whitespace."""
NAME_CHARACTER = f"[^\\s<>{{}}()\\[\\]\"'`{MARKERS}]"
ANY_MARKER = re.compile(f"[{MARKERS}]")
ANY_BOUNDARY = re.compile(f"[{BOUNDARIES}]")

LONGEST_TAG = 200
DEEPEST = 100

_SPACE = re.compile(SPACE)


class NeedsMoreText(ValueError):
    """The text may end inside an argument, where markers are data."""


@dataclass
class CallText:
    """What follows a call's opening marker, and a reader's position in it."""

    text: str
    tools: Mapping[str, Json]
    is_isolated: bool = False
    """The text is known to be one faulty call, up to its closer.

    Only then can the lost end of a value be inferred.
    """
    is_partial: bool = False
    """The model is still writing it."""
    position: int = 0
    repairs: list[str] = field(default_factory=list)
    finished: list[Call] = field(default_factory=list)
    end_of_finished: int = 0
    unfinished: Any = None
    """Once a reader of a partial text has failed, the call as far as it is certain."""

    @contextmanager
    def inside(self, so_far: Callable[[Any], Any]) -> Iterator[None]:
        """Surrounds the reading of a value, in case that fails.

        `so_far` gives the value until then. It gets that of the unfinished value inside
        it, or None.
        """
        try:
            yield
        except ValueError:
            if self.is_partial:
                self.unfinished = so_far(self.unfinished)
            raise

    def take_certain_text(self) -> str:
        """Moves to the end of a partial text, or to what may begin a tag there."""
        start = self.position
        text = self.text[start:]
        tag = text.find("<", max(len(text) - LONGEST_TAG, 0))
        if tag >= 0:
            text = text[:tag].rstrip(" \t\r\n]")
        self.position += len(text)
        return text

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """Moves past the pattern, if it comes next."""
        match = pattern.match(self.text, self.position)
        if match:
            self.position = match.end()
        return match

    def expect(self, pattern: re.Pattern[str]) -> re.Match[str]:
        match = self.take(pattern)
        if not match:
            raise ValueError(f"expected {pattern.pattern!r}")
        return match

    def expect_boundary(self) -> None:
        if not ANY_BOUNDARY.match(self.peek()):
            raise ValueError("a call holds only parameters")

    def peek(self) -> str:
        """Moves past whitespace, and gives the next character."""
        self.take(_SPACE)
        return self.text[self.position : self.position + 1]

    def skip(self, characters: str) -> bool:
        """Moves past the next character, if it is one of these."""
        following = self.peek()
        if following and following in characters:
            self.position += 1
            return True
        return False

    def infer(self, repair: str) -> None:
        """Notes a repair that supplies a lost end.

        Unless the call is isolated, the real end may still come.
        """
        if not self.is_isolated:
            raise NeedsMoreText
        self.repairs.append(repair)

    def call(self, name: str, arguments: Json) -> Call:
        """A call, with the repairs that were noted since the one before."""
        repairs = tuple(dict.fromkeys(self.repairs))
        self.repairs.clear()
        self.finished.append(Call(name, arguments, repairs))
        self.end_of_finished = self.position
        return self.finished[-1]


class UnreadableCall(NamedTuple):
    """One of a list's calls, which stays text while its neighbours are made."""

    text: str


ParsedCalls = list[Call | UnreadableCall]


def with_member(members: Json, key: str, unfinished: Any) -> Json:
    return members if unfinished is None else members | {key: unfinished}


def with_item(items: list[Any], unfinished: Any) -> list[Any]:
    return items if unfinished is None else [*items, unfinished]


def with_repair(call: Call, repair: str) -> Call:
    return call._replace(repairs=(*call.repairs, repair))
