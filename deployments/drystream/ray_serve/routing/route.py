"""What a gateway and its router know of one generation. They share the very object."""

import time
from collections.abc import Callable

from ray.serve.request_router import PendingRequest, RunningReplica

from drystream.core.messages import Lane


class Route:
    """Where one generation's engine requests go. The lowest `rank` goes first."""

    def __init__(self, lane: Lane, rank: Callable[[], tuple[float, ...]]) -> None:
        self.lane = lane
        self.rank = rank
        self.replica: RunningReplica | None = None
        """The replica of the newest request."""
        self.has_begun = False
        self.has_failed = False
        self.cancel_request: Callable[[], None] | None = None
        self.created_at = time.time()

    def is_on(self, replica: RunningReplica) -> bool:
        if self.replica is None:
            return False
        return self.replica.replica_id == replica.replica_id

    def avoids(self, replica: RunningReplica) -> bool:
        """Serve takes seconds to notice a dead engine."""
        return self.has_failed and self.is_on(replica)

    def __reduce__(self) -> tuple[type[object], tuple[()]]:
        return object, ()  # the model has no use for it


def route_of(request: PendingRequest | None) -> Route | None:
    if request is None:
        return None
    return request.kwargs.get("route")
