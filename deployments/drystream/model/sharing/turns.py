"""Who goes first at a model that embeds or scores.

Its requests end in one step, so their order is all that there is to plan.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from drystream.core.messages import Lane

# Together they fit in the 64 bits that vLLM has for a priority.
_MOST_PRIORITY = 2**16
_TURNS_IN_A_PRIORITY = 2**46


class Turns:
    """Numbers the inputs for vLLM's queue, so that the keys of a priority take turns.

    A lane that has nothing waiting starts at the turn that was served last. So it
    passes another's backlog, and gains nothing from having been idle.
    """

    def __init__(self) -> None:
        self._served = 0
        self._next: dict[Lane, int] = {}

    @contextmanager
    def of_an_input(self, lane: Lane) -> Iterator[int]:
        turn = max(self._next.get(lane, 0), self._served)
        self._next[lane] = turn + 1
        priority = min(max(lane.priority, -_MOST_PRIORITY), _MOST_PRIORITY)
        try:
            yield priority * _TURNS_IN_A_PRIORITY + turn
            self._served = max(self._served, turn)
        finally:
            if self._next.get(lane) == turn + 1:
                del self._next[lane]
