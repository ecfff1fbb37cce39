"""Each dialect's shape for an error."""

from starlette.responses import Response

from drystream.errors import DrystreamError, UnavailableError
from drystream.gateway.dialects.wire import json_response
from drystream.messages import Json

_TYPES = {401: "authentication_error", 404: "not_found_error", 429: "rate_limit_error"}


def _type(error: DrystreamError, own: dict[int, str]) -> str:
    return (_TYPES | own).get(error.status, "invalid_request_error" if error.status < 500 else own[500])


def openai_error(error: DrystreamError) -> Json:
    kind = _type(error, {500: "server_error"})
    return {"error": {"message": str(error), "type": kind, "param": getattr(error, "field", None), "code": None}}


def llama_error(error: DrystreamError) -> Json:
    kind = _type(error, {500: "server_error", 503: "unavailable_error"})
    return {"error": {"code": error.status, "message": str(error), "type": kind}}


def anthropic_error(error: DrystreamError) -> Json:
    kind = _type(error, {413: "request_too_large", 500: "api_error", 503: "overloaded_error"})
    return {"type": "error", "error": {"type": kind, "message": str(error)}}


def error_response(path: str, error: DrystreamError) -> Response:
    shape = (
        anthropic_error if path.startswith("/v1/messages") else openai_error if path.startswith("/v1/") else llama_error
    )
    headers = {"Retry-After": str(error.retry_after)} if isinstance(error, UnavailableError) else {}
    if error.status == 401:
        headers["WWW-Authenticate"] = "Bearer"
    return json_response(shape(error), error.status, headers)
