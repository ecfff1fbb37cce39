"""Each dialect's shape for an error."""

from collections.abc import Callable

from starlette.responses import Response

from drystream.errors import DrystreamError, LongPromptError, UnavailableError
from drystream.gateway.dialects.wire import json_response
from drystream.messages import Json

_TYPES = {401: "authentication_error", 404: "not_found_error", 429: "rate_limit_error"}


def _type(error: DrystreamError, own: dict[int, str]) -> str:
    return (_TYPES | own).get(
        error.status, "invalid_request_error" if error.status < 500 else own[500]
    )


def openai_error(error: DrystreamError) -> Json:
    kind = _type(error, {500: "server_error"})
    details = {
        "message": str(error),
        "type": kind,
        "param": getattr(error, "field", None),
        "code": None,
    }
    if isinstance(error, LongPromptError):
        # Some clients match on the code, and some on this phrase.
        details["message"] = (
            f"{error}. This model's maximum context length is {error.allowed_tokens} tokens."
        )
        details["code"] = "context_length_exceeded"
    return {"error": details}


def llama_error(error: DrystreamError) -> Json:
    kind = _type(error, {500: "server_error", 503: "unavailable_error"})
    return {
        "error": {"code": error.status, "message": str(error), "type": kind}
        | _llama_overflow(error)
    }


def _llama_overflow(error: DrystreamError) -> Json:
    if not isinstance(error, LongPromptError):
        return {}
    return {
        "type": "exceed_context_size_error",
        "n_prompt_tokens": error.prompt_tokens,
        "n_ctx": error.context_size,
    }


def _unprefixed_chat_error(error: DrystreamError) -> Json:
    """Two kinds of client leave out `/v1`. OpenAI's match on the code, and llama.cpp's on the type."""
    return {"error": openai_error(error)["error"] | _llama_overflow(error)}


def anthropic_error(error: DrystreamError) -> Json:
    kind = _type(
        error, {413: "request_too_large", 500: "api_error", 503: "overloaded_error"}
    )
    message = str(error)
    if isinstance(error, LongPromptError):
        message = f"prompt is too long: {error.prompt_tokens} tokens > {error.allowed_tokens} maximum"
    return {"type": "error", "error": {"type": kind, "message": message}}


def _shape_for(route: str) -> Callable[[DrystreamError], Json]:
    if route.startswith(("/v1/messages", "/messages")):
        return anthropic_error
    if route.startswith(("/v1/", "/responses", "/models")):
        return openai_error
    if route == "/chat/completions":
        return _unprefixed_chat_error
    return llama_error


def error_response(route: str, error: DrystreamError) -> Response:
    headers = (
        {"Retry-After": str(error.retry_after)}
        if isinstance(error, UnavailableError)
        else {}
    )
    if error.status == 401:
        headers["WWW-Authenticate"] = "Bearer"
    return json_response(_shape_for(route)(error), error.status, headers)
