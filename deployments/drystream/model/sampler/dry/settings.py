"""One request's DRY settings, read from vLLM's `extra_args`, for either kernel."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from drystream.core.breaker_table import LONGEST_TAIL, pack_sequences
from drystream.errors import show
from drystream.model.sampler.dry.boundary_table import (
    LONGEST_BOUNDARY,
    MOST_OF_A_KIND,
    pack_boundaries,
)

MAX_PENALTY = 1e30
WHOLE_HISTORY = -1
# Under `dry_scope: reply`, no breaker protects a cycle: this many copies of some text
# in a row, which outrun the source by this many tokens. Fewer copies may be what was
# asked for, and a shorter run may be a row of zeros.
CYCLE_COPIES = 5
SHORTEST_CYCLE = 32
_LOG_FLOAT32_MAX = np.float32(88.7228391)
_UNBOUNDED = 2**30
BOUNDARY_KEYS = ("dry_section_markers", "dry_call_openers", "dry_call_closers")
_NO_BREAKERS = pack_sequences([])
_KEYS = (
    "dry_multiplier",
    "dry_base",
    "dry_allowed_length",
    "dry_penalty_last_n",
    "dry_scope",
    "dry_reply_start",
    *BOUNDARY_KEYS,
    "dry_sequence_breakers",
    "dry_breaker_table",  # the resolver's packed form of the above
)


@dataclass(frozen=True, slots=True)
class DrySettings:
    multiplier: float
    log_base: float
    allowed_length: int
    window: int
    longest_match: int
    """Beyond this length the exponent is capped."""
    breaker_table: bytes
    reply_start: int = WHOLE_HISTORY
    """The position at which the reply begins, under `dry_scope: reply`."""
    boundary_table: bytes = pack_boundaries([])

    @classmethod
    def parse(
        cls, arguments: Mapping[str, Any] | None, prompt_length: int = 0
    ) -> "DrySettings | None":
        """Returns None when DRY is off.

        Raises ValueError. What gets past this must not fail inside the engine.
        """
        given = {
            key: value
            for key, value in (arguments or {}).items()
            if key.startswith("dry_") and value is not None
        }
        for key in given.keys() - set(_KEYS):
            raise ValueError(f"{show(key)} is not one of {', '.join(_KEYS[:-1])}")
        multiplier = _number(given, "dry_multiplier", 0, least=0)
        least_base = 1 if multiplier else 0
        base = np.float32(_number(given, "dry_base", 1.75, least=least_base))
        allowed = _integer(given, "dry_allowed_length", 2, least=0)
        last_n = _integer(given, "dry_penalty_last_n", -1, least=-1)
        breakers = _read_breakers(given)
        reply_start, boundaries = _read_scope(given, prompt_length)
        if not multiplier or not last_n:
            return None
        return cls(
            multiplier=float(np.float32(multiplier)),
            log_base=math.log(base),
            allowed_length=allowed,
            window=_UNBOUNDED if last_n < 0 else last_n,
            longest_match=min(allowed + _largest_exponent(base), _UNBOUNDED),
            breaker_table=breakers,
            reply_start=reply_start,
            boundary_table=boundaries,
        )


def _largest_exponent(base: np.float32) -> int:
    """Beyond this, the base's power overflows a float32 or no longer changes."""
    if base > np.float32(1.000001):
        return int(_LOG_FLOAT32_MAX / np.log(base))
    if base == 1:
        return 0
    return _UNBOUNDED


def _read_breakers(given: Mapping[str, Any]) -> bytes:
    table = given.get("dry_breaker_table")
    if not table:
        sequences = _sequences(given, "dry_sequence_breakers", LONGEST_TAIL + 1)
        return pack_sequences(sequences) if sequences else _NO_BREAKERS
    if not isinstance(table, bytes):
        raise ValueError("dry_breaker_table is internal; send dry_sequence_breakers")
    return table


def _read_scope(given: Mapping[str, Any], prompt_length: int) -> tuple[int, bytes]:
    scope = given.get("dry_scope", "all")
    if scope not in ("all", "reply"):
        raise ValueError(f"dry_scope must be all or reply, not {show(scope)}")
    if scope == "all":
        for key in given.keys() & {"dry_reply_start", *BOUNDARY_KEYS}:
            raise ValueError(f"{key} has no effect unless dry_scope is reply")
        return WHOLE_HISTORY, pack_boundaries([])

    by_kind = [_sequences(given, key, LONGEST_BOUNDARY) for key in BOUNDARY_KEYS]
    for key, sequences in zip(BOUNDARY_KEYS, by_kind, strict=True):
        if len(sequences) > MOST_OF_A_KIND:
            raise ValueError(
                f"{key} has {len(sequences)} entries; the limit is {MOST_OF_A_KIND}"
            )
    reply_start = _integer(given, "dry_reply_start", prompt_length, least=0)
    return reply_start, pack_boundaries(by_kind)


def _number(given: Mapping[str, Any], key: str, default: float, least: float) -> float:
    value: float = given.get(key, default)
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    if not is_number or not least <= value <= 3e38:
        raise ValueError(
            f"{key} must be a finite number of at least {least}, not {show(value)}"
        )
    return value


def _integer(given: Mapping[str, Any], key: str, default: int, least: int) -> int:
    value = _number(given, key, default, least)
    if value != int(value):
        raise ValueError(f"{key} must be a whole number, not {value}")
    return min(int(value), _UNBOUNDED)


def _sequences(given: Mapping[str, Any], key: str, longest: int) -> list[list[int]]:
    sequences = [_listed(entry) for entry in _listed(given.get(key, []))]
    for sequence in sequences:
        all_ids = all(type(token) is int and 0 <= token < 2**31 for token in sequence)
        if not all_ids or not 1 <= len(sequence) <= longest:
            raise ValueError(
                f"{key}: {show(sequence)} is not a token ID "
                f"or a list of up to {longest}"
            )
    return sequences


def _listed(value: Any) -> list[Any]:
    if isinstance(value, list):
        return value
    return [value]
