"""Gives a link the shape in which Serve's routers know a replica and its results."""

import asyncio
from collections.abc import Callable
from functools import cache
from typing import Any

from ray.exceptions import ActorUnavailableError
from ray.serve.request_router import PendingRequest, RunningReplica
from ray.util.metrics import Counter

from drystream.ray_serve.link.caller import Call, LinkLostError, caller_to
from drystream.ray_serve.link.frames import HOLD, METADATA_KEY, LinkAddress


class LinkedReplica(RunningReplica):
    def __init__(self, replica_info: Any) -> None:
        super().__init__(replica_info)
        self._address: LinkAddress | None = self.replica_metadata.get(METADATA_KEY)
        self.unanswered_calls = 0
        """Those that the replica has neither accepted nor rejected."""
        self._sent_calls = 0

    async def get_queue_len(self, *, deadline_s: float) -> int:
        """Serve's probe goes through Ray, so calls may be sent while it is away."""
        sent_before = self._sent_calls
        reported = await super().get_queue_len(deadline_s=deadline_s)
        return reported + self._sent_calls - sent_before

    def try_send_request(self, pr: PendingRequest, with_rejection: bool) -> Any:
        self._sent_calls += 1
        if self._address and with_rejection and self._fits_a_link(pr):
            if caller := caller_to(self._address):
                call = caller.start((pr.metadata, pr.args, pr.kwargs))
                return _LinkedResult(call, self)
            _fallbacks().inc(tags={"target": self.replica_id.deployment_id.name})
        return super().try_send_request(pr, with_rejection)

    def hold(self) -> Call | None:
        if self._address and (caller := caller_to(self._address)):
            return caller.start(HOLD)
        return None

    def _fits_a_link(self, request: PendingRequest) -> bool:
        metadata = request.metadata
        # A link's results are not Ray objects, and only its own loop can read them.
        if metadata._by_reference or metadata._on_separate_loop:
            return False
        # Other applications may call a gateway, and expect all that a handle can do.
        is_gateway = self.replica_id.deployment_id.name == "gateway"
        return metadata.is_http_request or not is_gateway


@cache
def _fallbacks() -> Counter:
    description = "Calls that took Serve's transport, since a link could not connect."
    return Counter("drystream_link_fallbacks", description, ("target",))


class _LinkedResult:
    """The asynchronous half of Serve's `ReplicaResult`."""

    def __init__(self, call: Call, replica: LinkedReplica) -> None:
        self._call = call
        self._replica = replica

    async def __anext__(self) -> Any:
        try:
            return await self._call.next_result()
        except LinkLostError:
            # Serve tries another replica if this one had not yet accepted the call.
            actor_id = self._replica.actor_id.binary()
            raise ActorUnavailableError("The link is lost.", actor_id) from None
        except asyncio.CancelledError:
            self.cancel()
            raise

    get_async = __anext__

    async def get_rejection_response(self) -> Any:
        """Serve awaits this straight after it has sent the call."""
        self._replica.unanswered_calls += 1
        try:
            return await anext(self)
        finally:
            self._replica.unanswered_calls -= 1

    def add_done_callback(self, callback: Callable[[object], None]) -> None:
        self._call.when_ended(lambda: callback(None))

    def cancel(self) -> None:
        self._call.cancel()
