"""The gateway's calls to one model's resolver and engine, through Serve's handles."""

import asyncio
import contextvars
import logging
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache, partial
from typing import Any

import ray
from ray.serve.exceptions import BackPressureError, DeploymentUnavailableError
from ray.serve.handle import DeploymentHandle

from drystream.core.messages import AnyJob, Chunk, Json
from drystream.errors import OVERLOADED, DrystreamError, FailedStartError, ServerError
from drystream.gateway.generation.queue import Ticket, queue_is_full
from drystream.gateway.models.backend import ModelReplica, ModelStatus
from drystream.gateway.models.status import model_status
from drystream.monitoring.tracing import trace_headers
from drystream.monitoring.vllm_metrics import ReplicaMetrics, own_families
from drystream.ray_serve.reload import read_applications
from drystream.ray_serve.routing.route import Route

logger = logging.getLogger("ray.serve")

_SECONDS_FOR_METRICS = 5  # Prometheus waits for 10


class Controller:
    """Reads Serve's controller. Models that ask at the same time share one answer."""

    def __init__(self) -> None:
        self._reading: asyncio.Task[dict[str, Json]] | None = None

    async def application(self, name: str) -> Json | None:
        if self._reading is None or self._reading.done():
            self._reading = asyncio.create_task(asyncio.to_thread(read_applications))
        applications = await asyncio.shield(self._reading)
        return applications.get(name)


@lru_cache(4096)
def _replica_actor(name: str) -> Any:
    """Finding one takes Ray's head, and calling it does not."""
    return ray.get_actor(name, namespace="serve")


@contextmanager
def _as_our_errors(deployment: str) -> Iterator[None]:
    try:
        yield
    except DrystreamError:
        raise
    except BackPressureError:
        raise queue_is_full(deployment) from None
    except DeploymentUnavailableError:
        raise FailedStartError(f"the {deployment} failed to start") from None
    except Exception as error:
        # Ray reports a lost replica in several ways, which share no base class.
        logger.warning(
            "A call to the %s failed with %s.", deployment, type(error).__name__
        )
        raise ServerError(f"the {deployment} replica failed") from None


@contextmanager
def _noting_failure(route: Route) -> Iterator[None]:
    try:
        yield
    except ServerError as error:
        route.has_failed |= error.status != OVERLOADED
        raise


class RayBackend:
    def __init__(
        self,
        resolver: DeploymentHandle[Any],
        model: DeploymentHandle[Any],
        controller: Controller,
    ) -> None:
        self._controller = controller
        # Each `handle.method` would make a new handle.
        self._resolver_method = cache(partial(getattr, resolver))
        self._model = model
        self._generate: Any = model.options(method_name="generate", stream=True)
        self._waking: asyncio.Task[None] | None = None

    async def ask_resolver(self, method: str, *arguments: Any) -> Any:
        with _as_our_errors("resolver"):
            handle = self._resolver_method(method)
            answer = await handle.remote(*arguments, trace=trace_headers())
        if isinstance(answer, DrystreamError):
            raise answer
        return answer

    def engine_requests(
        self, request_id: str, ticket: Ticket
    ) -> Callable[[AnyJob], AsyncGenerator[Chunk]]:
        return partial(self._chunks, request_id, Route(ticket.lane, ticket.rank))

    async def _chunks(
        self, request_id: str, route: Route, job: AnyJob
    ) -> AsyncGenerator[Chunk]:
        with _noting_failure(route), _as_our_errors("model"):
            response = self._generate.remote(
                job, request_id, route=route, trace=trace_headers()
            )
            last = False
            route.cancel_request = response.cancel
            try:
                while not last:
                    chunk = await anext(response)
                    if isinstance(chunk, DrystreamError):
                        raise chunk
                    last = chunk.ends_request
                    yield chunk
            finally:
                route.cancel_request = None
                if last:  # reading to the end lets Serve count the call as complete
                    with suppress(Exception):
                        await anext(response, None)
                else:
                    response.cancel()

    def keep_model_starting(self) -> None:
        if self._waking is None or self._waking.done():
            # With the request's context, Serve would cancel this along with it.
            self._waking = asyncio.create_task(
                self._wake(), context=contextvars.Context()
            )

    async def _wake(self) -> None:
        with suppress(DrystreamError), _as_our_errors("model"):
            await self._model.wake.remote()

    async def metrics_of(self, replica: ModelReplica) -> ReplicaMetrics:
        try:
            async with asyncio.timeout(_SECONDS_FOR_METRICS):
                actor = await asyncio.to_thread(_replica_actor, replica.actor_name)
                families = await actor.__ray_call__.remote(own_families)
        except Exception:  # Ray reports a lost replica in several ways
            families = None
        return ReplicaMetrics(replica.id, families)

    async def model_status(self) -> ModelStatus:
        application = await self._controller.application(self._model.app_name)
        return model_status(application)
