"""Sends a conversation's later turns to the model replica that has its prefix cached."""

import zlib
from collections.abc import Sequence
from typing import Any

from cachetools import LRUCache
from ray.serve.request_router import PendingRequest, ReplicaID, RequestRouter, RunningReplica

from drystream.messages import Job

_REMEMBERED_PREFIXES = 100_000
# A replica is overloaded when it has this many requests more than half as many again as the idlest.
_TOLERATED_LEAD = 4


def _prefix_keys(request: PendingRequest | None) -> Sequence[int]:
    job = request.args[0] if request and request.args else None
    return job.prefix_keys if isinstance(job, Job) else ()


class PrefixRouter(RequestRouter):
    """Each gateway has its own router. They agree on a new conversation through rendezvous hashing."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._last_served_by: LRUCache[int, ReplicaID] = LRUCache(_REMEMBERED_PREFIXES)

    async def choose_replicas(
        self, candidate_replicas: list[RunningReplica], pending_request: PendingRequest | None = None
    ) -> list[list[RunningReplica]]:
        if pending_request:
            pending_request.routing_context.should_backoff = True
        keys = _prefix_keys(pending_request)
        if not keys or len(candidate_replicas) == 1:
            return [candidate_replicas]
        preferred = self._preferred(keys, candidate_replicas)
        if self._load(preferred) > 1.5 * min(map(self._load, candidate_replicas)) + _TOLERATED_LEAD:
            return [candidate_replicas]
        # Serve takes the least busy replica of the first rank that has room.
        return [[preferred], candidate_replicas]

    def on_request_routed(self, pending_request: PendingRequest, replica_id: ReplicaID, result: Any) -> None:
        # Only a prompt's end is remembered: sharing a system prompt is not continuing a conversation.
        for key in _prefix_keys(pending_request)[-2:]:
            self._last_served_by[key] = replica_id

    def _get_pending_request_matching_internal_request_id(self, request_metadata: Any = None) -> PendingRequest | None:
        # Serve matches by an ID that all the choices of one HTTP request share, and would strand some of them.
        waiting = (request for request in self._pending_requests_to_fulfill if not request.future.done())
        return next((request for request in waiting if request.metadata is request_metadata), None)

    def _preferred(self, keys: Sequence[int], replicas: list[RunningReplica]) -> RunningReplica:
        by_id = {replica.replica_id: replica for replica in replicas}
        for key in reversed(keys):
            if key in self._last_served_by and self._last_served_by[key] in by_id:
                return by_id[self._last_served_by[key]]
        return max(replicas, key=lambda replica: hash((keys[0], zlib.crc32(replica.replica_id.unique_id.encode()))))

    def _load(self, replica: RunningReplica) -> int:
        return self.replica_queue_len_cache.get(replica.replica_id) or 0
