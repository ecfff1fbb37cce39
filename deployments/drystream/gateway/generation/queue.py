"""The order of one model's choices at a gateway, and who is refused if it is full."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

from cachetools import TTLCache

from drystream.core.messages import Lane
from drystream.errors import OVERLOADED, UnavailableError

_MOST_LANES = 1024
_SECONDS_TO_LEAVE = 0.02
_SECONDS_BETWEEN_TRIES = 0.5


def queue_is_full(deployment: str) -> UnavailableError:
    return UnavailableError(
        f"the server is overloaded: the {deployment}'s queue is full", 1, OVERLOADED
    )


class Queue:
    """Serve holds the calls that wait. This only knows whose they are."""

    def __init__(self) -> None:
        self.in_flight: Counter[str] = Counter()
        """Each key's choices, running or waiting."""
        self.refusable: dict[Ticket, asyncio.Timeout] = {}
        """The choices that wait, and that no engine has yet taken."""
        self.shut_out: set[Ticket] = set()
        """The choices that found the queue full, and are to get the next room in it."""
        self.too_many: TTLCache[Lane, int] = TTLCache(
            _MOST_LANES, _SECONDS_BETWEEN_TRIES
        )
        """How many choices a lane's key had when one of them was refused just now."""

    def check_room(self, lane: Lane, choices: int) -> None:
        """Spares the gateway the work of starting choices only to refuse them."""
        if self.in_flight[lane.key] + choices >= self.too_many.get(lane, math.inf):
            raise queue_is_full("model")


class Ticket:
    """One choice's standing in the queue."""

    def __init__(self, queue: Queue, lane: Lane) -> None:
        self.lane = lane
        self.has_started = False
        """An engine has taken the choice, so it is too late to refuse it."""
        self._queue = queue
        self._arrived = time.monotonic()
        self._is_displaced = False

    def rank(self) -> tuple[float, ...]:
        """The lowest goes first, and the highest is the first to be refused."""
        return *self._standing(), self._arrived

    def _standing(self) -> tuple[int, int, bool]:
        priority, key = self.lane
        return priority, self._queue.in_flight[key], not self.has_started

    @contextmanager
    def in_flight(self) -> Iterator[None]:
        self._queue.in_flight[self.lane.key] += 1
        try:
            yield
        finally:
            self._queue.in_flight[self.lane.key] -= 1

    @asynccontextmanager
    async def waiting(self, seconds: float) -> AsyncIterator[None]:
        """Raises TimeoutError after that time, or a refusal if another displaces it."""
        queue = self._queue
        if not self.has_started and self._would_take_kept_room():
            raise queue_is_full("model")
        try:
            async with asyncio.timeout(seconds) as deadline:
                if not self.has_started:
                    queue.refusable[self] = deadline
                yield
        except TimeoutError:
            if self._is_displaced:
                raise queue_is_full("model") from None
            raise
        finally:
            queue.refusable.pop(self, None)

    async def wait_for_room(self) -> bool:
        """Has the last in a full queue refused. False if that is this choice."""
        queue = self._queue
        last = max(queue.refusable, key=Ticket.rank, default=None)
        if last and last._yields_to(self):
            last._displace()
            pause = _SECONDS_TO_LEAVE
        elif self.has_started:
            pause = _SECONDS_BETWEEN_TRIES
        else:
            queue.too_many[self.lane] = queue.in_flight[self.lane.key]
            return False
        queue.shut_out.add(self)
        try:
            await asyncio.sleep(pause)
        finally:
            queue.shut_out.discard(self)
        return True

    def _would_take_kept_room(self) -> bool:
        """Unless this is the last in the queue, others can make room for both."""
        queue = self._queue
        if not any(map(self._yields_to, queue.shut_out)):
            return False
        return not any(each._yields_to(self) for each in queue.refusable)

    def _displace(self) -> None:
        self._is_displaced = True
        deadline = self._queue.refusable.pop(self)
        if not deadline.expired():
            deadline.reschedule(0)

    def _yields_to(self, other: "Ticket") -> bool:
        return self._standing() > other._standing()
