"""Asks clients to reconnect now and then.

A Kubernetes service chooses a pod only for a new connection. A client that kept one
open would stay with a draining pod, or with a cluster that has been replaced, until
that was killed under its stream.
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
        """A connection that reuses a closed one's address is only ended early."""
        now = self._clock()
        first_request = self._first_request.setdefault(client_address, now)
        if now - first_request < _LONGEST_AGE_SECONDS:
            return False
        del self._first_request[client_address]
        return True
