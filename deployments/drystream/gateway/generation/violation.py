"""What a reader finds that must not reach the client."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

Cause = Literal["banned_strings", "reasoning_budget", "on_loop"]
LoopPlace = Literal["thought", "answer", "call", "turns", "tokens"]
"""`turns` is a call of earlier turns, and `tokens` is `repetition_detection`'s find."""


class Loop(NamedTuple):
    place: LoopPlace
    cut: int
    """A reply that ends at this loop keeps the tokens before this position."""
    can_recover: bool = True


class Violation(NamedTuple):
    """The token at `position` has to go, with all that followed it."""

    cause: Cause
    position: int
    replacement: Sequence[int] = ()
    """The tokens that take its place. Without any, the model chooses another."""
    loop: Loop | None = None
