"""The list of models. It asks no replica, so it wakes none and waits for none."""

from fastapi import APIRouter
from starlette.requests import Request as HttpRequest
from starlette.responses import Response

from drystream.gateway.catalog import Offer
from drystream.gateway.dialects.wire import json_response
from drystream.gateway.visit import visit_of
from drystream.messages import Json

router = APIRouter(tags=["OpenAI"])


@router.get("/models")
async def models(request: HttpRequest) -> Response:
    visit = visit_of(request)
    await visit.catalog.refresh_health()
    visible = visit.offers
    entries = [_describe(request, offer, visible) for offer in visible.values()]
    return json_response({"object": "list", "data": entries})


@router.get("/models/{model_id:path}")
async def model(request: HttpRequest, model_id: str) -> Response:
    if not model_id:
        return await models(request)
    visit = visit_of(request)
    offer = visit.find(model_id)
    await offer.service.health.refresh()
    return json_response(_describe(request, offer, visit.offers))


def _describe(request: HttpRequest, offer: Offer, visible: dict[str, Offer]) -> Json:
    entry = {
        "id": offer.name,
        "object": "model",
        "created": request.app.state.started,
        "owned_by": "drystream",
    }
    if card := offer.service.health.card:
        entry |= {"max_model_len": card.n_ctx, "meta": card._asdict()}
    if offer.parent in visible:
        entry["parent"] = offer.parent
    return entry
