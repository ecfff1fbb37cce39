"""Which choices a replica takes although it is full."""

from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from drystream.core.messages import Lane


class Places:
    """Counts the choices that a replica holds, from every gateway."""

    def __init__(self) -> None:
        self._held: Counter[Lane] = Counter()

    def __len__(self) -> int:
        return self._held.total()

    @asynccontextmanager
    async def held_by(self, lane: Lane) -> AsyncIterator[None]:
        self._held[lane] += 1
        try:
            yield
        finally:
            self._held -= Counter([lane])  # this forgets a lane that has emptied

    def owes_one_to(self, lane: Lane, limit: int) -> bool:
        """Whether the lane has less than its share of `limit` places.

        The keys of one priority share equally what the sooner priorities leave.
        """
        held = self._held
        left = limit - sum(held[each] for each in held if each.priority < lane.priority)
        peers = {each for each in held if each.priority == lane.priority} | {lane}
        # With ever sooner priorities, one key would get a new share again and again.
        of_its_key = sum(held[each] for each in held if each.key == lane.key)
        return held[lane] * len(peers) < left and of_its_key < 2 * limit
