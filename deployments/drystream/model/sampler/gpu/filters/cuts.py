"""Finds and makes a cut, in one program. `sampler/radius.py` explains the method."""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from drystream.model.sampler import radius as radii
from drystream.model.sampler.gpu.filters.summary import REMOVED, load_block

LARGEST_RADIUS = tl.constexpr(radii.LARGEST)
_NO_RADIUS = tl.constexpr(radii.NONE)


class Cut(NamedTuple):
    """Keeps all within `radius`, and more until they reach both `count` and `mass`."""

    centre: Any
    best: Any
    """The logit whose weight is 1."""
    radius: Any
    count: Any
    mass: Any


class Boundary(NamedTuple):
    """The nearest distance within which a cut's count and mass are both reached."""

    distance: Any
    """The largest radius, if they never are."""
    missing_count: Any
    """What the candidates at just this distance have to add."""
    missing_mass: Any


@triton.jit
def nearest(
    best: tl.tensor,
    centre: tl.tensor,
    nats: tl.tensor = -1.0,
    count: tl.tensor = 1,
    mass: tl.tensor = 0.0,
) -> Cut:
    """A radius of fewer than 0 `nats` holds nothing."""
    reach = tl.cast(nats, tl.float32)
    return Cut(
        centre.to(tl.float32),
        best.to(tl.float32),
        tl.where(reach >= 0, tl.minimum(bits_of(reach), LARGEST_RADIUS), _NO_RADIUS),
        tl.maximum(tl.cast(count, tl.int32), 1),
        tl.cast(mass, tl.float32),
    )


@triton.jit
def find_boundary(
    logits: tl.tensor, size: tl.tensor, cut: Cut, BLOCK: tl.constexpr
) -> Boundary:
    """Each trial moves a bound on to a candidate, so ties only shorten the search."""
    low = tl.zeros([], tl.int32)
    high = low + LARGEST_RADIUS
    missing_count = cut.count
    missing_mass = cut.mass
    while low < high:
        trial = low + (high - low) // 2
        count, mass, last_inside, first_outside = _measure(
            logits, size, cut, trial, BLOCK
        )
        if (count < cut.count) | (mass < cut.mass):
            low = first_outside
            missing_count = cut.count - count
            missing_mass = cut.mass - mass
        else:
            high = last_inside
    return Boundary(high, missing_count, missing_mass)


@triton.jit
def _measure(
    logits: tl.tensor, size: tl.tensor, cut: Cut, radius: tl.tensor, BLOCK: tl.constexpr
) -> tl.tuple:
    """The count and mass within the radius, and the distances on either side of it."""
    count = tl.zeros([], tl.int32)
    mass = tl.zeros([], tl.float32)
    last_inside = count
    first_outside = count + LARGEST_RADIUS
    start = tl.zeros([], tl.int32)
    while start < size:
        _, block = load_block(logits, size, start, BLOCK)
        distance = bits_of(block - cut.centre)
        near = distance <= radius
        count += tl.sum(near.to(tl.int32))
        mass += tl.sum(tl.where(near, tl.exp(block - cut.best), 0.0))
        last_inside = tl.maximum(last_inside, tl.max(tl.where(near, distance, 0)))
        outside = tl.min(tl.where(near, LARGEST_RADIUS, distance))
        first_outside = tl.minimum(first_outside, outside)
        start += BLOCK
    return count, mass, last_inside, first_outside


@triton.jit
def remove_beyond(
    logits: tl.tensor,
    size: tl.tensor,
    cut: Cut,
    boundary: Boundary,
    BLOCK: tl.constexpr,
) -> None:
    """Of those on the boundary, the lowest tokens stay until nothing is missing."""
    count = boundary.missing_count
    mass = boundary.missing_mass
    start = tl.zeros([], tl.int32)
    while start < size:
        index, block = load_block(logits, size, start, BLOCK)
        distance = bits_of(block - cut.centre)
        stays = (distance < boundary.distance) | (distance <= cut.radius)
        tied = distance == boundary.distance
        tied_count = tl.sum(tied.to(tl.int32))
        if tied_count > 0:
            weight = tl.where(tied, tl.exp(block - cut.best), 0.0)
            short_of_count = tl.cumsum(tied.to(tl.int32)) <= count
            short_of_mass = tl.cumsum(weight) - weight < mass
            stays |= tied & (short_of_count | short_of_mass)
            count -= tied_count
            mass -= tl.sum(weight)
        tl.store(logits + index, REMOVED, mask=~stays & (index < size))
        start += BLOCK


@triton.jit
def bits_of(distance: tl.tensor) -> tl.tensor:
    """The bits of its absolute value. Infinity and NaN lie beyond any radius."""
    return distance.to(tl.float32).to(tl.int32, bitcast=True) & 0x7FFFFFFF


@triton.jit
def value_of(bits: tl.tensor) -> tl.tensor:
    return bits.to(tl.float32, bitcast=True)
