"""Decides who gets a place while every model replica is full."""

import asyncio
import copy
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

from ray.serve.request_router import PendingRequest, ReplicaID, RunningReplica

from drystream.core.messages import Lane
from drystream.ray_serve.link.serve_replica import CLAIMANT
from drystream.ray_serve.routing.linking_router import LinkingRouter
from drystream.ray_serve.routing.route import Route, route_of

_SECONDS_BETWEEN_CLAIMS = 0.25


class FairRouter(LinkingRouter):
    """A place that comes free goes to the waiting choice of the lowest rank.

    Each key's first choice also *claims* one, which a full replica grants if the key
    has less than its share. Only the replica knows that, as it sees every gateway.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._claiming: set[Lane] = set()
        """These have sent a claim lately, and it has not been granted."""
        self._next_claims: asyncio.TimerHandle | None = None

    @abstractmethod
    def _replica_for_claim(
        self, request: PendingRequest, route: Route
    ) -> RunningReplica: ...

    async def wait_for_replica(
        self, request: PendingRequest, is_retry: bool
    ) -> RunningReplica:
        setattr(request.metadata, CLAIMANT, None)
        if is_retry:
            # Serve's queue may still hold this request, and would then hold it twice.
            request = copy.copy(request)
        route = route_of(request)
        if route and route.lane not in self._claiming:
            asyncio.get_running_loop().call_soon(self._send_claims)
        return await super().wait_for_replica(request, is_retry)

    def on_request_routed(
        self, pending_request: PendingRequest, replica_id: ReplicaID, result: Any
    ) -> None:
        if lane := getattr(pending_request.metadata, CLAIMANT, None):
            self._claiming.discard(lane)
            self._send_claims()

    def _send_claims(self) -> None:
        if not any(self._waiting()):
            return
        # The timer runs for as long as a lane is claiming.
        if self._next_claims is None:
            loop = asyncio.get_running_loop()
            self._next_claims = loop.call_later(_SECONDS_BETWEEN_CLAIMS, self._renew)
        if self.select_available_replicas() or not self.curr_replicas:
            return
        firsts: dict[str, tuple[PendingRequest, Route]] = {}
        for request, route in self._in_turn():
            firsts.setdefault(route.lane.key, (request, route))
        for request, route in firsts.values():
            if route.lane not in self._claiming:
                self._claiming.add(route.lane)
                setattr(request.metadata, CLAIMANT, route.lane)
                replica = self._replica_for_claim(request, route)
                super()._fulfill_next_pending_request(replica, request.metadata)

    def _renew(self) -> None:
        self._next_claims = None
        self._claiming.clear()
        self._send_claims()

    def _fulfill_next_pending_request(
        self, replica: RunningReplica, request_metadata: Any = None
    ) -> None:
        """Serve looks for room for only its oldest few requests."""
        if len(self.select_available_replicas()) <= 1:
            for request, route in self._in_turn():
                if not route.avoids(replica):
                    request_metadata = request.metadata
                    break
        super()._fulfill_next_pending_request(replica, request_metadata)

    def _get_pending_request_matching_internal_request_id(
        self, request_metadata: Any = None
    ) -> PendingRequest | None:
        # Serve matches by an ID that all the choices of one HTTP request share, and
        # would strand some of them.
        for request in self._waiting():
            if request.metadata is request_metadata:
                return request
        return None

    def _in_turn(self) -> list[tuple[PendingRequest, Route]]:
        choices = [
            (each, route) for each in self._waiting() if (route := route_of(each))
        ]
        return sorted(choices, key=lambda choice: choice[1].rank())

    def _waiting(self) -> Iterator[PendingRequest]:
        for request in self._pending_requests_to_fulfill:
            if not request.future.done():
                yield request
