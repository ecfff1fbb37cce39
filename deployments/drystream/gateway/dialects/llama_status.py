"""llama.cpp's routes that describe the server."""

from fastapi import APIRouter
from starlette.requests import Request as HttpRequest
from starlette.responses import Response

from drystream.errors import UnavailableError
from drystream.gateway.dialects.errors import error_response
from drystream.gateway.dialects.wire import json_response, service_of

router = APIRouter(tags=["llama.cpp"])


@router.get("/health")
async def health(request: HttpRequest) -> Response:
    if await service_of(request).is_ready():
        return json_response({"status": "ok"})
    return error_response("/health", UnavailableError("Loading model"))


@router.get("/props")
async def props(request: HttpRequest) -> Response:
    return json_response(await service_of(request).props())
