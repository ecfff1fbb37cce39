"""Each filter's rule: the cut or the change that it asks for."""

import math

import triton
import triton.language as tl

from drystream.core import stages
from drystream.model.sampler import adaptive
from drystream.model.sampler.gpu.filters import changes
from drystream.model.sampler.gpu.filters.changes import change_of
from drystream.model.sampler.gpu.filters.cuts import Cut, bits_of, nearest, value_of
from drystream.model.sampler.gpu.filters.summary import REMOVED, Summary, load_block
from drystream.model.sampler.gpu.phase_columns import is_stage, setting

MIROSTAT_SAMPLE = tl.constexpr(adaptive.MIROSTAT_SAMPLE)
_GREEDY_BELOW = tl.constexpr(stages.GREEDY_BELOW)
LN_2 = tl.constexpr(math.log(2))


@triton.jit
def rule_of(
    code: tl.tensor,
    settings: tl.tensor,
    whole: Summary,
    carried: tl.tensor,
    zipf_fit: tl.tuple,
) -> tl.tuple:
    """A cut and a change. The cut counts only if there is no change."""
    best = whole.best
    min_keep = setting(settings, "min_keep")
    cut = nearest(best, best)
    change = change_of(changes.NO_CHANGE, best)
    if is_stage(code, "top_n_sigma"):
        nats = setting(settings, "top_n_sigma") * _deviation(whole)
        cut = nearest(best, best, nats)
    elif is_stage(code, "top_k"):
        cut = nearest(best, best, count=setting(settings, "top_k"))
    elif is_stage(code, "typ_p"):
        # A token's surprise differs from the entropy as its logit does from the mean.
        mean = best + whole.moment / whole.total
        # Unlike top-p, typical must pass its mass, not just reach it.
        mass = value_of(bits_of(setting(settings, "typical_p") * whole.total) + 1)
        cut = nearest(best, mean, count=min_keep, mass=mass)
    elif is_stage(code, "top_p"):
        mass = (setting(settings, "top_p") * whole.total).to(tl.float32)
        cut = nearest(best, best, count=min_keep, mass=mass)
    elif is_stage(code, "top_a"):
        nats = tl.log(whole.total / setting(settings, "top_a"))
        cut = nearest(best, best, nats, min_keep)
    elif is_stage(code, "min_p"):
        cut = nearest(best, best, -tl.log(setting(settings, "min_p")), min_keep)
    elif is_stage(code, "smoothing"):
        factor = setting(settings, "smoothing_factor")
        curve = setting(settings, "smoothing_curve")
        change = change_of(changes.SMOOTH, best, factor, curve)
    elif is_stage(code, "adaptive_p"):
        target = adapted_target(settings, carried)
        change = change_of(changes.ADAPT, best, whole.total, target)
    elif is_stage(code, "mirostat"):
        cut = _mirostat(settings, whole, carried, zipf_fit)
    else:
        temperature = setting(settings, "temperature")
        if is_stage(code, "dynatemp"):
            temperature = _dynamic_temperature(temperature, settings, whole)
        if temperature >= _GREEDY_BELOW:
            change = change_of(changes.DIVIDE, best, temperature)
    return cut, change


@triton.jit
def _deviation(whole: Summary) -> tl.tensor:
    mean = whole.logit_sum / whole.alive
    return tl.sqrt(tl.maximum(whole.square_sum / whole.alive - mean * mean, 0.0))


@triton.jit
def _dynamic_temperature(
    middle: tl.tensor, settings: tl.tensor, whole: Summary
) -> tl.tensor:
    low = tl.maximum(middle - setting(settings, "dynatemp_range"), 0.0)
    high = middle + setting(settings, "dynatemp_range")
    entropy = tl.log(whole.total) - whole.moment / whole.total
    exponent = setting(settings, "dynatemp_exponent")
    share = tl.exp(exponent * tl.log(entropy / tl.log(whole.alive)))
    temperature = tl.where(exponent == 0, high, low + (high - low) * share)
    return tl.where(whole.alive > 1, temperature, 1.0)


@triton.jit
def adapted_target(settings: tl.tensor, average: tl.tensor) -> tl.tensor:
    target = 2 * setting(settings, "adaptive_target") - average
    return tl.minimum(tl.maximum(target, 0.0), 1.0)


@triton.jit
def _mirostat(
    settings: tl.tensor, whole: Summary, mu: tl.tensor, zipf_fit: tl.tuple
) -> Cut:
    slope, vocabulary = zipf_fit
    best = whole.best
    if setting(settings, "mirostat") == 2:
        cut = nearest(best, best, mu * LN_2 - tl.log(whole.total))
    else:
        excess = slope - 1
        scale = excess / (1 - tl.exp(-excess * tl.log(vocabulary.to(tl.float64))))
        top_k = tl.exp((tl.log(scale) + mu * LN_2) / slope)
        count = tl.where(top_k >= 1, tl.minimum(top_k, whole.alive), 1.0)
        cut = nearest(best, best, count=count)
    return cut


@triton.jit
def zipf_slope(
    logits: tl.tensor, size: tl.tensor, whole: Summary, BLOCK: tl.constexpr
) -> tl.tensor:
    """Mirostat 1 fits Zipf's law to the best tokens, by least squares."""
    sample = tl.minimum(whole.alive.to(tl.int32), MIROSTAT_SAMPLE)
    products = tl.zeros([], tl.float64)
    level = whole.best.to(tl.float32)
    rank = tl.zeros([], tl.int32)
    while rank < sample:
        tied, below = _step_down(logits, size, level, BLOCK)
        rank += tl.maximum(tied, 1)
        step = tl.log(1 + 1 / rank.to(tl.float64))
        products += tl.where(rank < sample, step * (level - below), 0.0)
        level = below
    ranks = 1 + tl.arange(0, 128)
    steps = tl.where(ranks < sample, tl.log(1 + 1 / ranks.to(tl.float64)), 0.0)
    return products / tl.sum(steps * steps)


@triton.jit
def _step_down(
    logits: tl.tensor, size: tl.tensor, level: tl.tensor, BLOCK: tl.constexpr
) -> tl.tuple:
    """How many logits equal the level, and the highest one below it."""
    tied = tl.zeros([], tl.int32)
    below = tl.full([], REMOVED, tl.float32)
    start = tl.zeros([], tl.int32)
    while start < size:
        _, block = load_block(logits, size, start, BLOCK)
        tied += tl.sum((block == level).to(tl.int32))
        below = tl.maximum(below, tl.max(tl.where(block < level, block, REMOVED)))
        start += BLOCK
    return tied, below
