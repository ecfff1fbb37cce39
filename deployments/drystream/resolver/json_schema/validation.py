"""Judges a schema, and then a finished value by the whole of that schema."""

import json
import math
from collections.abc import Callable, Iterable
from typing import Any

from jsonschema_rs import Draft202012Validator, ValidationError

from drystream.core.messages import GRAMMAR_KEYWORD, Json
from drystream.errors import show
from drystream.resolver.json_schema.modern import modernized

_LONGEST_CAUSE = 120


class Schema:
    """Raises ValueError, with the place, if the client's schema is no schema."""

    def __init__(self, sent: Json, grammar_keyword: Callable[..., Any]) -> None:
        self.modern = modernized(sent)
        try:
            self._validator = Draft202012Validator(
                self.modern,
                validate_formats=True,
                keywords={GRAMMAR_KEYWORD: grammar_keyword},  # type: ignore[dict-item]
                offline=True,
            )
        except ValidationError as error:
            place = show(self._as_sent(error.instance_path))
            raise ValueError(f"at {place}, {_cause(error)}") from None

    def _as_sent(self, path: list[str | int]) -> str:
        match path:
            case ["$defs", name, "allOf", _, *rest]:
                return _pointer(self.modern["$defs"][str(name)]["$comment"], rest)
        return _pointer("#", path)

    def check(self, text: str) -> None:
        """Raises ValueError, with the place and the keyword, unless the text fits."""
        try:
            self._validator.validate(json.loads(text, parse_float=_finite))
        except json.JSONDecodeError as error:
            raise ValueError(f"it is not JSON: {error}") from None
        except ValidationError as outermost:
            fault = _most_telling(outermost)
            place = show(_pointer("#", fault.instance_path))
            keyword = fault.kind.name
            raise ValueError(f"{place} breaks {keyword}: {_cause(fault)}") from None


def _finite(digits: str) -> float:
    if math.isinf(number := float(digits)):
        raise ValueError(f"no client could read the number {show(digits)}")
    return number


def _most_telling(error: ValidationError) -> ValidationError:
    """If only one of several options has the value's type, its fault is the cause."""
    options = getattr(error.kind, "context", [])
    faults = [
        first
        for first, *_ in filter(None, options)
        if first.kind.name != "type" or first.instance_path != error.instance_path
    ]
    if len(faults) == 1 and all(options):
        return _most_telling(faults[0])
    return error


def _cause(error: ValidationError) -> str:
    """The message begins with the value, which may be long."""
    if len(error.message) > _LONGEST_CAUSE:
        return "…" + error.message[-_LONGEST_CAUSE:]
    return error.message


def _pointer(start: str, steps: Iterable[str | int]) -> str:
    return "/".join([start, *map(str, steps)])
