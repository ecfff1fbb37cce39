"""Sends each request to the model replica that has its prefix cached.

That keeps a conversation's turns together, and a generation's engine requests too.
"""

import asyncio
import contextvars
import random
import zlib
from collections.abc import Sequence
from functools import partial
from typing import Any
from weakref import WeakSet

from cachetools import LRUCache
from ray.exceptions import ActorDiedError, RayError
from ray.serve.request_router import PendingRequest, ReplicaID, RunningReplica

from drystream.core.messages import Job
from drystream.ray_serve.routing.fair_router import FairRouter
from drystream.ray_serve.routing.route import Route, route_of

_REMEMBERED_PREFIXES = 100_000
# A replica is overloaded when its load exceeds the idlest one's by both of these.
_TOLERATED_FACTOR = 1.5
_TOLERATED_LEAD = 4
_SECONDS_BETWEEN_PROBES = 1


def _prefix_keys(request: PendingRequest | None) -> Sequence[int]:
    if request and request.args and isinstance(request.args[0], Job):
        return request.args[0].prefix_keys
    return ()


class PrefixRouter(FairRouter):
    """Each gateway has its own. They agree on a new conversation by hashing it."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._last_served_by: LRUCache[int, ReplicaID] = LRUCache(_REMEMBERED_PREFIXES)
        self._routes: WeakSet[Route] = WeakSet()
        self._departed: dict[ReplicaID, asyncio.Task[None]] = {}

    async def _choose_replica_for_request(
        self, pending_request: PendingRequest, *, is_retry: bool = False
    ) -> RunningReplica:
        """Serve retries it if the chosen replica is full or cannot be reached."""
        route = route_of(pending_request)
        if route is None:
            return await super()._choose_replica_for_request(
                pending_request, is_retry=is_retry
            )
        if route.replica and not (route.has_failed or is_retry):
            # The replica may be draining, but this is work that it had begun.
            self._count_call(route.replica)
            return route.replica
        if route.has_begun:
            # Serve queues a retry by age, so it looks for this reply's place first.
            pending_request.created_at = route.created_at
            is_retry = True
        route.replica = await super()._choose_replica_for_request(
            pending_request, is_retry=is_retry
        )
        route.has_failed = False
        self._routes.add(route)
        return route.replica

    async def choose_replicas(
        self,
        candidate_replicas: list[RunningReplica],
        pending_request: PendingRequest | None = None,
    ) -> list[list[RunningReplica]]:
        if pending_request:
            pending_request.routing_context.should_backoff = True
        replicas = _usable(candidate_replicas, route_of(pending_request))
        keys = _prefix_keys(pending_request)
        if not keys or len(replicas) == 1:
            return [replicas]
        # Serve takes the least busy replica of the first rank that has room.
        with_room = [each for each in replicas if not each.routing_stats.get("is_full")]
        best = with_room or replicas
        preferred = self._preferred(keys, best)
        lowest_load = min(map(self._load, best))
        if self._load(preferred) > _TOLERATED_FACTOR * lowest_load + _TOLERATED_LEAD:
            return [best, replicas]
        return [[preferred], best, replicas]

    def on_request_routed(
        self, pending_request: PendingRequest, replica_id: ReplicaID, result: Any
    ) -> None:
        super().on_request_routed(pending_request, replica_id, result)
        if route := route_of(pending_request):
            route.has_begun = True
        # Only a prompt's end is remembered, since many conversations share its start.
        for key in _prefix_keys(pending_request)[-2:]:
            self._last_served_by[key] = replica_id

    def update_replicas(self, replicas: list[RunningReplica]) -> None:
        super().update_replicas(replicas)
        listed = {replica.replica_id for replica in replicas}
        for route in self._routes:
            if route.replica and route.replica.replica_id not in listed:
                self._watch_departed(route.replica)

    def _watch_departed(self, replica: RunningReplica) -> None:
        if replica.replica_id not in self._departed:
            watch = self._cancel_requests_when_dead(replica)
            task = asyncio.create_task(watch, context=contextvars.Context())
            self._departed[replica.replica_id] = task

    async def _cancel_requests_when_dead(self, replica: RunningReplica) -> None:
        """A node that vanishes closes no connection, so its calls would wait on."""
        await _wait_until_dead(replica)
        del self._departed[replica.replica_id]
        for route in self._routes:
            if route.is_on(replica):
                route.has_failed = True
                if route.cancel_request:
                    route.cancel_request()

    def _replica_for_claim(
        self, request: PendingRequest, route: Route
    ) -> RunningReplica:
        """A claim that was turned down may still be granted elsewhere."""
        replicas = _usable(list(self.curr_replicas.values()), route)
        keys = _prefix_keys(request)
        if keys and route.replica is None:
            return self._preferred(keys, replicas)
        return random.choice(replicas)

    def _preferred(
        self, keys: Sequence[int], replicas: list[RunningReplica]
    ) -> RunningReplica:
        by_id = {replica.replica_id: replica for replica in replicas}
        for key in reversed(keys):
            if key in self._last_served_by and self._last_served_by[key] in by_id:
                return by_id[self._last_served_by[key]]
        return max(replicas, key=partial(_rendezvous_score, keys[0]))

    def _load(self, replica: RunningReplica) -> int:
        return self.replica_queue_len_cache.get(replica.replica_id) or 0


def _usable(
    replicas: list[RunningReplica], route: Route | None
) -> list[RunningReplica]:
    others = [each for each in replicas if not (route and route.avoids(each))]
    return others or replicas


def _rendezvous_score(key: int, replica: RunningReplica) -> int:
    """It is the same in every process, which the hash of a string is not."""
    replica_number = zlib.crc32(replica.replica_id.unique_id.encode())
    return hash((key, replica_number))


async def _wait_until_dead(replica: RunningReplica) -> None:
    """A draining replica still answers. A call to a silent one fails in the end."""
    while True:
        try:
            await replica.get_queue_len(deadline_s=_SECONDS_BETWEEN_PROBES)
        except RayError as error:
            if isinstance(error, ActorDiedError):
                return
        await asyncio.sleep(_SECONDS_BETWEEN_PROBES)
