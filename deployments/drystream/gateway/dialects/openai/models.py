"""The list of models. It asks no replica, so it wakes none and waits for none."""

from fastapi import APIRouter
from starlette.requests import Request as HttpRequest
from starlette.responses import Response

from drystream.core.messages import Json
from drystream.gateway.dialects.common.wire import json_response
from drystream.gateway.dialects.openai.shapes import ListedModel, ModelList
from drystream.gateway.http.request_context import context_of
from drystream.gateway.models.catalog import ServedModel

router = APIRouter(tags=["OpenAI"])


@router.get("/models", response_model=ModelList)
async def models(request: HttpRequest) -> Response:
    context = context_of(request)
    await context.catalog.refresh_health()
    visible = context.models
    entries = [_describe(request, name, visible) for name in visible]
    return json_response({"object": "list", "data": entries})


@router.get("/models/{model_id:path}", response_model=ListedModel | ModelList)
async def model(request: HttpRequest, model_id: str) -> Response:
    if not model_id:
        return await models(request)
    context = context_of(request)
    model = context.find(model_id)
    await model.service.health.refresh()
    name = model_id.strip() or next(iter(context.models))
    return json_response(_describe(request, name, context.models))


def _describe(request: HttpRequest, name: str, visible: dict[str, ServedModel]) -> Json:
    model = visible[name]
    entry = {
        "id": name,
        "object": "model",
        "created": request.app.state.started,
        "owned_by": "drystream",
    }
    if card := model.service.health.card:
        entry |= {"max_model_len": card.n_ctx, "meta": card._asdict()}
    if model.root:
        entry["root"] = model.root
    if model.name != name and model.name in visible:
        entry["alias_of"] = model.name
    if model.parent in visible:
        entry["parent"] = model.parent
    return entry
