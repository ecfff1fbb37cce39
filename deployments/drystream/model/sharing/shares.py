"""How much of an engine each key has, and so who goes first and who gives way."""

import time
from collections import defaultdict
from collections.abc import Iterable
from operator import attrgetter

from vllm.v1.request import Request

from drystream.core.messages import Lane

OWNER_KEY = "drystream_key"

# Without this margin, two keys of equal weight would preempt each other in turn.
_MARGIN = 1.5
# Work weighs less as it waits, or small requests could pass a large one for ever.
_SECONDS_TO_HALVE = 5


def lane_of(request: Request) -> Lane:
    assert request.sampling_params
    arguments = request.sampling_params.extra_args or {}
    return Lane(request.priority, arguments.get(OWNER_KEY, ""))


class Shares:
    """A request weighs its part of the engine's seats plus its part of the KV cache."""

    def __init__(self, running: list[Request], seats: int, cache_tokens: int) -> None:
        self._seats = seats
        self._cache_tokens = cache_tokens
        self._running = self._by_lane(running)
        self._weights = {
            lane: sum(map(self._weight, requests))
            for lane, requests in self._running.items()
        }

    def in_turn(self, waiting: Iterable[Request]) -> list[Request]:
        """By priority, and then by what a key would weigh with each of its requests."""
        now = time.time()
        turns = {}
        for lane, requests in self._by_lane(waiting).items():
            running = self._weights.get(lane, 0)
            patience = 1 + max(now - requests[0].arrival_time, 0) / _SECONDS_TO_HALVE
            # Among a few seats, this is all that tells a flood from a single request.
            backlog = sum(map(self._weight, requests)) / self._seats
            ahead = 0.0
            for request in requests:
                ahead += self._weight(request)
                turns[request] = (lane.priority, running + backlog + ahead / patience)
        return sorted(turns, key=turns.__getitem__)

    def standing(self, request: Request) -> tuple[int, float]:
        """The running request with the highest is the first to give way."""
        return self._standing(lane_of(request))

    def giving_way_to(self, request: Request) -> list[Request]:
        """The running requests that may be preempted for this one, in that order.

        They have a later priority, or a much heavier key. The newest go first.
        """
        priority, weight = self.standing(request)
        threshold = (priority, (weight + self._weight(request)) * _MARGIN)
        lanes = [lane for lane in self._running if self._standing(lane) > threshold]
        lanes.sort(key=self._standing, reverse=True)
        return [each for lane in lanes for each in reversed(self._running[lane])]

    def _standing(self, lane: Lane) -> tuple[int, float]:
        return lane.priority, self._weights.get(lane, 0)

    def _weight(self, request: Request) -> float:
        return 1 / self._seats + request.num_tokens / self._cache_tokens

    @staticmethod
    def _by_lane(requests: Iterable[Request]) -> dict[Lane, list[Request]]:
        lanes = defaultdict(list)
        for request in sorted(requests, key=attrgetter("arrival_time")):
            lanes[lane_of(request)].append(request)
        return lanes
