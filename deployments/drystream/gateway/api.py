"""Puts the dialects together as one ASGI application."""

import time
from importlib.metadata import version

from fastapi import FastAPI
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from drystream.errors import DrystreamError, RequestError, ServerError
from drystream.gateway.catalog import Catalog
from drystream.gateway.dialects import (
    anthropic,
    breakers,
    llama_completion,
    llama_status,
    llama_tools,
    openai_chat,
    openai_completions,
    openai_models,
    responses,
)
from drystream.gateway.dialects.anthropic_request import MessagesRequest
from drystream.gateway.dialects.errors import error_response
from drystream.gateway.dialects.openapi import describe_bodies
from drystream.gateway.dialects.responses_request import ResponsesRequest
from drystream.gateway.guard import Guard
from drystream.gateway.page import route_of


def create_app(catalog: Catalog) -> FastAPI:
    app = FastAPI(title="drystream", version=version("drystream"), redoc_url=None)
    app.state.catalog = catalog
    app.state.started = int(time.time())
    for routes in (openai_chat, openai_models, responses, anthropic):
        app.include_router(routes.router, prefix="/v1")
        app.include_router(routes.router, include_in_schema=False)
    app.include_router(
        openai_completions.router, prefix="/v1"
    )  # without the prefix, the route is llama.cpp's
    for routes in (llama_completion, llama_status, llama_tools, breakers):
        app.include_router(routes.router)
    describe_bodies(
        app,
        [
            openai_chat.ChatRequest,
            openai_completions.CompletionRequest,
            ResponsesRequest,
            llama_completion.LlamaRequest,
            llama_tools.TokenizeRequest,
            llama_tools.DetokenizeRequest,
            MessagesRequest,
            breakers.BreakersRequest,
        ],
    )
    for kind in (DrystreamError, HTTPException, Exception):
        app.add_exception_handler(kind, _report)
    app.add_middleware(Guard, catalog=catalog)
    return app


async def _report(request: Request, error: Exception) -> Response:
    route = route_of(request.scope)
    if isinstance(error, HTTPException):
        message = f"{request.method} {request.scope['path']}: {error.detail}"
        response = error_response(
            route, RequestError(message, status=error.status_code)
        )
        response.headers.update(error.headers or {})
        return response
    if not isinstance(error, DrystreamError):
        error = ServerError("internal error; the gateway's log has the details")
    return error_response(route, error)
