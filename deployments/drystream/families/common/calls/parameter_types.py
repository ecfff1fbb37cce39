"""Gives a call's values the types that the tool's schema asks for."""

import re
from contextlib import suppress
from typing import Any

from drystream.core.json_schema.drafts import json_type
from drystream.families.common.calls.parameters import (
    Key,
    Parameters,
    Types,
    allows_string,
)
from drystream.families.common.calls.reading import LONGEST_TAG, CallText
from drystream.families.common.calls.repairs import PYTHON_LITERAL
from drystream.families.common.forms.values import JsonReader, read_whole_value
from drystream.families.common.segments import Call

_JSON_SYNTAX = re.compile(r'[][{}"]')


def value_of_text(
    text: str, key: Key, parameters: Parameters, is_string: bool | None
) -> tuple[Any, list[str]]:
    """A value that was written as plain text, and its repairs.

    `is_string` is what the model said of the value, or None if it did not say.
    """
    types = parameters.types(key)
    if is_string and allows_string(types):
        return text, []
    if is_string is not False:
        constants = parameters.constants(key)
        for spelling in (text, text.strip()):
            if spelling in constants:
                return spelling, []
    with suppress(ValueError):
        value, repairs = _read(text, types)
        if types:
            fits = "string" not in types or json_type(value) in types
        else:
            fits = is_string is False or set(repairs) <= {PYTHON_LITERAL}
        if fits and isinstance(value, list | dict):
            return value, repairs
        if fits and not isinstance(value, str):
            # Templates write past scalars with Python's str(), so that is no fault.
            return value, []
    if types and types <= {"array", "object", "null"} and _JSON_SYNTAX.search(text):
        raise ValueError("the value is broken JSON")
    return text, []


def unfinished_value(
    text: str, key: Key, parameters: Parameters, is_string: bool | None
) -> Any:
    """What `value_of_text` will begin with, or None if this text leaves that open."""
    types = parameters.types(key)
    may_be_text = allows_string(types)
    if is_string and may_be_text:
        return text
    if parameters.constants(key) and len(text.strip()) < LONGEST_TAG:
        return None
    if types == frozenset(["string"]):
        return text
    source = CallText(text, {}, is_partial=True)
    with suppress(ValueError):
        JsonReader(source).value()
    is_no_json = len(text) - source.position > LONGEST_TAG
    if may_be_text and is_no_json:
        return text
    if may_be_text and (types or is_string is not False):
        return None
    return source.unfinished if isinstance(source.unfinished, list | dict) else None


def with_strings_retyped(call: Call, parameters: Parameters) -> Call:
    """Mends the strings that were given for parameters which cannot be strings.

    An empty one is left out, and one such as "3" is read.
    """
    arguments = dict(call.arguments)
    repairs = list(call.repairs)
    for key, text in call.arguments.items():
        if not isinstance(text, str):
            continue
        types = parameters.types(key)
        if types is None or allows_string(types):
            continue
        if not text.strip():
            del arguments[key]
            repairs.append("an empty value was left out")
        with suppress(ValueError):
            value, _ = _read(text, types)
            if json_type(value) in types:
                arguments[key] = value
                repairs.append("a value that is no string was in quotes")
    return Call(call.name, arguments, tuple(dict.fromkeys(repairs)))


def _read(text: str, types: Types) -> tuple[Any, list[str]]:
    value, repairs = read_whole_value(text)
    wants_integer = types is not None and "integer" in types and "number" not in types
    if wants_integer and isinstance(value, float) and value.is_integer():
        return int(value), repairs
    return value, repairs
