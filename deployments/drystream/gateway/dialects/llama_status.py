"""llama.cpp's routes that describe the server."""

from fastapi import APIRouter
from starlette.requests import Request as HttpRequest
from starlette.responses import Response

from drystream.errors import UnavailableError
from drystream.gateway.dialects.errors import llama_error
from drystream.gateway.dialects.wire import json_response, service_of

router = APIRouter(tags=["llama.cpp"])


@router.get("/health")
async def health(request: HttpRequest) -> Response:
    known = service_of(request).health
    await known.refresh()
    if known.is_serving:
        return json_response({"status": "ok", "model": known.model})
    error = UnavailableError("Loading model")
    headers = {"Retry-After": str(error.retry_after)}
    return json_response(llama_error(error) | {"model": known.model}, error.status, headers)


@router.get("/props")
async def props(request: HttpRequest) -> Response:
    return json_response(await service_of(request).props())
