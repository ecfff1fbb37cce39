"""Asks clients to reconnect now and then.

A Kubernetes service chooses a pod only for a new connection. A client that kept one open would stay with a pod that is
draining, or with the cluster that was replaced, until that was killed under its stream.
"""

import time
from collections.abc import Callable

from cachetools import LRUCache

_LONGEST_AGE_SECONDS = 15
_REMEMBERED_CONNECTIONS = 20_000


class ConnectionAges:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._first_request: LRUCache[object, float] = LRUCache(_REMEMBERED_CONNECTIONS)

    def is_last_request(self, client_address: object) -> bool:
        """A new connection may have the address of one that the client closed, and is then only ended early."""
        now = self._clock()
        if (
            now - self._first_request.setdefault(client_address, now)
            < _LONGEST_AGE_SECONDS
        ):
            return False
        del self._first_request[client_address]
        return True
