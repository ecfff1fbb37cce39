"""A request's body, from bytes to a validated model, within the limits."""

import asyncio
import codecs
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import from_json
from starlette.requests import Request

from drystream.config import LiveConfig
from drystream.errors import RequestError, field_path, refuse, show

Body = TypeVar("Body", bound=BaseModel)

_SMALL_BYTES = 2**15
_CONTAINERS = frozenset({dict, list})
# The resolver counts these exactly. A list far past its limit is refused here, before each entry is validated.
_LONG_LIST = 2**13
_LIST_LIMITS = {
    "messages": "max_messages",
    "stop": "max_stops",
    "stopping_strings": "max_stops",
    "stop_sequences": "max_stops",
    "stop_token_ids": "max_stop_token_ids",
    "additional_stop_token_ids": "max_stop_token_ids",
    "dry_sequence_breakers": "max_breakers",
    "logit_bias": "max_logit_bias",
}


async def read_body(request: Request, schema: type[Body], config: LiveConfig) -> Body:
    """The content type is not looked at: llama-server's examples use a bare `curl -d`."""
    declared = request.headers.get("content-length", "")
    size, body = int(declared) if declared.isdecimal() else 0, bytearray()
    if size <= config.max_body_bytes:
        async for part in request.stream():
            body += part
            if (size := len(body)) > config.max_body_bytes:
                break
    if size > config.max_body_bytes:
        raise RequestError(f"the body is over the limit of {config.max_body_bytes} bytes (max_body_bytes)", status=413)
    if size < _SMALL_BYTES:
        return _parse(body, schema, config)
    return await asyncio.to_thread(_parse, body, schema, config)


def _parse(body: bytearray, schema: type[Body], config: LiveConfig) -> Body:
    try:
        value = from_json(body.removeprefix(codecs.BOM_UTF8))
    except ValueError as error:
        raise RequestError(f"the body is not valid JSON in UTF-8: {error}") from None
    if not isinstance(value, dict):
        raise RequestError(f"the body must be a JSON object, not {show(value)}")
    for field, entry in value.items():
        if isinstance(entry, list | dict) and len(entry) > _LONG_LIST:
            if field in _LIST_LIMITS:
                config.enforce(_LIST_LIMITS[field], field, len(entry))
            elif field == "prompt" and int not in map(type, entry):
                config.enforce("max_choices", field, len(entry))
        if _is_deeper(entry, config.max_nesting - 1):
            raise refuse(show(field)[1:-1], f"it is nested more than {config.max_nesting} deep (max_nesting)")
    return validate_body(value, schema)


def _is_deeper(value: Any, depth: int) -> bool:
    level = [value] if type(value) in _CONTAINERS else []
    for _ in range(depth):
        children: list[Any] = []
        for parent in level:
            children += parent.values() if type(parent) is dict else parent
        if _CONTAINERS.isdisjoint(map(type, children)):  # spares a Python loop over millions of token IDs
            return False
        level = [child for child in children if child and type(child) in _CONTAINERS]
    return bool(level)


def validate_body(value: dict[str, Any], schema: type[Body]) -> Body:
    try:
        return schema.model_validate(value)
    except ValidationError as error:
        problem = error.errors(include_url=False)[0]
        cause = problem["msg"].removeprefix("Value error, ")
        if problem["type"] not in ("missing", "value_error"):
            cause += f", not {show(problem['input'])}"
        raise refuse(field_path(problem["loc"]), cause) from None
