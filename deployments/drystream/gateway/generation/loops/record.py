"""What was done about one choice's loops, and how the client is told."""

from typing import Literal, NamedTuple

from drystream.gateway.generation.violation import Loop, LoopPlace, Violation
from drystream.gateway.output.pipeline import Delta
from drystream.gateway.output.warning import ReplyWarning

LoopAction = Literal["closed", "banned", "ended", "warned"]

_FINDINGS: dict[LoopPlace, str] = {
    "thought": "on_loop: a thought looped",
    "answer": "on_loop: the answer looped",
    "call": "on_loop: a call looped",
    "turns": "on_loop: a call that keeps getting the same result came again",
    "tokens": "repetition_detection: a pattern reached min_count",
}
_OUTCOMES: dict[LoopAction, str] = {
    "closed": "so the thought was closed",
    "banned": "so the model had to go on differently",
    "ended": "so the reply ends there",
    "warned": "and it was let through",
}


class CaughtLoop(NamedTuple):
    place: LoopPlace
    action: LoopAction
    position: int


class LoopRecord:
    """The buffer adds each loop as it acts, and the choice then notes where it lies."""

    def __init__(self, max_recoveries: int, is_split: bool) -> None:
        self._recoveries_left = max_recoveries
        self._is_split = is_split
        self._lengths = {"text": 0, "reasoning": 0}
        self._unplaced: list[CaughtLoop] = []
        self._placed: list[tuple[CaughtLoop, str]] = []

    def recovers_from(self, violation: Violation) -> bool:
        """If not, the reply has to end."""
        assert violation.loop
        if not (violation.loop.can_recover and self._recoveries_left):
            return False
        self._recoveries_left -= 1
        action: LoopAction = "closed" if violation.replacement else "banned"
        self._unplaced.append(
            CaughtLoop(violation.loop.place, action, violation.position)
        )
        return True

    def ends_at(self, loop: Loop) -> None:
        """This replaces a recovery that has just proved impossible."""
        self._unplaced = [CaughtLoop(loop.place, "ended", loop.cut)]

    def lets_call_through(self, position: int) -> None:
        self._place(CaughtLoop("turns", "warned", position))

    def note(self, delta: Delta) -> None:
        """A loop lies at the end of the first delta after it was added."""
        self._lengths["text"] += len(delta.text)
        self._lengths["reasoning"] += len(delta.reasoning)
        # The buffer reads ahead, and does not know that a stop has ended the reply.
        if not delta.finish or delta.finish.reason == "length":
            for loop in self._unplaced:
                self._place(loop)
        self._unplaced.clear()

    def _place(self, loop: CaughtLoop) -> None:
        part = "reasoning" if loop.place == "thought" and self._is_split else "text"
        self._placed.append((loop, f"{self._lengths[part]} characters of {part}"))

    @property
    def caught(self) -> list[CaughtLoop]:
        return [loop for loop, _ in self._placed]

    def warnings(self, choice: int | None) -> list[ReplyWarning]:
        of_choice = "" if choice is None else f" of choice {choice}"
        return [
            ReplyWarning(
                "loop",
                f"{_FINDINGS[place]} at token {position}{of_choice}, "
                f"after {length}, {_OUTCOMES[action]}",
            )
            for (place, action, position), length in self._placed
        ]
