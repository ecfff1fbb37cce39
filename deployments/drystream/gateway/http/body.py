"""A request's body, from bytes to a validated model, within the limits."""

import asyncio
import codecs
from collections.abc import Callable
from contextlib import AsyncExitStack
from functools import partial
from typing import Any, TypeVar

from pydantic_core import from_json
from starlette.requests import Request

from drystream.config import LiveConfig
from drystream.errors import RequestError, refuse, show
from drystream.gateway.dialects.fields.synonyms import SYNONYMS
from drystream.gateway.dialects.fields.unread import BodyFields
from drystream.gateway.http.json_values import ValueBudget, count_values, excess_message
from drystream.gateway.http.request_context import RequestContext, context_of
from drystream.gateway.http.upload import SizeLimit, receive_body
from drystream.gateway.http.validation import validate_body

Body = TypeVar("Body", bound=BodyFields)
Result = TypeVar("Result")

_SMALL_BYTES = 2**15
_CONTAINERS = frozenset({dict, list})
# The resolver counts these lists exactly. One that is far past its limit is refused
# here, before each of its entries is validated.
_LONG_LIST = 2**13
_LIST_LIMITS = {
    name: limit
    for field, limit in (
        ("messages", "max_messages"),
        ("stop", "max_stops"),
        ("stop_token_ids", "max_stop_token_ids"),
        ("banned_strings", "max_banned_strings"),
        ("dry_sequence_breakers", "max_breakers"),
        ("logit_bias", "max_logit_bias"),
        ("custom_token_bans", "max_logit_bias"),
    )
    for name in (field, *SYNONYMS.get(field, ()))
}


async def read_body(request: Request, schema: type[Body]) -> Body:
    """Reads the body, and chooses the request's model, whose limits then apply.

    The content type is not looked at: llama-server's examples use a bare `curl -d`.
    """
    context = context_of(request)
    # Until the model is known, the loosest limits apply.
    configs = _possible_configs(context)
    limit = max(SizeLimit.of(config, schema.takes_images) for config in configs)
    body = await receive_body(request, limit, context.catalog.config.send_timeout)
    size = len(body)
    request.state.body_bytes = size
    if body.startswith(codecs.BOM_UTF8):
        del body[: len(codecs.BOM_UTF8)]

    limits = [config.max_json_values for config in configs]
    async with AsyncExitStack() as turns:
        if size >= _SMALL_BYTES:
            await turns.enter_async_context(context.account.parsing_turns)
            await turns.enter_async_context(context.catalog.parsing_turns)
        parse = partial(_parse, body, limits)
        fields, value_count = await _in_thread_if_large(size, parse)

        name = fields.get("model")
        if name in (None, ""):
            name = request.query_params.get("model")
        await context.choose(name)

        config = context.service.config
        SizeLimit.of(config, schema.takes_images).check(size)
        _check_value_count(value_count, config.max_json_values)
        validate = partial(_validate, fields, size, schema, config)
        return await _in_thread_if_large(size, validate)


def _possible_configs(context: RequestContext) -> list[LiveConfig]:
    """The settings of each model that the caller may use, or else the server's."""
    models = context.models
    if not models:
        return [context.catalog.config]
    return [model.service.config for model in models.values()]


async def _in_thread_if_large(size: int, work: Callable[[], Result]) -> Result:
    if size < _SMALL_BYTES:
        return work()
    return await asyncio.to_thread(work)


def _parse(body: bytearray, limits: list[int]) -> tuple[dict[str, Any], int]:
    """Empties the body. Returns its fields, and its count of values if that matters."""
    count = 0
    if len(body) > min(limits):
        count = count_values(body)
    _check_value_count(count, max(limits))
    try:
        fields = from_json(body, cache_strings=False)
    except ValueError as error:
        raise RequestError(f"the body is not valid JSON in UTF-8: {error}") from None
    body.clear()
    if not isinstance(fields, dict):
        raise RequestError(f"the body must be a JSON object, not {show(fields)}")
    return fields, count


def _check_value_count(count: int, limit: int) -> None:
    if count > limit:
        raise RequestError(excess_message(limit))


def _validate(
    fields: dict[str, Any], size: int, schema: type[Body], config: LiveConfig
) -> Body:
    budget = ValueBudget(config.max_json_values)
    _count_embedded_json(fields, budget)
    _check_containers(fields, config)
    body = validate_body(fields, schema, budget)
    _ = body.key_warnings  # so that a large body is walked in this thread
    if size > config.max_body_bytes:
        SizeLimit.of(config, with_images=False).check(size - body.image_characters)
    return body


def _count_embedded_json(fields: dict[str, Any], budget: ValueBudget) -> None:
    """Some lists may be sent as a string that holds a JSON array, which counts too."""
    for field in ("dry_sequence_breakers", "banned_strings", "bad_words"):
        value = fields.get(field)
        if isinstance(value, str):
            try:
                budget.spend_on(value)
            except ValueError as error:
                raise refuse(field, error) from None


def _check_containers(fields: dict[str, Any], config: LiveConfig) -> None:
    for field, value in fields.items():
        if type(value) not in _CONTAINERS:
            continue
        if len(value) > _LONG_LIST:
            if field in _LIST_LIMITS:
                config.enforce(_LIST_LIMITS[field], field, len(value))
            elif field == "prompt" and int not in map(type, value):
                config.enforce("max_choices", field, len(value))
        if _is_deeper(value, config.max_nesting - 1):
            cause = f"it is nested more than {config.max_nesting} deep (max_nesting)"
            raise _refuse_any_key(field, cause)


def _is_deeper(container: Any, depth: int) -> bool:
    level = [container]
    for _ in range(depth):
        children: list[Any] = []
        for parent in level:
            if type(parent) is dict:
                children += parent.values()
            else:
                children += parent
        # This check spares a Python loop over millions of token IDs.
        if _CONTAINERS.isdisjoint(map(type, children)):
            return False
        level = [child for child in children if child and type(child) in _CONTAINERS]
    return bool(level)


def _refuse_any_key(key: str, cause: str) -> RequestError:
    """The client chose the key, so it is shortened and escaped like a value."""
    unquoted = show(key)[1:-1]
    return refuse(unquoted, cause)
