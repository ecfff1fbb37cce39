"""Sends a long call in pieces, as JSON that we write ourselves.

The pieces come from the same readers as a whole call does. They never hold the last
brace. That is sent only if the finished call's JSON begins with all of them, so a
client cannot parse a call that went wrong.
"""

from collections.abc import Callable
from typing import NamedTuple

from drystream.families.common.calls.extent import CallRules
from drystream.families.common.calls.parameters import Parameters, allows_string
from drystream.families.common.calls.reading import (
    LONGEST_TAG,
    CallText,
    ParsedCalls,
    UnreadableCall,
)
from drystream.families.common.segments import Call, CallPiece, SpoiltCall

HELD_TOKENS = 256
"""Sent text cannot be repaired, and nearly all calls are shorter than this."""
# Each piece takes a reading from the call's start. So pieces grow with the call, which
# keeps the cost of a token constant.
_SHORTEST_STEP = 32
_STEPS_TO_DOUBLE = 64
# If a string has lost its closing quote, these are no part of it.
_UNCERTAIN_END = " \t\r\n]}"

CallSegment = Call | UnreadableCall | CallPiece | SpoiltCall


class _Progress(NamedTuple):
    finished: list[Call]
    unfinished: Call
    start: int
    """Where the unfinished call begins in the text."""
    end: int
    """How far it has been read."""


class CallStream:
    """What has been sent of the calls that follow one opener."""

    def __init__(self, rules: CallRules, complete: Callable[[Call], Call]) -> None:
        self._rules = rules
        self._complete = complete
        self._finished = 0
        self._sent: CallPiece | None = None
        """All the pieces of the call after the finished ones, as one."""
        self.end = 0
        """No text before this offset can turn out to be answer."""
        self.next_reading = 0

    def advance(self, text: str, last_start: int) -> list[CallSegment]:
        """A call that begins after the offset `last_start` is still held."""
        self.next_reading = len(text) + _SHORTEST_STEP + len(text) // _STEPS_TO_DOUBLE
        progress = self._read(text.rstrip(_UNCERTAIN_END))
        if not progress or progress.start > last_start:
            return []
        call = progress.unfinished
        whole = CallPiece(call.name, call.as_json().rstrip('"\\]}'))
        newly_finished = progress.finished[self._finished :]
        if newly_finished:
            if not self._is_continued_by(newly_finished[0]):
                return []
            self._sent = None
        elif not self._is_continued_by(call):
            return []
        sent_text = self._sent.text if self._sent else ""
        if len(whole.text) <= len(sent_text):
            return []
        self._finished = len(progress.finished)
        self._sent = whole
        self.end = progress.end
        return [*newly_finished, CallPiece(call.name, whole.text[len(sent_text) :])]

    def finish(self, calls: ParsedCalls) -> list[CallSegment]:
        """What is left to send of the calls that the text turned out to hold."""
        unsent = calls[self._finished :]
        if self._sent and not (unsent and self._is_continued_by(unsent[0])):
            return [SpoiltCall(self._sent.name)]
        return [*unsent]

    def _is_continued_by(self, call: Call | UnreadableCall) -> bool:
        if not self._sent:
            return True
        if not (isinstance(call, Call) and call.name == self._sent.name):
            return False
        return call.as_json().startswith(self._sent.text)

    def _read(self, text: str) -> _Progress | None:
        """None unless the text reads to its end, and ends in a known tool's call."""
        tools = self._rules.tools
        source = CallText(text, tools, is_partial=True)
        try:
            self._rules.read(source)
        except ValueError:
            call = source.unfinished
        else:
            return None
        is_stuck = len(text) - source.position > LONGEST_TAG + _SHORTEST_STEP
        if is_stuck or not (isinstance(call, Call) and type(call.arguments) is dict):
            return None
        if any(each.name not in tools for each in [*source.finished, call]):
            return None
        call = _without_uncertain_text(call, Parameters(tools[call.name]))
        finished = list(map(self._complete, source.finished))
        start = source.end_of_finished
        return _Progress(finished, self._complete(call), start, source.position)


def _without_uncertain_text(call: Call, parameters: Parameters) -> Call:
    """A last string may yet be read as the list or the object that it should be."""
    arguments = dict(call.arguments)
    key = next(reversed(arguments), "")
    if isinstance(arguments.get(key), str) and not allows_string(parameters.types(key)):
        del arguments[key]
    return Call(call.name, arguments)
