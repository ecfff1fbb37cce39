"""Puts the dialects together as one ASGI application."""

import time
from importlib.metadata import version

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from drystream.errors import DrystreamError, RequestError, ServerError
from drystream.gateway.dialects import breakers
from drystream.gateway.dialects.anthropic import route as anthropic
from drystream.gateway.dialects.common.errors import error_response
from drystream.gateway.dialects.common.openapi import complete_document
from drystream.gateway.dialects.common.shapes import ErrorReply
from drystream.gateway.dialects.llama import completion as llama_completion
from drystream.gateway.dialects.llama import status as llama_status
from drystream.gateway.dialects.llama import tokenization
from drystream.gateway.dialects.openai import chat as openai_chat
from drystream.gateway.dialects.openai import completions as openai_completions
from drystream.gateway.dialects.openai import models as openai_models
from drystream.gateway.dialects.pooling import embeddings, rerank
from drystream.gateway.dialects.responses import route as responses
from drystream.gateway.generation.reply import INTERNAL_ERROR_MESSAGE
from drystream.gateway.http import monitoring
from drystream.gateway.http.guard import Guard
from drystream.gateway.models.catalog import Catalog
from drystream.gateway.playground.page import route_of


def create_app(catalog: Catalog) -> FastAPI:
    app = FastAPIOffline(
        title="drystream",
        version=version("drystream"),
        redoc_url=None,
        static_url="/docs/files",
        responses={"default": {"model": ErrorReply, "description": "An error"}},
    )
    app.state.catalog = catalog
    app.state.started = int(time.time())
    _add_routes(app)
    for error_type in (DrystreamError, HTTPException, Exception):
        app.add_exception_handler(error_type, _report_error)
    app.add_middleware(Guard, catalog=catalog)
    return app


def _add_routes(app: FastAPI) -> None:
    for dialect in (
        openai_chat,
        openai_models,
        responses,
        anthropic,
        embeddings,
        rerank,
    ):
        app.include_router(dialect.router, prefix="/v1")
        app.include_router(dialect.router, include_in_schema=False)
    app.include_router(rerank.router, prefix="/v2", include_in_schema=False)  # Cohere's
    # Without the prefix, /completions is llama.cpp's route.
    app.include_router(openai_completions.router, prefix="/v1")
    for dialect in (llama_completion, llama_status, tokenization, breakers):
        app.include_router(dialect.router)
    app.include_router(monitoring.router)
    complete_document(app)


async def _report_error(request: Request, error: Exception) -> Response:
    route = route_of(request.scope)
    if isinstance(error, HTTPException):
        message = f"{request.method} {request.scope['path']}: {error.detail}"
        refusal = RequestError(message, status=error.status_code)
        response = error_response(route, refusal)
        response.headers.update(error.headers or {})
        return response
    if not isinstance(error, DrystreamError):
        error = ServerError(INTERNAL_ERROR_MESSAGE)
    return error_response(route, error)
