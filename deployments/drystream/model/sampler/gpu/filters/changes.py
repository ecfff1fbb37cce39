"""What a stage does to each logit by itself, which any program can do to a tail."""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from drystream.model.sampler import adaptive
from drystream.model.sampler.gpu.filters.cuts import bits_of, value_of
from drystream.model.sampler.gpu.filters.layout import CHANGE_SIZE
from drystream.model.sampler.gpu.filters.summary import REMOVED

NO_CHANGE = tl.constexpr(0)
DIVIDE = tl.constexpr(1)
FLOOR = tl.constexpr(2)
SMOOTH = tl.constexpr(3)
ADAPT = tl.constexpr(4)

_SIGN_BIT = tl.constexpr(-(2**31))
_WIDTH = tl.constexpr(adaptive.WIDTH)
_SHARPNESS = tl.constexpr(adaptive.SHARPNESS)


class Change(NamedTuple):
    """All in float64. `changed` names the two numbers that each kind has."""

    kind: Any
    best: Any
    first: Any
    second: Any


@triton.jit
def change_of(
    kind: tl.constexpr, best: tl.tensor, first: tl.tensor = 0.0, second: tl.tensor = 0.0
) -> Change:
    return Change(
        tl.full([], kind, tl.float64),
        best.to(tl.float64),
        tl.cast(first, tl.float64),
        tl.cast(second, tl.float64),
    )


@triton.jit
def changed(logits: tl.tensor, change: Change) -> tl.tensor:
    best = change.best.to(tl.float32)
    if change.kind == DIVIDE:
        result = tl.div_rn(logits, change.first.to(tl.float32))
    elif change.kind == FLOOR:
        radius = change.first.to(tl.int32)
        result = tl.where(bits_of(logits - best) <= radius, logits, REMOVED)
    elif change.kind == SMOOTH:
        result = _smoothed(logits, change.best, change.first, change.second)
    else:
        total = change.first.to(tl.float32)
        result = _adapted(tl.exp(logits - best) / total, change.second.to(tl.float32))
    return tl.where(logits > REMOVED, result, REMOVED)


@triton.jit
def ceiling_after(change: Change, highest: tl.tensor) -> tl.tensor:
    """No logit that was at most `highest` is above this after the change."""
    ceiling = changed(highest.to(tl.float32), change).to(tl.float64)
    # A curve of over 3 reorders the logits within 2/3 of the best.
    reorders = (change.kind == SMOOTH) & (change.second > 3)
    return tl.where(reorders & (highest > change.best - 1), float("inf"), ceiling)


@triton.jit
def _smoothed(
    logits: tl.tensor, best: tl.tensor, factor: tl.tensor, curve: tl.tensor
) -> tl.tensor:
    gap = logits.to(tl.float64) - best
    bend = ((curve - 1) * gap + curve - 3) / 2
    return (best + factor * gap * gap * bend).to(tl.float32)


@triton.jit
def _adapted(probability: tl.tensor, target: tl.tensor) -> tl.tensor:
    """The lowest bit tells the side of the target, so that this can be undone."""
    distance = tl.abs(probability - target) / _WIDTH
    drop = distance * distance * _SHARPNESS / (1 + distance)
    is_above = (probability > target).to(tl.int32)
    return value_of(bits_of(drop) & -2 | is_above | _SIGN_BIT)


@triton.jit
def probability_before_adapting(logit: tl.tensor, target: tl.tensor) -> tl.tensor:
    drop = tl.abs(logit).to(tl.float64) / _SHARPNESS
    offset = (drop + tl.sqrt(drop * drop + 4 * drop)) / 2 * _WIDTH
    return tl.where(bits_of(logit) & 1 == 1, target + offset, target - offset)


@triton.jit
def append_to_log(log: tl.tensor, logged: tl.tensor, change: Change) -> None:
    for field in tl.static_range(len(change)):
        tl.store(log + logged * CHANGE_SIZE + field, change[field])


@triton.jit
def replay(logits: tl.tensor, log: tl.tensor, logged: tl.tensor) -> tl.tensor:
    done = tl.zeros([], tl.int32)
    while done < logged:
        entry = log + done * CHANGE_SIZE
        change = Change(
            tl.load(entry), tl.load(entry + 1), tl.load(entry + 2), tl.load(entry + 3)
        )
        logits = changed(logits, change)
        done += 1
    return logits
