"""Other servers' names for our fields. A dot in a name leads into an object."""

import operator
from collections.abc import Callable, Iterator
from functools import cache
from itertools import chain
from typing import Annotated, Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from drystream.config.syntax.lists import as_list
from drystream.core.messages import Json
from drystream.core.stages import SETTINGS
from drystream.errors import refuse, show
from drystream.gateway.http.validation import refusal_of

Synonyms = dict[str, tuple[str, ...]]

SYNONYMS: Synonyms = {
    "max_tokens": (
        "n_predict",
        "max_completion_tokens",
        "max_output_tokens",
        "max_new_tokens",
        "num_predict",
        "max_length",
        "max_gen_toks",
    ),
    "min_tokens": ("min_length",),
    "n": ("n_cmpl",),
    "seed": ("sampler_seed", "random_seed"),
    **{name: each.synonyms for name, each in SETTINGS.items() if each.synonyms},
    "dynamic_temperature": ("dynatemp", "dynatemp_mode"),
    "dynatemp_low": ("min_temp", "dynatemp_min"),
    "dynatemp_high": ("max_temp", "dynatemp_max"),
    "dry_sequence_breakers": ("dry_sequence_breaker_text",),
    "stop": ("stopping_strings", "stop_sequences"),
    "stop_token_ids": ("additional_stop_token_ids",),
    "ignore_eos": ("ignore_eos_token", "ban_eos_token"),
    "custom_token_bans": ("banned_tokens",),
    "banned_strings": ("bad_words",),
    "grammar": ("grammar_string",),
    "truncation_length": ("num_ctx", "n_ctx"),
    "reasoning_budget": (
        "reasoning_budget_tokens",
        "thinking_budget_tokens",
        "thinking_token_budget",
        "thinking.budget_tokens",
        "reasoning.max_tokens",
    ),
    "reasoning_effort": ("reasoning.effort",),
    "enable_thinking": ("thinking.type", "reasoning.enabled"),
}


def _zero_is_everything(window: object) -> object:
    return -1 if window == 0 else window


# What a value under one of these names means under ours. None asks for nothing.
_TRANSLATIONS: dict[str, Callable[[Any], object]] = {
    "dry_range": _zero_is_everything,
    "rep_pen_range": _zero_is_everything,
    "repetition_penalty_range": _zero_is_everything,
    "penalty_range": _zero_is_everything,
    "dry_sequence_breaker_text": lambda texts: as_list(texts) if texts else None,
    "n_probs": lambda count: None if count == 0 else count,
    "logprobs": lambda count: None if count is False else count,
    "reasoning.exclude": operator.not_,
    "thinking.type": lambda kind: kind in ("enabled", "adaptive"),
}


def _joined(lists: list[list[Any]]) -> list[Any]:
    """A list that was sent under several names counts once."""
    distinct = [each for index, each in enumerate(lists) if each not in lists[:index]]
    return list(chain(*distinct))


# How the values of a field's names combine. Those of other fields have to agree.
_COMBINATIONS: dict[str, Callable[[list[Any]], object]] = {
    "stop": _joined,
    "stop_token_ids": _joined,
    "dry_sequence_breakers": _joined,
    "custom_token_bans": _joined,
    "banned_strings": _joined,
    "reasoning_budget": min,
    "truncation_length": min,
    "ignore_eos": any,
}


def sent_values(body: Json, names: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    """Each of the names that the body has, with its value in our terms."""
    for name in names:
        outer, _, inner = name.partition(".")
        value = body.get(outer)
        if inner:
            value = value.get(inner) if isinstance(value, dict) else None
        if value is not None and name in _TRANSLATIONS:
            value = _TRANSLATIONS[name](value)
        if value is not None:
            yield name, value


def merge_synonyms(body: Json, schema: type[BaseModel], synonyms: Synonyms) -> None:
    """Sets each field from whichever of its names were sent."""
    for field, others in synonyms.items():
        sent = dict(sent_values(body, (field, *others)))
        if sent.keys() - {field}:
            reader = _reader(schema, field)
            values = {name: _read(reader, name, value) for name, value in sent.items()}
            body[field] = _merged(field, values)


@cache
def _reader(schema: type[BaseModel], field: str) -> TypeAdapter[Any]:
    declared = schema.model_fields[field]
    kind: Any = Annotated[declared.annotation, declared]
    return TypeAdapter(kind)


def _read(reader: TypeAdapter[Any], name: str, value: object) -> object:
    """Each value is validated by itself, so that an error names it as it was sent."""
    try:
        return reader.validate_python(value)
    except ValidationError as error:
        raise refusal_of(error, name) from None


def _merged(field: str, values: Json) -> object:
    # A value that sets nothing yields to a synonym that does.
    unset = () if field in ("presence_penalty", "frequency_penalty") else (-1, "")
    chosen = {name: value for name, value in values.items() if value not in unset}
    (first, value), *others = (chosen or values).items()
    if chosen and field in _COMBINATIONS:
        return _COMBINATIONS[field](list(chosen.values()))
    for name, other in others:
        if other != value:
            raise refuse(
                name, f"it is {show(other)}, but its synonym {first} is {show(value)}"
            )
    return value
