"""vLLM's `repetition_detection`.

vLLM's own would take the tokens before a move or a rewind for prompt, and miss them.
"""

import numpy as np

from drystream.core.messages import CycleLimit
from drystream.gateway.generation.violation import Loop, Violation


class CycleReader:
    """Ends a reply at the token that completes the last copy of a pattern."""

    def __init__(self, limit: CycleLimit, min_tokens: int) -> None:
        self._shortest = limit.shortest
        self._min_tokens = min_tokens
        periods = np.arange(limit.shortest, limit.longest + 1)
        self._needed = periods * (limit.copies - 1)
        self._runs = np.zeros_like(periods)
        """For each period, how many tokens in a row equal the one that far back."""
        self._newest_first = np.full(limit.longest, -1)

    def read(self, token: int, position: int) -> Violation | None:
        history = self._newest_first
        self._runs += 1
        self._runs *= history[self._shortest - 1 :] == token
        history[1:] = history[:-1]
        history[0] = token
        length = position + 1
        if length < self._min_tokens or not (self._runs >= self._needed).any():
            return None
        return Violation(
            "on_loop", length, (), Loop("tokens", length, can_recover=False)
        )
