from fastapi import APIRouter
from starlette.requests import Request as HttpRequest
from starlette.responses import Response

from drystream.errors import RequestError, show
from drystream.gateway.dialects.wire import json_response, service_of
from drystream.messages import Json

router = APIRouter(tags=["OpenAI"])


@router.get("/models")
async def models(request: HttpRequest) -> Response:
    return json_response({"object": "list", "data": [await _served_model(request)]})


@router.get("/models/{model_id:path}")
async def model(request: HttpRequest, model_id: str) -> Response:
    if not model_id:
        return await models(request)
    served = await _served_model(request)
    if model_id != served["id"]:
        raise RequestError(f"model: {show(model_id)} is not served here, but {served['id']} is", "model", 404)
    return json_response(served)


async def _served_model(request: HttpRequest) -> Json:
    props = await service_of(request).props()
    context = props["default_generation_settings"]["n_ctx"]
    return {
        "id": props["model_alias"],
        "object": "model",
        "created": request.app.state.started,
        "owned_by": "drystream",
        "max_model_len": context,
        "meta": {"n_ctx": context, "n_vocab": props["n_vocab"]},
    }
