"""A request's body, from bytes to a validated model, within the limits."""

import asyncio
import codecs
from collections.abc import Callable
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from starlette.requests import Request

from drystream.config import LiveConfig
from drystream.errors import RequestError, field_path, refuse, show
from drystream.gateway.dialects.restrictions import PHRASE_KEYS
from drystream.gateway.json_parser import UNREAD, parse_object, peek
from drystream.gateway.json_values import ValueBudget
from drystream.gateway.upload import check_size, receive_body
from drystream.gateway.visit import visit_of

Body = TypeVar("Body", bound=BaseModel)
Result = TypeVar("Result")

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
    **dict.fromkeys(PHRASE_KEYS, "max_banned_strings"),
    "dry_sequence_breakers": "max_breakers",
    "logit_bias": "max_logit_bias",
}


async def read_body(request: Request, schema: type[Body]) -> Body:
    """It also chooses the visit's model, whose limits then apply.

    The content type is not looked at: llama-server's examples use a bare `curl -d`.
    """
    visit = visit_of(request)
    limits = [offer.service.config for offer in visit.offers.values()] or [
        visit.catalog.config
    ]
    most_bytes = max(each.max_body_bytes for each in limits)
    body = await receive_body(request, most_bytes, visit.catalog.config.send_timeout)
    size = request.state.body_bytes = len(body)
    if body.startswith(codecs.BOM_UTF8):
        del body[: len(codecs.BOM_UTF8)]

    name = None
    if visit.catalog.reads_names:
        budget = ValueBudget(max(each.max_json_values for each in limits))
        name = await _in_thread_if_large(size, lambda: peek(body, budget, "model"))
    await visit.choose(
        request.query_params.get("model") if name in (None, "") else name
    )

    config = visit.service.config
    check_size(size, config.max_body_bytes)
    context = None
    if (
        size >= _SMALL_BYTES
        and "prompt" in schema.model_fields
        and size > config.max_json_values
    ):
        props = await visit.props()
        context = props["default_generation_settings"]["n_ctx"]
    return await _in_thread_if_large(
        size, lambda: _parse(body, schema, config, context)
    )


async def _in_thread_if_large(size: int, work: Callable[[], Result]) -> Result:
    if size < _SMALL_BYTES:
        return work()
    return await asyncio.to_thread(work)


def _parse(
    body: bytearray, schema: type[Body], config: LiveConfig, context: int | None
) -> Body:
    budget = ValueBudget(config.max_json_values)
    value = parse_object(body, budget, context)
    _check_sizes(value, config, budget)
    try:
        return validate_body(value, schema, budget)
    except RequestError:
        for field, entry in value.items():
            if entry is UNREAD:
                raise refuse(show(field)[1:-1], budget.excess) from None
        raise


def _check_sizes(
    value: dict[str, Any], config: LiveConfig, budget: ValueBudget
) -> None:
    for field in ("dry_sequence_breakers", *PHRASE_KEYS):
        if value.get(field) is UNREAD:
            raise refuse(field, budget.excess)
        if isinstance(value.get(field), str):  # it may hold a JSON array
            try:
                budget.spend_on(value[field])
            except ValueError as error:
                raise refuse(field, error) from None
    for field, entry in value.items():
        if type(entry) not in _CONTAINERS:
            continue
        if len(entry) > _LONG_LIST:
            if field in _LIST_LIMITS:
                config.enforce(_LIST_LIMITS[field], field, len(entry))
            elif field == "prompt" and int not in map(type, entry):
                config.enforce("max_choices", field, len(entry))
        if _is_deeper(entry, config.max_nesting - 1):
            raise refuse(
                show(field)[1:-1],
                f"it is nested more than {config.max_nesting} deep (max_nesting)",
            )


def _is_deeper(container: Any, depth: int) -> bool:
    level = [container]
    for _ in range(depth):
        children: list[Any] = []
        for parent in level:
            children += parent.values() if type(parent) is dict else parent
        if _CONTAINERS.isdisjoint(
            map(type, children)
        ):  # spares a Python loop over millions of token IDs
            return False
        level = [child for child in children if child and type(child) in _CONTAINERS]
    return bool(level)


def validate_body(
    value: dict[str, Any], schema: type[Body], budget: ValueBudget | None = None
) -> Body:
    try:
        return schema.model_validate(value, context=budget)
    except ValidationError as error:
        problem = error.errors(include_url=False)[0]
        cause = problem["msg"].removeprefix("Value error, ")
        if problem["type"] not in ("missing", "value_error"):
            cause += f", not {show(problem['input'])}"
        raise refuse(field_path(problem["loc"]), cause) from None
