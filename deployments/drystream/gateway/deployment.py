import asyncio
import contextvars
import logging
import sys
import time
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from fastapi import FastAPI
from ray import serve
from ray.serve import metrics
from ray.serve.exceptions import BackPressureError, DeploymentUnavailableError
from ray.serve.handle import DeploymentHandle
from ray.serve.schema import DeploymentStatusOverview

from drystream.config import LiveConfig
from drystream.config.reload import Reloader
from drystream.errors import OVERLOADED, DrystreamError, ServerError, UnavailableError, refuse
from drystream.events import Event
from drystream.gateway.api import create_app
from drystream.gateway.backend import ModelState, ModelStatus
from drystream.gateway.body import validate_body
from drystream.gateway.dialects.openai_chat import ChatRequest
from drystream.gateway.lookahead import Cause
from drystream.gateway.notice import NoticeKind
from drystream.gateway.service import Service
from drystream.messages import Chunk, Job, Json
from drystream.router import Route

logger = logging.getLogger("ray.serve")

_FIRST_TOKEN_BUCKETS = [0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120]


class GatewayDeployment:
    def __init__(self, resolver: DeploymentHandle[Any], model: DeploymentHandle[Any], build_id: str) -> None:
        sys.setswitchinterval(0.0005)  # a thread with a large body has to give way to the streams often
        self._service = Service(_RayBackend(resolver, model), _RayMetrics())
        self._reloader = Reloader(build_id, "gateway", self._apply)

    def __serve_build_asgi_app__(self) -> FastAPI:
        return create_app(self._service)

    async def reconfigure(self, settings: Json) -> None:
        await self._reloader.reload(settings)
        if not self._service.health.is_serving:  # so that a replica that joins later is not found loading
            await self._service.health.refresh()

    def _apply(self, config: LiveConfig) -> None:
        self._service.config = config

    async def chat(self, messages: list[Json], **fields: Any) -> AsyncIterator[Event]:
        """For a host inside Ray: `/v1/chat/completions` with no HTTP. Call it with `stream=True` in the options."""
        body = validate_body({"messages": messages, "reasoning_format": "auto"} | fields, ChatRequest)
        if body.n != 1:
            raise refuse("n", "events describe one choice")
        async with await self._service.reply(body.to_request(), uuid.uuid4().hex, streamed=True) as reply:
            reply.warn(*body.notices(reply.prepared.inert))
            dry_trace: list[Json] = []
            async for deltas in reply.stream():
                for delta in deltas:
                    dry_trace += delta.dry_trace
                    for event in delta.events:
                        yield event
                    if delta.finish:
                        yield replace(delta.finish, warnings=reply.warnings, dry_trace=dry_trace)


def _queue_is_full(deployment: str) -> UnavailableError:
    return UnavailableError(f"the server is overloaded: the {deployment}'s queue is full", 1, OVERLOADED)


@contextmanager
def _as_our_errors(deployment: str) -> Iterator[None]:
    try:
        yield
    except DrystreamError:
        raise
    except BackPressureError:
        raise _queue_is_full(deployment) from None
    except DeploymentUnavailableError:
        raise UnavailableError(f"the {deployment} failed to start") from None
    except Exception as error:  # Ray reports a lost replica in several ways, which share no base class
        logger.warning("A call to the %s failed with %s.", deployment, type(error).__name__)
        raise ServerError(f"the {deployment} replica failed") from None


@contextmanager
def _noting_failure(route: Route) -> Iterator[None]:
    try:
        yield
    except ServerError as error:
        route.has_failed |= error.status != OVERLOADED
        raise


class _RayBackend:
    def __init__(self, resolver: DeploymentHandle[Any], model: DeploymentHandle[Any]) -> None:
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

    def engine_requests(self, request_id: str) -> Callable[[Job], AsyncGenerator[Chunk]]:
        return partial(self._chunks, request_id, Route())

    async def _chunks(self, request_id: str, route: Route, job: Job) -> AsyncGenerator[Chunk]:
        if not route.has_begun and time.monotonic() < self._refusing_until:
            raise _queue_is_full("model")
        with _noting_failure(route), _as_our_errors("model"):
            response, last = self._generate.remote(job, request_id, self._name, route=route), False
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
            self._waking = asyncio.create_task(self._wake(), context=contextvars.Context())

    async def _wake(self) -> None:
        with suppress(DrystreamError), _as_our_errors("model"):
            await self._model.wake.remote()

    async def model_status(self) -> ModelStatus:
        application = serve.get_replica_context().app_name
        model = (await asyncio.to_thread(serve.status)).applications[application].deployments["model"]
        state = _model_state(model)
        return ModelStatus(state, state == "ready" or model.status in ("HEALTHY", "UPSCALING", "DOWNSCALING"))


def _model_state(model: DeploymentStatusOverview) -> ModelState:
    replicas = model.replica_states
    if "RUNNING" in replicas or "PENDING_MIGRATION" in replicas:
        return "ready"
    if model.status in ("UNHEALTHY", "DEPLOY_FAILED"):  # Serve says so until a replacement runs
        return "failing"
    if model.status in ("UPDATING", "UPSCALING") or replicas.keys() - {"STOPPING"}:
        return "starting"
    return "scaled to zero"


class _RayMetrics:
    def __init__(self) -> None:
        self._started = metrics.Counter("drystream_requests", "Choices begun, by use of DRY.", ("dry",))
        self._finished = metrics.Counter("drystream_finishes", "Choices ended, by reason.", ("reason",))
        self._refused = metrics.Counter("drystream_refusals", "Error replies, by HTTP status.", ("status",))
        self._warned = metrics.Counter("drystream_warnings", "Warnings in replies, by kind.", ("kind",))
        self._moved = metrics.Counter("drystream_moves", "Choices that went on after losing their replica.")
        self._rewound = metrics.Counter("drystream_rewinds", "Times that a choice went back, by field.", ("cause",))
        self._swallowed = metrics.Counter("drystream_markers_swallowed", "Markers kept out of replies.")
        self._first_token = metrics.Histogram(
            "drystream_time_to_first_token_seconds", "From a request's arrival.", _FIRST_TOKEN_BUCKETS
        )

    def started(self, uses_dry: bool) -> None:
        self._started.inc(tags={"dry": str(uses_dry).lower()})

    def first_token(self, seconds: float) -> None:
        self._first_token.observe(seconds)

    def finished(self, reason: str, markers_swallowed: int) -> None:
        self._finished.inc(tags={"reason": reason})
        if markers_swallowed:
            self._swallowed.inc(markers_swallowed)

    def moved(self) -> None:
        self._moved.inc()

    def rewound(self, cause: Cause) -> None:
        self._rewound.inc(tags={"cause": cause})

    def warned(self, kind: NoticeKind) -> None:
        self._warned.inc(tags={"kind": kind})

    def refused(self, status: int) -> None:
        self._refused.inc(tags={"status": str(status)})
