"""Gives a link the shape in which Serve's routers know a replica and its results."""

import asyncio
from collections.abc import Callable
from typing import Any

from ray.exceptions import ActorUnavailableError
from ray.serve.request_router import PendingRequest, RunningReplica

from drystream.link.caller import Call, Caller, LinkLostError
from drystream.link.frames import METADATA_KEY, LinkAddress


class LinkedReplica(RunningReplica):
    def __init__(self, replica_info: Any) -> None:
        super().__init__(replica_info)
        self._address: LinkAddress | None = self.replica_metadata.get(METADATA_KEY)
        self._caller: Caller | None = None
        self.unanswered_calls = 0
        """Those that the replica has neither accepted nor rejected."""

    def try_send_request(self, pr: PendingRequest, with_rejection: bool) -> Any:
        # A call's results can be read only on the event loop that made it.
        if self._address is None or pr.metadata._on_separate_loop or not with_rejection:
            return super().try_send_request(pr, with_rejection)
        if self._caller is None or self._caller.is_lost:
            self._caller = Caller(self._address)
        call = self._caller.start((pr.metadata, pr.args, pr.kwargs))
        return _LinkedResult(call, self)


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
