"""Lets a Serve replica take calls over links, as it takes them over gRPC."""

import asyncio
import os
import pickle
from collections.abc import AsyncGenerator
from functools import partial
from typing import Any

import ray
from ray.serve._private.common import StreamingHTTPRequest

from drystream.core.messages import Json
from drystream.ray_serve.link.frames import METADATA_KEY
from drystream.ray_serve.link.listener import Listener
from drystream.ray_serve.link.small_body import SMALL_BODY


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
        """Serve awaits this after the drain, and then kills the process."""
        if self._listener:
            await self._listener.close()


def _serve_replica() -> Any:
    worker = ray.get_runtime_context().worker
    return worker.actors[worker.actor_id]._replica_impl


def _handle(replica: Any, request: tuple[Any, list[Any], Json]) -> AsyncGenerator[Any]:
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
