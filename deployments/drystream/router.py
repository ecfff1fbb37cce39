"""Sends a conversation's later turns, and a generation's later requests, to the replica that has its prefix cached."""

import asyncio
import contextvars
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from weakref import WeakSet

from cachetools import LRUCache
from ray.exceptions import ActorDiedError, RayError
from ray.serve.request_router import (
    PendingRequest,
    ReplicaID,
    RequestRouter,
    RunningReplica,
)

from drystream.messages import Job

_REMEMBERED_PREFIXES = 100_000
# A replica is overloaded when it has this many requests more than half as many again as the idlest.
_TOLERATED_LEAD = 4
_SECONDS_BETWEEN_PROBES = 1


class Route:
    """Where one generation's engine requests go. The gateway and its router both hold this very object."""

    def __init__(self) -> None:
        self.replica: RunningReplica | None = None
        """That of the newest request."""
        self.has_begun = False
        self.has_failed = False
        self.cancel_request: Callable[[], None] | None = None
        self.created_at = time.time()

    def is_on(self, replica: RunningReplica) -> bool:
        return (
            self.replica is not None and self.replica.replica_id == replica.replica_id
        )

    def avoids(self, replica: RunningReplica) -> bool:
        """Serve takes seconds to notice a dead engine."""
        return self.has_failed and self.is_on(replica)

    def __reduce__(self) -> tuple[type["Route"], tuple[()]]:
        return Route, ()  # the model has no use for it


def _route(request: PendingRequest | None) -> Route | None:
    return request.kwargs.get("route") if request else None


def _prefix_keys(request: PendingRequest | None) -> Sequence[int]:
    job = request.args[0] if request and request.args else None
    return job.prefix_keys if isinstance(job, Job) else ()


class PrefixRouter(RequestRouter):
    """Each gateway has its own router. They agree on a new conversation through rendezvous hashing."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._last_served_by: LRUCache[int, ReplicaID] = LRUCache(_REMEMBERED_PREFIXES)
        self._routes: WeakSet[Route] = WeakSet()
        self._departed: dict[ReplicaID, asyncio.Task[None]] = {}

    async def _choose_replica_for_request(
        self, pending_request: PendingRequest, *, is_retry: bool = False
    ) -> RunningReplica:
        """Serve calls it again, with `is_retry`, if the replica is full or cannot be reached."""
        route = _route(pending_request)
        if route is None:
            return await super()._choose_replica_for_request(
                pending_request, is_retry=is_retry
            )
        if route.replica and not (route.has_failed or is_retry):
            return (
                route.replica
            )  # even one that drains, since this is work that it had begun
        if route.has_begun:
            # Serve puts a retry in its queue by age, so a reply that has begun does not wait behind new ones.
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
        if route := _route(pending_request):
            others = [
                replica for replica in candidate_replicas if not route.avoids(replica)
            ]
            candidate_replicas = others or candidate_replicas
        keys = _prefix_keys(pending_request)
        if not keys or len(candidate_replicas) == 1:
            return [candidate_replicas]
        preferred = self._preferred(keys, candidate_replicas)
        if (
            self._load(preferred)
            > 1.5 * min(map(self._load, candidate_replicas)) + _TOLERATED_LEAD
        ):
            return [candidate_replicas]
        # Serve takes the least busy replica of the first rank that has room.
        return [[preferred], candidate_replicas]

    def on_request_routed(
        self, pending_request: PendingRequest, replica_id: ReplicaID, result: Any
    ) -> None:
        if route := _route(pending_request):
            route.has_begun = True
        # Only a prompt's end is remembered: sharing a system prompt is not continuing a conversation.
        for key in _prefix_keys(pending_request)[-2:]:
            self._last_served_by[key] = replica_id

    def update_replicas(self, replicas: list[RunningReplica]) -> None:
        super().update_replicas(replicas)
        listed = {replica.replica_id for replica in replicas}
        for route in self._routes:
            replica = route.replica
            if (
                replica
                and replica.replica_id not in listed
                and replica.replica_id not in self._departed
            ):
                watch = self._cancel_requests_when_dead(replica)
                self._departed[replica.replica_id] = asyncio.create_task(
                    watch, context=contextvars.Context()
                )

    async def _cancel_requests_when_dead(self, replica: RunningReplica) -> None:
        """A node that vanishes closes no connection, and gRPC would wait for it for up to seven minutes."""
        await _wait_until_dead(replica)
        del self._departed[replica.replica_id]
        for route in self._routes:
            if route.is_on(replica):
                route.has_failed = True
                if route.cancel_request:
                    route.cancel_request()

    def _fulfill_next_pending_request(
        self, replica: RunningReplica, request_metadata: Any = None
    ) -> None:
        """Serve looks for room for only a few requests at a time. That goes first to a reply that has begun."""
        oldest = next(self._waiting(), None)
        route = _route(oldest)
        if oldest and route and route.has_begun and not route.avoids(replica):
            request_metadata = oldest.metadata
        super()._fulfill_next_pending_request(replica, request_metadata)

    def _get_pending_request_matching_internal_request_id(
        self, request_metadata: Any = None
    ) -> PendingRequest | None:
        # Serve matches by an ID that all the choices of one HTTP request share, and would strand some of them.
        return next(
            (
                request
                for request in self._waiting()
                if request.metadata is request_metadata
            ),
            None,
        )

    def _waiting(self) -> Iterator[PendingRequest]:
        return (
            request
            for request in self._pending_requests_to_fulfill
            if not request.future.done()
        )

    def _preferred(
        self, keys: Sequence[int], replicas: list[RunningReplica]
    ) -> RunningReplica:
        by_id = {replica.replica_id: replica for replica in replicas}
        for key in reversed(keys):
            if key in self._last_served_by and self._last_served_by[key] in by_id:
                return by_id[self._last_served_by[key]]
        return max(
            replicas,
            key=lambda replica: hash(
                (keys[0], zlib.crc32(replica.replica_id.unique_id.encode()))
            ),
        )

    def _load(self, replica: RunningReplica) -> int:
        return self.replica_queue_len_cache.get(replica.replica_id) or 0


async def _wait_until_dead(replica: RunningReplica) -> None:
    """A replica that drains still answers. A call to a silent one fails when Serve or Ray gives it up."""
    while True:
        try:
            await replica.get_queue_len(deadline_s=_SECONDS_BETWEEN_PROBES)
        except RayError as error:
            if isinstance(error, ActorDiedError):
                return
        await asyncio.sleep(_SECONDS_BETWEEN_PROBES)
