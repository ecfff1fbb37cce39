"""The one state machine that divides a reply into reasoning, answer and tool calls."""

import secrets
from itertools import groupby

from drystream.events import Reasoning, Text, ToolCall
from drystream.families import FAMILIES, QUOTE, Role
from drystream.gateway.spelling import Spelling
from drystream.gateway.texts import Answer, Thought
from drystream.messages import Split

Content = Reasoning | Text | ToolCall


class Channels:
    """It is in a call if `_call` is set, else in a thought if `_thought` is, else in the answer."""

    def __init__(self, split: Split, spelling: Spelling, answer: Answer) -> None:
        self._split = split
        self._family = FAMILIES[split.family]
        self._spelling = spelling
        self._answer = answer
        self._thought: Thought | None = None
        self._call: list[int] | None = None
        self._call_positions: list[int] = []
        self._events: list[Content] = []
        self.label_tokens = 0
        self.calls = 0
        self.markers_swallowed = 0
        if split.starts_in_thought:
            self._thought = Thought(b"" if split.label_in_prompt else split.thought_label)

    @property
    def in_thought(self) -> bool:
        return self._thought is not None

    @property
    def call_start(self) -> int | None:
        """The position from which tokens belong to an unfinished call, and may yet turn out to be answer."""
        if self._call is None or not self._call_positions:
            return None
        return self._call_positions[0]

    def write(self, token: int, position: int) -> bool:
        """True if the reply ends here."""
        role = self._spelling.markers.get(token)
        if self._call is not None and self._is_part_of_call(role, self._call):
            self._call.append(token)
            self._call_positions.append(position)
        elif role is not None:
            self.markers_swallowed += 1
            return self._cross(role)
        elif self._thought:
            self.label_tokens += self._thought.write(self._spelling.split[token])
        else:
            return self._answer.write(self._spelling.split[token], position)
        return False

    def read(self, final: bool = False) -> list[Content]:
        if final and self._call is not None:
            self._abandon_call(self._call)
        self._collect(final, final)
        events, self._events = self._events, []
        return events

    def _is_part_of_call(self, role: Role | None, call: list[int]) -> bool:
        return role is None or role is Role.QUOTE or self._family.in_argument(self._call_text(call))

    def _cross(self, role: Role) -> bool:
        if self._call is not None:
            if role is Role.CALL_CLOSE:
                return self._close_call(self._call)
            if role is not Role.CALL_OPEN:
                return False
            if self._abandon_call(self._call):
                return True
        elif self._split.answer_is_constrained and self._answer.bytes_written:
            return False  # inside a JSON string, where a grammar allows any token

        if role is Role.THOUGHT_OPEN and self._thought:
            self._thought.expect_label(self._split.thought_label)
        elif role is Role.THOUGHT_OPEN:
            self._collect()
            self._thought = Thought(self._split.thought_label)
        elif role is Role.THOUGHT_CLOSE:
            self._leave_thought()
        elif role is Role.CALL_OPEN and self._split.tools:
            self._leave_thought()  # models do call a tool without closing their thought
            self._call, self._call_positions = [], []
        return False

    def _leave_thought(self) -> None:
        self._collect(final_thought=True)
        self._thought = None
        self._answer.resume(after_call=False)

    def _close_call(self, call: list[int]) -> bool:
        try:
            name, arguments = self._family.parse_call(self._call_text(call), self._split.tools)
        except ValueError:
            return self._abandon_call(call)
        if name not in self._split.tools:
            return self._abandon_call(call)
        self._call = None
        self.calls += 1
        self._events.append(ToolCall(f"call_{secrets.token_hex(12)}", name, arguments))
        self._answer.resume(after_call=True)
        return self._split.single_call

    def _abandon_call(self, call: list[int]) -> bool:
        """What is not a valid call is answer, so that its text is not lost."""
        self._call = None
        for token, position in zip(call, self._call_positions, strict=True):
            piece = b'"' if self._is_quote(token) else self._spelling.split[token]
            if self._answer.write(piece, position):
                return True
        return False

    def _call_text(self, call: list[int]) -> str:
        pieces = self._spelling.as_data
        return "".join(
            QUOTE * len(list(run)) if quotes else b"".join(pieces[token] for token in run).decode(errors="replace")
            for quotes, run in groupby(call, self._is_quote)
        )

    def _is_quote(self, token: int) -> bool:
        return self._spelling.markers.get(token) is Role.QUOTE

    def _collect(self, final_thought: bool = False, final_answer: bool = False) -> None:
        if self._thought and (text := self._thought.read(final_thought)):
            self._events.append(Reasoning(text))
        if text := self._answer.read(final_answer):
            self._events.append(Text(text))
