"""The routes that describe the server. All but `/replicas` are llama.cpp's."""

from fastapi import APIRouter
from starlette.requests import Request as HttpRequest
from starlette.responses import Response

from drystream.core.messages import Json
from drystream.errors import UnavailableError
from drystream.gateway.dialects.common.errors import llama_error
from drystream.gateway.dialects.common.wire import json_response
from drystream.gateway.dialects.llama.shapes import Health, Props
from drystream.gateway.http.request_context import context_of
from drystream.gateway.models.catalog import Catalog

router = APIRouter(tags=["llama.cpp"])


@router.get("/health", response_model=Health)
async def health(request: HttpRequest) -> Response:
    catalog: Catalog = request.app.state.catalog
    await catalog.refresh_health()
    # A caller without a key is told whether the server is up, but no model's name.
    visible = {}
    if request.scope["context"]:
        visible = context_of(request).models
    checked = list((visible or catalog.models).values())

    states: Json = {}
    if visible or not catalog.has_several_models:
        states["model"] = checked[0].service.health.model
    if catalog.reads_names:
        states["models"] = {
            name: model.service.health.model for name, model in visible.items()
        }

    if any(model.service.health.is_serving for model in checked):
        return json_response({"status": "ok"} | states)
    error = UnavailableError("Loading model")
    headers = {"Retry-After": str(error.retry_after)}
    return json_response(llama_error(error) | states, error.status, headers)


@router.get("/replicas", response_model=dict[str, int])
async def replicas(request: HttpRequest) -> Response:
    """How many replicas each model has running."""
    context = context_of(request)
    await context.catalog.refresh_health()
    models = [model for model in context.models.values() if model.adapter is None]
    counts = {model.name: model.service.health.replicas for model in models}
    return json_response(counts)


@router.get("/props", response_model=Props)
async def props(request: HttpRequest, model: str | None = None) -> Response:
    context = context_of(request)
    await context.choose(model)
    return json_response(await context.props())
