"""Each dialect's shape for an error."""

from collections.abc import Callable

from starlette.responses import Response

from drystream.core.messages import Json
from drystream.errors import DrystreamError, LongPromptError, UnavailableError
from drystream.gateway.dialects.common.wire import json_response

# An error's `type`, by its status.
_COMMON_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    404: "not_found_error",
    429: "rate_limit_error",
}
_OPENAI_TYPES = _COMMON_TYPES | {500: "server_error"}
_LLAMA_TYPES = _OPENAI_TYPES | {503: "unavailable_error"}
_ANTHROPIC_TYPES = _COMMON_TYPES | {
    413: "request_too_large",
    500: "api_error",
    503: "overloaded_error",
}


def _error_type(error: DrystreamError, types: dict[int, str]) -> str:
    if error.status in types:
        return types[error.status]
    if error.status < 500:
        return types[400]
    return types[500]


def openai_error(error: DrystreamError) -> Json:
    details = {
        "message": str(error),
        "type": _error_type(error, _OPENAI_TYPES),
        "param": getattr(error, "field", None),
        "code": None,
    }
    if isinstance(error, LongPromptError):
        # Some clients match on the code, and some on this phrase.
        details["message"] = (
            f"{error}. This model's maximum context length is "
            f"{error.allowed_tokens} tokens."
        )
        details["code"] = "context_length_exceeded"
    return {"error": details}


def llama_error(error: DrystreamError) -> Json:
    kind = _error_type(error, _LLAMA_TYPES)
    details = {"code": error.status, "message": str(error), "type": kind}
    return {"error": details | _llama_overflow(error)}


def _llama_overflow(error: DrystreamError) -> Json:
    if not isinstance(error, LongPromptError):
        return {}
    return {
        "type": "exceed_context_size_error",
        "n_prompt_tokens": error.prompt_tokens,
        "n_ctx": error.context_size,
    }


def _unprefixed_chat_error(error: DrystreamError) -> Json:
    """Suits both kinds of client that leave out `/v1`.

    OpenAI's clients match on the code, and llama.cpp's on the type.
    """
    details = openai_error(error)["error"]
    return {"error": details | _llama_overflow(error)}


def anthropic_error(error: DrystreamError) -> Json:
    kind = _error_type(error, _ANTHROPIC_TYPES)
    message = str(error)
    if isinstance(error, LongPromptError):
        message = (
            f"prompt is too long: {error.prompt_tokens} tokens > "
            f"{error.allowed_tokens} maximum"
        )
    return {"type": "error", "error": {"type": kind, "message": message}}


def is_anthropic(route: str) -> bool:
    return route.startswith(("/v1/messages", "/messages"))


def _shape_for(route: str) -> Callable[[DrystreamError], Json]:
    if is_anthropic(route):
        return anthropic_error
    if route.startswith(
        ("/v1/", "/v2/", "/responses", "/models", "/embeddings", "/rerank")
    ):
        return openai_error
    if route == "/chat/completions":
        return _unprefixed_chat_error
    return llama_error


def error_response(route: str, error: DrystreamError) -> Response:
    headers = {}
    if isinstance(error, UnavailableError):
        headers["Retry-After"] = str(error.retry_after)
    if error.status == 401:
        headers["WWW-Authenticate"] = "Bearer"
    shape = _shape_for(route)
    return json_response(shape(error), error.status, headers)
