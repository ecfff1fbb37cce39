"""The types of the fields that clients send in several forms."""

import math
import re
from itertools import islice
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator

from drystream.config.syntax.lists import as_list, json_array, phrases
from drystream.core.messages import Prompt
from drystream.core.sampling import Count
from drystream.errors import show

_LARGEST_BIAS = 1e6
_MOST_TYPED_IDS = 2**16


def _entries(value: object) -> list[object]:
    return [entry for entry in as_list(value) if entry not in ("", None)]


def _typed_ids(value: object) -> list[object]:
    """People type IDs with commas between them."""
    if not isinstance(value, str):
        return _entries(value)
    found = islice(re.finditer(r"[^][,\s]+", value), _MOST_TYPED_IDS + 1)
    entries: list[object] = [each[0] for each in found]
    if len(entries) > _MOST_TYPED_IDS:
        raise ValueError(f"it has more than {_MOST_TYPED_IDS} entries")
    return entries


_Ids = Annotated[list[Count], Field(fail_fast=True)]
TokenIds = Annotated[_Ids, BeforeValidator(_entries)]
TokenBans = Annotated[_Ids, BeforeValidator(_typed_ids, list[int] | str)]
Stops = Annotated[
    list[str], Field(fail_fast=True), BeforeValidator(_entries, list[str] | str)
]
Phrases = Annotated[list[str], BeforeValidator(phrases, list[str] | str)]
Gbnf = Annotated[str, AfterValidator(str.strip)]


def _read_breakers(value: object) -> list[int | str]:
    if isinstance(value, str):
        value = json_array(value)
    if not isinstance(value, list):
        raise ValueError(f"{show(value)} is not a list of strings and token IDs")
    for entry in value:
        if entry is not None and type(entry) not in (int, str):
            raise ValueError(f"{show(entry)} is neither a string nor a token ID")
    return [entry for entry in value if entry not in ("", None)]


Breakers = Annotated[
    list[int | str] | None,
    PlainValidator(_read_breakers, json_schema_input_type=list[int | str] | str | None),
]


def _read_logit_bias(value: object) -> list[tuple[int | str, float]]:
    if isinstance(value, dict):
        value = [[_token_id_or_text(key), bias] for key, bias in value.items()]
    return [_read_bias_pair(pair) for pair in as_list(value)]


def _token_id_or_text(key: str) -> int | str:
    if key.removeprefix("-").isdecimal():
        return int(key)
    return key


def _read_bias_pair(pair: object) -> tuple[int | str, float]:
    match pair:
        case [bool(), _] | [_, True]:
            pass  # to Python these are numbers, so the cases below would take them
        case [int() | str() as target, False]:
            return target, -math.inf
        case [int() | str() as target, int() | float() as bias]:
            if not abs(bias) <= _LARGEST_BIAS:
                raise ValueError(
                    f"the bias {bias} is not within ±{_LARGEST_BIAS:g}; "
                    "false bans a token"
                )
            return target, float(bias)
    raise ValueError(f"{show(pair)} is not a token and its bias")


LogitBias = Annotated[
    list[tuple[int | str, float]],
    PlainValidator(
        _read_logit_bias,
        json_schema_input_type=dict[str, float] | list[tuple[int | str, float | bool]],
    ),
]


def _read_prompts(value: object) -> list[Prompt]:
    """As in llama.cpp, a list that holds a number is one prompt, and not a batch."""
    entries = as_list(value)
    if dict in map(type, entries):
        entries = list(map(_unwrap_prompt_string, entries))
    if int in map(type, entries) or not entries:
        prompts = [entries]
    else:
        prompts = [as_list(entry) for entry in entries]
    for prompt in prompts:
        if not set(map(type, prompt)) <= {int, str}:
            wrong = next(part for part in prompt if type(part) not in (int, str))
            raise ValueError(f"{show(wrong)} is neither text nor a token ID")
    return prompts


def _unwrap_prompt_string(entry: object) -> object:
    """Reads llama.cpp's form for a prompt that may come with images."""
    if not isinstance(entry, dict) or "prompt_string" not in entry:
        return entry
    if entry.get("multimodal_data"):
        raise ValueError("multimodal_data is not supported; only text is")
    text = entry["prompt_string"]
    if not isinstance(text, str):
        raise ValueError(f"the prompt_string {show(text)} is not a text")
    return text


Prompts = Annotated[
    list[Prompt],
    PlainValidator(
        _read_prompts,
        json_schema_input_type=str | list[int] | list[str] | list[list[int]],
    ),
]
