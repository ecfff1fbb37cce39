"""Lets a Serve replica take calls over links, as it takes them over gRPC."""

import asyncio
import os
import pickle
import sys
from collections.abc import AsyncGenerator, Callable
from functools import partial
from typing import Any

import ray
from ray import serve
from ray.serve._private.common import StreamingHTTPRequest

from drystream.core.messages import Json, Lane
from drystream.monitoring.tracing import flush_spans
from drystream.ray_serve.link.frames import HOLD, METADATA_KEY
from drystream.ray_serve.link.listener import Listener
from drystream.ray_serve.link.small_body import SMALL_BODY

CLAIMANT = "drystream_claimant"
"""An attribute of a call's metadata: the `Lane` for which the call claims a place."""


class LinkedDeployment:
    """The base of our three deployments."""

    _listener: Listener | None = None

    async def record_replica_metadata(self) -> Json:
        """Serve calls this once the replica is ready, and tells every router."""
        replica = _serve_replica()
        # A link is not encrypted, and it must run on the same event loop as Serve.
        uses_tls = os.environ.get("RAY_USE_TLS", "").lower() in ("1", "true")
        if uses_tls or replica._event_loop is not asyncio.get_running_loop():
            return {}
        self._listener = Listener(partial(_handle, replica))
        address = await self._listener.open(ray.util.get_node_ip_address())
        return {METADATA_KEY: address}

    async def __del__(self) -> None:
        """Serve awaits this after its drain, and then kills the process.

        A router may still hold the replica, for requests that came before the drain.
        """
        if self._listener:
            _serve_replica()._quiescing = False
            await self._listener.close()
        await flush_spans()


def replica_id() -> str:
    return serve.get_replica_context().replica_id.unique_id


def max_ongoing_requests() -> int:
    """This replica's own. It can change while the replica runs."""
    return int(_serve_replica().max_ongoing_requests)


def grant_claims(is_owed: Callable[[Lane, int], bool]) -> None:
    """Lets a call past `max_ongoing_requests` if it claims a place that it is owed."""
    replica = _serve_replica()
    is_open = replica._can_accept_request
    replica._semaphore._get_value_fn = lambda: sys.maxsize

    def can_accept(metadata: Any) -> bool:
        if not is_open(metadata):
            return False
        limit = replica.max_ongoing_requests
        if replica.get_num_ongoing_requests() < limit:
            return True
        lane = getattr(metadata, CLAIMANT, None)
        return lane is not None and is_owed(lane, limit)

    replica._can_accept_request = can_accept


def _serve_replica() -> Any:
    worker = ray.get_runtime_context().worker
    return worker.actors[worker.actor_id]._replica_impl


async def _hold() -> AsyncGenerator[Any]:
    yield None
    await asyncio.Event().wait()


def _handle(replica: Any, request: Any) -> AsyncGenerator[Any]:
    if request == HOLD:
        return _hold()
    metadata, arguments, keywords = request
    if metadata.is_http_request:
        arguments = [_http_request(arguments[0])]
    results: AsyncGenerator[Any] = replica.handle_request_with_rejection(
        metadata, *arguments, **keywords
    )
    return results


def _http_request(pickled: bytes) -> StreamingHTTPRequest:
    request: StreamingHTTPRequest = pickle.loads(pickled)
    scope = request.asgi_scope
    if SMALL_BODY not in scope:
        return request
    unread = [{"type": "http.request", "body": scope.pop(SMALL_BODY)}]

    async def receive_messages(_: object) -> bytes:
        if not unread:
            # A client that leaves is noticed by the proxy, which cancels the call.
            await asyncio.Event().wait()
        return pickle.dumps([unread.pop()])

    return StreamingHTTPRequest(scope, receive_asgi_messages=receive_messages)
