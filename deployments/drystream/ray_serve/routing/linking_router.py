"""Routers that send their calls over links, and spend little on choosing a replica."""

import asyncio
import contextvars
import time
from typing import Any

from ray.serve._private.request_router.pow_2_router import (
    PowerOfTwoChoicesRequestRouter,
)
from ray.serve.request_router import (
    PendingRequest,
    ReplicaID,
    RequestRouter,
    RunningReplica,
)

from drystream.ray_serve.link.caller import RequestScope, current_scope, open_scopes
from drystream.ray_serve.link.serve_caller import LinkedReplica

_SECONDS_BETWEEN_LOOKS = 0.1


class LinkingRouter(RequestRouter):
    """The base of the routers of our three deployments.

    It counts a call as soon as it has chosen a replica for it. Serve counts later, so
    it would send a whole queue to a replica that has one free place. The replica would
    reject all but one of those calls, and Serve would send them again.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._draining: asyncio.Task[None] | None = None
        self._drain_began = 0.0

    def create_replica_wrapper(self, replica_info: Any) -> RunningReplica:
        return LinkedReplica(replica_info)

    async def _choose_replica_for_request(
        self, pending_request: PendingRequest, *, is_retry: bool = False
    ) -> RunningReplica:
        scope = current_scope()
        if scope:
            scope.applications.add(self.app_name)
        while self._draining and not (scope and self._came_before_drain(scope)):
            await asyncio.wait([self._draining])
        replica = self._only_replica_if_free()
        if replica and not is_retry:
            self._count_call(replica)
            return replica
        return await self.wait_for_replica(pending_request, is_retry)

    async def wait_for_replica(
        self, request: PendingRequest, is_retry: bool
    ) -> RunningReplica:
        return await super()._choose_replica_for_request(request, is_retry=is_retry)

    def update_replicas(self, replicas: list[RunningReplica]) -> None:
        """When the last replicas go, the requests that came before still use them."""
        if replicas or not (self.curr_replicas or self._draining):
            if self._draining:
                self._draining.cancel()
                self._draining = None
            super().update_replicas(replicas)
        elif not self._draining:
            self._drain_began = time.monotonic()
            context = contextvars.Context()
            self._draining = asyncio.create_task(self._drain(), context=context)

    async def _drain(self) -> None:
        holds = []
        for replica_id, replica in self.curr_replicas.items():
            # It may have been dropped as dead, so it has to answer a probe first.
            self.replica_queue_len_cache.invalidate_key(replica_id)
            if isinstance(replica, LinkedReplica) and (hold := replica.hold()):
                holds.append(hold)
        try:
            while any(map(self._came_before_drain, open_scopes())):  # noqa: ASYNC110
                await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
        finally:
            for hold in holds:
                hold.cancel()
        self._draining = None
        super().update_replicas([])

    def _came_before_drain(self, scope: RequestScope) -> bool:
        """One that has called no application yet may be meant for this one."""
        is_ours = self.app_name in scope.applications or not scope.applications
        return is_ours and scope.began < self._drain_began

    def _only_replica_if_free(self) -> RunningReplica | None:
        """With such a replica there is nothing to choose, and no queue to join."""
        if len(self.curr_replicas) != 1 or self.num_pending_requests:
            return None
        [replica] = self.curr_replicas.values()
        load = self.replica_queue_len_cache.get(replica.replica_id)
        if load is None or load >= replica.max_ongoing_requests:
            return None
        return replica

    def _fulfill_next_pending_request(
        self, replica: RunningReplica, request_metadata: Any = None
    ) -> None:
        super()._fulfill_next_pending_request(replica, request_metadata)
        self._count_call(replica)

    def _count_call(self, replica: RunningReplica) -> None:
        super().on_send_request(replica.replica_id)

    def on_send_request(self, replica_id: ReplicaID) -> None:
        """The call was counted when its replica was chosen."""

    def on_new_queue_len_info(
        self, replica_id: ReplicaID, num_ongoing_requests: int
    ) -> None:
        replica = self.curr_replicas.get(replica_id)
        if isinstance(replica, LinkedReplica):
            # The replica's own count lacks the calls that are still on their way.
            num_ongoing_requests += replica.unanswered_calls
        super().on_new_queue_len_info(replica_id, num_ongoing_requests)


class LeastBusyRouter(LinkingRouter, PowerOfTwoChoicesRequestRouter):
    """Chooses among several replicas as Serve does by default."""
