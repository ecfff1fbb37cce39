"""llama.cpp's filters on a device: one Triton kernel for a whole run of them.

`radius.py` explains the method. Here a program's list holds one block. The candidates
stay in the row, with -inf for those removed, until they fit the list. They then move
there once, and come back after the last filter. So their `size` tells where they are:
it is that of the vocabulary for as long as they are in the row.

`buffers` is the row, the vocabulary's size, and the list's logits and tokens.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from drystream.model.sampler import radius as radii
from drystream.model.sampler.gpu.history_mirror import RowHistories
from drystream.model.sampler.gpu.phase_columns import (
    CODES_PER_SLOT,
    SETTINGS_PER_SLOT,
    column,
)
from drystream.model.sampler.phases import Code
from drystream.model.sampler.plan import GREEDY_BELOW

_BLOCK = 4096
_PROGRAMS = 256  # more than a GPU has multiprocessors

_REMOVED = tl.constexpr(float("-inf"))
_GREEDY_BELOW = tl.constexpr(GREEDY_BELOW)
_NO_RADIUS = tl.constexpr(radii.NONE)
_LARGEST_RADIUS = tl.constexpr(radii.LARGEST)
_GUESS_STEP = tl.constexpr(radii.GUESS_STEP)
_LAST_GUESS = tl.constexpr(radii.LAST_GUESS)

_END = tl.constexpr(Code.END.value)
_TOP_N_SIGMA = tl.constexpr(Code.TOP_N_SIGMA.value)
_TOP_K = tl.constexpr(Code.TOP_K.value)
_TYP_P = tl.constexpr(Code.TYP_P.value)
_TOP_P = tl.constexpr(Code.TOP_P.value)
_MIN_P = tl.constexpr(Code.MIN_P.value)
_XTC = tl.constexpr(Code.XTC.value)
_TEMPERATURE = tl.constexpr(Code.TEMPERATURE.value)

_TOP_N_SIGMA_COLUMN = column("top_n_sigma")
_TOP_K_COLUMN = column("top_k")
_TYPICAL_P_COLUMN = column("typical_p")
_TOP_P_COLUMN = column("top_p")
_MIN_P_COLUMN = column("min_p")
_MIN_KEEP_COLUMN = column("min_keep")
_XTC_PROBABILITY_COLUMN = column("xtc_probability")
_XTC_THRESHOLD_COLUMN = column("xtc_threshold")
_CHANCE_SEED_COLUMN = column("chance_seed")
_TEMPERATURE_COLUMN = column("temperature")


class GpuFilters:
    def __init__(self, slots: int, device: torch.device) -> None:
        shape = (min(8 * slots, _PROGRAMS), _BLOCK)
        self._listed_logits = torch.empty(shape, dtype=torch.float32, device=device)
        self._listed_tokens = torch.empty(shape, dtype=torch.int32, device=device)

    def apply(
        self, logits: Tensor, rows: RowHistories, codes: Tensor, settings: Tensor
    ) -> None:
        programs, block = self._listed_logits.shape
        _filter_rows[(min(len(logits), programs),)](
            logits,
            logits.stride(0),
            logits.shape[1],
            len(logits),
            rows.slots,
            rows.lengths,
            codes,
            settings,
            self._listed_logits,
            self._listed_tokens,
            BLOCK=block,
            num_warps=16,
        )


@triton.jit(do_not_specialize=["logits_stride", "vocabulary", "row_count"])
def _filter_rows(
    logits: tl.tensor,
    logits_stride: tl.tensor,
    vocabulary: tl.tensor,
    row_count: tl.tensor,
    slots: tl.tensor,
    lengths: tl.tensor,
    codes: tl.tensor,
    settings: tl.tensor,
    listed_logits: tl.tensor,
    listed_tokens: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    own_logits = listed_logits + row * BLOCK
    own_tokens = listed_tokens + row * BLOCK
    while row < row_count:
        slot = tl.load(slots + row).to(tl.int64)
        buffers = (logits + row * logits_stride, vocabulary, own_logits, own_tokens)
        row_codes = codes + slot * CODES_PER_SLOT
        row_settings = settings + slot * SETTINGS_PER_SLOT
        position = tl.load(lengths + row)
        _filter_row(buffers, row_codes, row_settings, position, BLOCK)
        row += tl.num_programs(0)


@triton.jit
def _filter_row(
    buffers: tl.tuple,
    codes: tl.tensor,
    settings: tl.tensor,
    position: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    vocabulary = buffers[1]
    size = vocabulary
    temperature = tl.load(settings + _TEMPERATURE_COLUMN)
    code = tl.load(codes)
    while code != _END:
        if code == _XTC:
            chance = _chance(tl.load(settings + _CHANCE_SEED_COLUMN), position)
            if chance < tl.load(settings + _XTC_PROBABILITY_COLUMN):
                _exclude_top_choices(_logits_of(buffers, size), size, settings, BLOCK)
        elif (code == _TEMPERATURE) & (temperature >= _GREEDY_BELOW):
            _divide(_logits_of(buffers, size), size, temperature.to(tl.float32), BLOCK)
        else:
            size = _truncate(buffers, size, code, settings, BLOCK)
        tl.debug_barrier()
        codes += 1
        code = tl.load(codes)
    if size < vocabulary:
        _put_back(buffers, size, BLOCK)


@triton.jit
def _truncate(
    buffers: tl.tuple,
    size: tl.tensor,
    code: tl.tensor,
    settings: tl.tensor,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    logits = _logits_of(buffers, size)
    best, alive = _best_and_count(logits, size, BLOCK)
    centre = best
    radius = tl.full([], _NO_RADIUS, tl.int32)
    count = tl.maximum(tl.load(settings + _MIN_KEEP_COLUMN).to(tl.int32), 1)
    mass = tl.zeros([], tl.float32)
    if code == _TOP_N_SIGMA:
        sigmas = tl.load(settings + _TOP_N_SIGMA_COLUMN)
        radius = _bits(sigmas * _deviation(logits, size, alive, BLOCK))
        count = tl.full([], 1, tl.int32)
    elif code == _TOP_K:
        count = tl.load(settings + _TOP_K_COLUMN).to(tl.int32)
    elif code == _TYP_P:
        # A token's surprise differs from the entropy as its logit does from the mean.
        total, centre = _total_and_mean(logits, size, best, BLOCK)
        # Unlike top-p, typical must pass its mass, not just reach it.
        typical_p = tl.load(settings + _TYPICAL_P_COLUMN).to(tl.float32)
        mass = _value(_bits(typical_p * total) + 1)
    elif code == _TOP_P:
        total, _ = _total_and_mean(logits, size, best, BLOCK)
        mass = tl.load(settings + _TOP_P_COLUMN).to(tl.float32) * total
    elif code == _MIN_P:
        radius = _bits(tl.log(tl.load(settings + _MIN_P_COLUMN)))
    else:  # a temperature of 0
        count = tl.full([], 1, tl.int32)
    origin = (centre, best)
    count = tl.minimum(count, alive)
    return _keep_nearest(buffers, size, alive, origin, radius, count, mass, BLOCK)


@triton.jit
def _keep_nearest(
    buffers: tl.tuple,
    size: tl.tensor,
    alive: tl.tensor,
    origin: tl.tuple,
    radius: tl.tensor,
    count: tl.tensor,
    mass: tl.tensor,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    """Keeps all within `radius`, and more until they reach both `count` and `mass`.

    Returns the new size. `origin` is the centre and the best logit, whose weight is 1.
    """
    inner = tl.minimum(radius, _LARGEST_RADIUS)
    inner_count = tl.zeros([], tl.int32)
    inner_mass = tl.zeros([], tl.float32)
    outer = tl.full([], _LARGEST_RADIUS, tl.int32)
    outer_count = alive
    trial = tl.where(radius != _NO_RADIUS, inner, _next_trial(inner, outer))
    while (outer - inner > 1) & (outer_count - inner_count > 1):
        trial_count, trial_mass = _measure(
            _logits_of(buffers, size), size, origin, trial, BLOCK
        )
        if (trial_count < count) | (trial_mass < mass):
            inner = trial
            inner_count = trial_count
            inner_mass = trial_mass
        else:
            outer = trial
            outer_count = trial_count
            if (outer_count <= BLOCK) & (size > BLOCK):
                size = _gather(buffers, origin[0], outer, BLOCK)
        trial = _next_trial(inner, outer)
    logits = _logits_of(buffers, size)
    missing_count = count - inner_count
    missing_mass = mass - inner_mass
    _remove(logits, size, origin, inner, outer, missing_count, missing_mass, BLOCK)
    return size


@triton.jit
def _next_trial(inner: tl.tensor, outer: tl.tensor) -> tl.tensor:
    reached = _value(tl.maximum(inner, 0))
    guessing = (outer == _LARGEST_RADIUS) & (reached < _LAST_GUESS)
    guess = _bits(reached + _GUESS_STEP)
    middle = inner + (outer - inner) // 2
    return tl.where(guessing, guess, middle)


@triton.jit
def _measure(
    logits: tl.tensor,
    size: tl.tensor,
    origin: tl.tuple,
    radius: tl.tensor,
    BLOCK: tl.constexpr,
) -> tl.tuple:
    """The number and the weight of the candidates within the radius."""
    centre, best = origin
    counts = tl.zeros([BLOCK], tl.int32)
    masses = tl.zeros([BLOCK], tl.float32)
    start = tl.zeros([], tl.int32)
    while start < size:
        _, block = _load(logits, size, start, BLOCK)
        near = _bits(block - centre) <= radius
        counts += near.to(tl.int32)
        masses += tl.where(near, tl.exp(block - best), 0.0)
        start += BLOCK
    return tl.sum(counts), tl.sum(masses)


@triton.jit
def _gather(
    buffers: tl.tuple, centre: tl.tensor, radius: tl.tensor, BLOCK: tl.constexpr
) -> tl.tensor:
    """Copies all within the radius from the row to the list. Returns how many."""
    row, vocabulary, listed_logits, listed_tokens = buffers
    listed = tl.zeros([], tl.int32)
    start = tl.zeros([], tl.int32)
    while start < vocabulary:
        token, block = _load(row, vocabulary, start, BLOCK)
        near = _bits(block - centre) <= radius
        entry = listed + tl.cumsum(near.to(tl.int32)) - 1
        tl.store(listed_logits + entry, block, mask=near)
        tl.store(listed_tokens + entry, token, mask=near)
        listed += tl.sum(near.to(tl.int32))
        start += BLOCK
    tl.debug_barrier()
    return listed


@triton.jit
def _remove(
    logits: tl.tensor,
    size: tl.tensor,
    origin: tl.tuple,
    inner: tl.tensor,
    outer: tl.tensor,
    count: tl.tensor,
    mass: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """Removes all beyond `inner`, except for some of those up to `outer`.

    These are tied, and the lowest tokens among them stay until they have added `count`
    and `mass`.
    """
    centre, best = origin
    start = tl.zeros([], tl.int32)
    while start < size:
        index, block = _load(logits, size, start, BLOCK)
        distance = _bits(block - centre)
        stays = distance <= inner
        tied = (~stays & (distance <= outer)).to(tl.int32)
        tied_count = tl.sum(tied)
        if tied_count > 0:
            weight = tl.where(tied != 0, tl.exp(block - best), 0.0)
            short_of_count = tl.cumsum(tied) - tied < count
            short_of_mass = tl.cumsum(weight) - weight < mass
            stays |= (tied != 0) & (short_of_count | short_of_mass)
            count -= tied_count
            mass -= tl.sum(weight)
        tl.store(logits + index, _REMOVED, mask=~stays & (index < size))
        start += BLOCK


@triton.jit
def _exclude_top_choices(
    logits: tl.tensor, size: tl.tensor, settings: tl.tensor, BLOCK: tl.constexpr
) -> None:
    best, alive = _best_and_count(logits, size, BLOCK)
    total, _ = _total_and_mean(logits, size, best, BLOCK)
    threshold = tl.load(settings + _XTC_THRESHOLD_COLUMN).to(tl.float32) * total
    likely_count = tl.zeros([], tl.int32)
    least = best
    spared = tl.zeros([], tl.int32)
    start = tl.zeros([], tl.int32)
    while start < size:
        index, block = _load(logits, size, start, BLOCK)
        likely = (tl.exp(block - best) >= threshold) & (block > _REMOVED)
        likely_count += tl.sum(likely.to(tl.int32))
        least = tl.min(tl.where(likely, tl.minimum(block, least), least))
        spared = tl.max(tl.where(likely & (block == least), index, spared))
        start += BLOCK

    has_choice = likely_count > 1
    left = alive - (likely_count - 1)
    if has_choice & (left >= tl.load(settings + _MIN_KEEP_COLUMN)):
        start = tl.zeros([], tl.int32)
        while start < size:
            index, block = _load(logits, size, start, BLOCK)
            excluded = (block >= least) & (index != spared)
            tl.store(logits + index, _REMOVED, mask=excluded)
            start += BLOCK


@triton.jit
def _chance(seed: tl.tensor, position: tl.tensor) -> tl.tensor:
    """Uniform in [0, 1). Neither batching nor drafts change it."""
    bits = _scramble(_scramble(seed.to(tl.int64)) ^ position.to(tl.int64))
    return (bits >> 8).to(tl.float64) / 2**24


@triton.jit
def _scramble(bits: tl.tensor) -> tl.tensor:
    """A 32-bit integer hash. The multiplier is small enough not to overflow int64."""
    for _ in tl.static_range(3):
        bits = (((bits ^ (bits >> 16)) + 1) * 0x45D9F3B).to(tl.uint32).to(tl.int64)
    return bits ^ (bits >> 16)


@triton.jit
def _divide(
    logits: tl.tensor, size: tl.tensor, temperature: tl.tensor, BLOCK: tl.constexpr
) -> None:
    start = tl.zeros([], tl.int32)
    while start < size:
        index, block = _load(logits, size, start, BLOCK)
        tl.store(logits + index, tl.div_rn(block, temperature), mask=index < size)
        start += BLOCK


@triton.jit
def _put_back(buffers: tl.tuple, size: tl.tensor, BLOCK: tl.constexpr) -> None:
    row, vocabulary, listed_logits, listed_tokens = buffers
    start = tl.zeros([], tl.int32)
    while start < vocabulary:
        token = start + tl.arange(0, BLOCK)
        tl.store(row + token, _REMOVED, mask=token < vocabulary)
        start += BLOCK
    tl.debug_barrier()
    entry, block = _load(listed_logits, size, 0, BLOCK)
    listed_token = tl.load(listed_tokens + entry, mask=entry < size, other=0)
    tl.store(row + listed_token, block, mask=entry < size)
    tl.debug_barrier()  # the next row reuses the list


@triton.jit
def _best_and_count(
    logits: tl.tensor, size: tl.tensor, BLOCK: tl.constexpr
) -> tl.tuple:
    best = tl.full([BLOCK], _REMOVED, tl.float32)
    alive = tl.zeros([BLOCK], tl.int32)
    start = tl.zeros([], tl.int32)
    while start < size:
        _, block = _load(logits, size, start, BLOCK)
        best = tl.maximum(best, block)
        alive += (block > _REMOVED).to(tl.int32)
        start += BLOCK
    return tl.max(best), tl.sum(alive)


@triton.jit
def _total_and_mean(
    logits: tl.tensor, size: tl.tensor, best: tl.tensor, BLOCK: tl.constexpr
) -> tl.tuple:
    """The sum of the weights, and the mean of the logits by those weights."""
    weights = tl.zeros([BLOCK], tl.float32)
    moments = tl.zeros([BLOCK], tl.float32)
    start = tl.zeros([], tl.int32)
    while start < size:
        _, block = _load(logits, size, start, BLOCK)
        weight = tl.exp(block - best)
        weights += weight
        moments += tl.where(weight > 0, weight * (block - best), 0.0)
        start += BLOCK
    total = tl.sum(weights)
    return total, best + tl.sum(moments) / total


@triton.jit
def _deviation(
    logits: tl.tensor, size: tl.tensor, alive: tl.tensor, BLOCK: tl.constexpr
) -> tl.tensor:
    """In float64, where the squares neither overflow nor cancel."""
    sums = tl.zeros([BLOCK], tl.float64)
    squares = tl.zeros([BLOCK], tl.float64)
    start = tl.zeros([], tl.int32)
    while start < size:
        _, block = _load(logits, size, start, BLOCK)
        wide = tl.where(block > _REMOVED, block, 0.0).to(tl.float64)
        sums += wide
        squares += wide * wide
        start += BLOCK
    mean = tl.sum(sums) / alive
    return tl.sqrt(tl.maximum(tl.sum(squares) / alive - mean * mean, 0.0))


@triton.jit
def _logits_of(buffers: tl.tuple, size: tl.tensor) -> tl.tensor:
    row, vocabulary, listed_logits, _ = buffers
    return tl.where(size < vocabulary, listed_logits, row)


@triton.jit
def _load(
    logits: tl.tensor, size: tl.tensor, start: tl.tensor, BLOCK: tl.constexpr
) -> tl.tuple:
    index = start + tl.arange(0, BLOCK)
    return index, tl.load(logits + index, mask=index < size, other=_REMOVED)


@triton.jit
def _bits(distance: tl.tensor) -> tl.tensor:
    """The bits of its absolute value. Infinity and NaN lie beyond any radius."""
    return distance.to(tl.float32).to(tl.int32, bitcast=True) & 0x7FFFFFFF


@triton.jit
def _value(bits: tl.tensor) -> tl.tensor:
    return bits.to(tl.float32, bitcast=True)
