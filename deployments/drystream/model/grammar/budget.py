"""How much time a grammar may take.

vLLM advances every grammar between two steps of the whole batch, and an ambiguous one
costs more with each token, so one request could stall all the others.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager

_SECONDS_IN_A_BURST = 1.0
_SECONDS_PER_TOKEN = 0.02
# A mask that the parser has to work out visits the whole vocabulary.
_VOCABULARY_AT_THAT_RATE = 100_000
# Catching up takes no masks, and an ordinary grammar needs a tenth of this.
_SECONDS_PER_KEPT_TOKEN = 0.00005


class Budget:
    """The seconds that a request's grammar has left.

    All choices and rewinds of a request share one, or each of them would get a burst.
    """

    def __init__(self, vocabulary_size: int) -> None:
        self._seconds = _SECONDS_IN_A_BURST
        scale = max(1, vocabulary_size / _VOCABULARY_AT_THAT_RATE)
        self._seconds_per_token = _SECONDS_PER_TOKEN * scale

    @property
    def is_spent(self) -> bool:
        return self._seconds < 0

    def earn_one_token(self) -> None:
        earned = self._seconds + self._seconds_per_token
        self._seconds = min(earned, _SECONDS_IN_A_BURST)

    def earn_one_kept_token(self) -> None:
        earned = self._seconds + _SECONDS_PER_KEPT_TOKEN
        self._seconds = min(earned, _SECONDS_IN_A_BURST)

    @contextmanager
    def charged(self) -> Iterator[None]:
        # Not the wall clock: a busy machine is no fault of the grammar.
        start = time.thread_time()
        yield
        self._seconds -= time.thread_time() - start
