import asyncio
import contextvars
import logging
import os
import sys
import time
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from fastapi import FastAPI
from ray import serve
from ray.serve.exceptions import BackPressureError, DeploymentUnavailableError
from ray.serve.handle import DeploymentHandle

from drystream.config import GatewayConfig, LiveConfig, validate
from drystream.config.names import application_name
from drystream.config.reload import Judge, Reloader, read_applications
from drystream.errors import (
    OVERLOADED,
    DrystreamError,
    FailedStartError,
    ServerError,
    UnavailableError,
    refuse,
)
from drystream.events import Event
from drystream.gateway.api import create_app
from drystream.gateway.backend import ModelStatus
from drystream.gateway.body import validate_body
from drystream.gateway.catalog import Catalog
from drystream.gateway.dialects.openai_chat import ChatRequest
from drystream.gateway.ray_metrics import RayMetrics
from drystream.gateway.reply import Reply
from drystream.gateway.status import model_status
from drystream.gateway.visit import Visit
from drystream.messages import Chunk, Job, Json, ModelCard
from drystream.router import Route

logger = logging.getLogger("ray.serve")


class SoleModel(NamedTuple):
    name: str
    card: ModelCard


class GatewayDeployment:
    def __init__(
        self,
        build_id: str,
        resolver: DeploymentHandle[Any] | None = None,
        model: DeploymentHandle[Any] | None = None,
        sole_model: SoleModel | None = None,
    ) -> None:
        """It gets only `build_id` if its models are applications of their own."""
        sys.setswitchinterval(
            0.0005
        )  # a thread with a large body has to give way to the streams often
        self._application = serve.get_replica_context().app_name
        self._own_handles = (resolver, model) if resolver and model else None
        self._sole_model = sole_model
        self._controller = _Controller()
        self._catalog = Catalog(
            self._connect, RayMetrics(), os.environ.get("DRYSTREAM_API_KEY")
        )
        self._reloader = Reloader(build_id, "gateway", self._apply)
        self._catalog.config_error = lambda: self._reloader.error
        self._judge = (
            None if sole_model else Judge(build_id, {"gateway": _several_models})
        )

    def __serve_build_asgi_app__(self) -> FastAPI:
        return create_app(self._catalog)

    async def reconfigure(self, settings: Json) -> None:
        if self._judge:
            await self._judge.start()
        is_first = not self._catalog.services
        await self._reloader.reload(settings)
        if is_first:  # so that a replica that joins later is not found loading
            await self._catalog.refresh_health()

    async def _apply(self, settings: Json) -> None:
        if self._sole_model:
            self._catalog.serve_one(
                validate(LiveConfig, settings, "user_config"), *self._sole_model
            )
        else:
            self._catalog.serve_several(_several_models(settings))

    def _connect(self, entry: str) -> "_RayBackend":
        if self._own_handles:
            return _RayBackend(*self._own_handles, self._controller)
        application = application_name(self._application, entry)
        # Serve builds each application at its own pace, so this one may not be there yet.
        resolver = serve.get_deployment_handle(
            "resolver", application, _check_exists=False
        )
        model = serve.get_deployment_handle("model", application, _check_exists=False)
        return _RayBackend(resolver, model, self._controller)

    async def chat(self, messages: list[Json], **fields: Any) -> AsyncIterator[Event]:
        """For a host inside Ray: `/v1/chat/completions` with no HTTP. Call it with `stream=True` in the options."""
        body = validate_body(
            {"messages": messages, "reasoning_format": "auto"} | fields, ChatRequest
        )
        if body.n != 1:
            raise refuse("n", "events describe one choice")
        visit = Visit(self._catalog)
        try:
            await visit.choose(body.model)
            async with await visit.reply(
                body.to_request(), uuid.uuid4().hex, streamed=True
            ) as reply:
                reply.warn(*body.notices(reply.prepared.inert))
                async for event in _events(reply):
                    yield event
        finally:
            visit.leave()


def _several_models(settings: Json) -> GatewayConfig:
    return validate(GatewayConfig, settings, "the gateway's user_config")


async def _events(reply: Reply) -> AsyncIterator[Event]:
    dry_trace: list[Json] = []
    async for deltas in reply.stream():
        for delta in deltas:
            dry_trace += delta.dry_trace
            for event in delta.events:
                yield event
            if delta.finish:
                yield replace(
                    delta.finish, warnings=reply.warnings, dry_trace=dry_trace
                )


class _Controller:
    """Its answer covers every application, so models that look at the same time share one."""

    def __init__(self) -> None:
        self._reading: asyncio.Task[dict[str, Json]] | None = None

    async def application(self, name: str) -> Json | None:
        if self._reading is None or self._reading.done():
            self._reading = asyncio.create_task(asyncio.to_thread(read_applications))
        return (await asyncio.shield(self._reading)).get(name)


def _queue_is_full(deployment: str) -> UnavailableError:
    return UnavailableError(
        f"the server is overloaded: the {deployment}'s queue is full", 1, OVERLOADED
    )


@contextmanager
def _as_our_errors(deployment: str) -> Iterator[None]:
    try:
        yield
    except DrystreamError:
        raise
    except BackPressureError:
        raise _queue_is_full(deployment) from None
    except DeploymentUnavailableError:
        raise FailedStartError(f"the {deployment} failed to start") from None
    except (
        Exception
    ) as error:  # Ray reports a lost replica in several ways, which share no base class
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


class _RayBackend:
    def __init__(
        self,
        resolver: DeploymentHandle[Any],
        model: DeploymentHandle[Any],
        controller: _Controller,
    ) -> None:
        self._controller = controller
        self._resolver = resolver
        self._model = model
        self._generate: Any = model.options(method_name="generate", stream=True)
        self._name = uuid.uuid4().hex
        self._waking: asyncio.Task[None] | None = None
        self._refusing_until = 0.0

    async def ask_resolver(self, method: str, *arguments: Any) -> Any:
        with _as_our_errors("resolver"):
            answer = await getattr(self._resolver, method).remote(*arguments)
        if isinstance(answer, DrystreamError):
            raise answer
        return answer

    def engine_requests(
        self, request_id: str
    ) -> Callable[[Job], AsyncGenerator[Chunk]]:
        return partial(self._chunks, request_id, Route())

    async def _chunks(
        self, request_id: str, route: Route, job: Job
    ) -> AsyncGenerator[Chunk]:
        if not route.has_begun and time.monotonic() < self._refusing_until:
            raise _queue_is_full("model")
        with _noting_failure(route), _as_our_errors("model"):
            response, last = (
                self._generate.remote(job, request_id, self._name, route=route),
                False,
            )
            route.cancel_request = response.cancel
            try:
                while not last:
                    chunk, receipt = await anext(response)
                    if receipt:
                        receipt.send()
                    if isinstance(chunk, DrystreamError):
                        raise chunk
                    last = chunk.last
                    yield chunk
            finally:
                route.cancel_request = None
                if last:  # reading to the end lets Serve count the call as complete
                    with suppress(Exception):
                        await anext(response, None)
                else:
                    response.cancel()

    def refuse_new_requests(self, seconds: float) -> None:
        self._refusing_until = time.monotonic() + seconds

    def keep_model_starting(self) -> None:
        if self._waking is None or self._waking.done():
            # An empty context, so that Serve does not cancel this along with the request.
            self._waking = asyncio.create_task(
                self._wake(), context=contextvars.Context()
            )

    async def _wake(self) -> None:
        with suppress(DrystreamError), _as_our_errors("model"):
            await self._model.wake.remote()

    async def model_status(self) -> ModelStatus:
        return model_status(await self._controller.application(self._model.app_name))
