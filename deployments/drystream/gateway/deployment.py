"""The gateway's deployment, which joins its HTTP routes to Serve."""

import os
import sys
import uuid
from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Any, NamedTuple

from fastapi import FastAPI
from ray import serve
from ray.serve.handle import DeploymentHandle

from drystream.config import GatewayConfig, LiveConfig, validate
from drystream.config.names import application_name
from drystream.core.messages import Json, ModelCard
from drystream.errors import refuse
from drystream.events import Event
from drystream.gateway.dialects.openai.chat import ChatRequest
from drystream.gateway.generation.reply import Reply
from drystream.gateway.http.api import create_app
from drystream.gateway.http.request_context import RequestContext
from drystream.gateway.http.validation import validate_body
from drystream.gateway.keys.ray_ledger import RayLedger
from drystream.gateway.models.catalog import Catalog
from drystream.gateway.models.ray_backend import Controller, RayBackend
from drystream.gateway.models.ray_metrics import RayMetrics
from drystream.gateway.output.channels import Arguments
from drystream.monitoring.tracing import start_tracing
from drystream.ray_serve.link.serve_replica import (
    LinkedDeployment,
    max_ongoing_requests,
    replica_id,
)
from drystream.ray_serve.nodes import check_this_node
from drystream.ray_serve.reload import ConfigValidator, Reloader
from drystream.ray_serve.replica_tuning import tune_replica


class SoleModel(NamedTuple):
    name: str
    card: ModelCard


class GatewayDeployment(LinkedDeployment):
    def __init__(
        self,
        build_id: str,
        resolver: DeploymentHandle[Any] | None = None,
        model: DeploymentHandle[Any] | None = None,
        sole_model: SoleModel | None = None,
    ) -> None:
        """It gets only `build_id` if its models are applications of their own."""
        check_this_node()
        tune_replica()
        start_tracing(replica_id())
        # A thread with a large body has to give way to the streams often.
        sys.setswitchinterval(0.0005)
        self._application = serve.get_replica_context().app_name
        self._own_handles = None
        if resolver and model:
            self._own_handles = (resolver, model)
        self._sole_model = sole_model
        self._controller = Controller()
        api_key = os.environ.get("DRYSTREAM_API_KEY")
        self._ledger = RayLedger(self._application)
        self._catalog = Catalog(self._connect, RayMetrics(), self._ledger, api_key)
        self._catalog.capacity = max_ongoing_requests
        self._reloader = Reloader(build_id, "gateway", self._apply)
        self._catalog.config_error = lambda: self._reloader.error
        self._validator = None
        if sole_model is None:
            self._validator = ConfigValidator(build_id, {"gateway": _several_models})

    def __serve_build_asgi_app__(self) -> FastAPI:
        return create_app(self._catalog)

    async def reconfigure(self, settings: Json) -> None:
        if self._validator:
            await self._validator.start()
        is_first = not self._catalog.services
        await self._reloader.reload(settings)
        if is_first:  # so that a replica that joins later is not found loading
            await self._catalog.refresh_health()

    async def _apply(self, settings: Json) -> None:
        if self._sole_model:
            config = validate(LiveConfig, settings, "user_config")
            self._catalog.serve_one(config, *self._sole_model)
        else:
            self._catalog.serve_several(_several_models(settings))
        if self._catalog.has_limited_keys:
            self._ledger.keep_reporting(self._catalog.reports)

    def _connect(self, entry: str) -> RayBackend:
        if self._own_handles:
            return RayBackend(*self._own_handles, self._controller)
        application = application_name(self._application, entry)
        # Serve builds each application at its own pace, so this one may not exist yet.
        resolver = serve.get_deployment_handle(
            "resolver", application, _check_exists=False
        )
        model = serve.get_deployment_handle("model", application, _check_exists=False)
        return RayBackend(resolver, model, self._controller)

    async def chat(self, messages: list[Json], **fields: Any) -> AsyncIterator[Event]:
        """`/v1/chat/completions` with no HTTP, for a host inside Ray.

        Call it through a handle that has `stream=True` in its options.
        """
        defaults = {"messages": messages, "reasoning_format": "auto"}
        body = validate_body(defaults | fields, ChatRequest)
        if body.n != 1:
            raise refuse("n", "events describe one choice")
        context = RequestContext(self._catalog)
        try:
            await context.choose(body.model)
            request_id = uuid.uuid4().hex
            with body.naming_errors_as_sent():
                request = replace(body.to_request(), streamed=True)
                reply = await context.reply(request, request_id)
            async with reply:
                reply.warn(*body.warnings(reply.prepared.inert))
                async for event in _events(reply):
                    yield event
        finally:
            context.leave()


def _several_models(settings: Json) -> GatewayConfig:
    return validate(GatewayConfig, settings, "the gateway's user_config")


async def _events(reply: Reply) -> AsyncIterator[Event]:
    dry_trace: list[Json] = []
    async for deltas in reply.stream():
        for delta in deltas:
            dry_trace += delta.dry_trace
            for event in delta.events:
                if not isinstance(event, Arguments):
                    yield event
                elif event.call:
                    yield event.call
            if delta.finish:
                yield replace(
                    delta.finish, warnings=reply.warnings, dry_trace=dry_trace
                )
