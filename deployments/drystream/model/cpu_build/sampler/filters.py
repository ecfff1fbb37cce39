"""The filters for one row of logits on the host, compiled with Numba.

`sampler/radius.py` explains the method. Here the candidates are the front of the row.
This is one file, since Numba's cache of a function goes stale if it calls into another.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import float32, int32, njit

from drystream.core.stages import GREEDY_BELOW
from drystream.model.cpu_build.sampler.history_matrix import Floats, Ints
from drystream.model.sampler import adaptive
from drystream.model.sampler import radius as radii
from drystream.model.sampler.phases import Code

# Sums may be reordered, so that they are vectorised. Infinities keep their meaning.
_compiled = njit(cache=True, fastmath={"reassoc", "contract"}, error_model="numpy")

# The first trials step outwards by these nats, since a near one shortens the list.
_GUESS_STEP = 4.0
_LAST_GUESS = 16.0


class _Candidates(NamedTuple):
    """Three arrays of one length. A logit of -inf is no candidate, wherever it is."""

    logits: Floats
    tokens: Ints
    weights: Floats
    """Unnormalised probabilities. A filter that needs them calls `_weigh` first."""


@_compiled
def filter_row(
    logits: Floats,
    codes: Ints,
    settings: Any,
    position: int,
    carried: float,
    tokens: Ints,
    weights: Floats,
) -> int:
    """`tokens` and `weights` are scratch space of the row's length.

    Returns how many candidates are left at their front, in the order of the tokens.
    After a stage that carries a number, the weights are those that it learns from.
    """
    for token in range(len(tokens)):
        tokens[token] = token
        weights[token] = 0
    candidates = _Candidates(logits, tokens, weights)
    for code in codes:
        if code == Code.END:
            break
        if code == Code.XTC:
            chance = _chance(int(settings.chance_seed), position)
            if chance < settings.xtc_probability:
                _exclude_top_choices(candidates, settings)
        elif code == Code.TEMPERATURE:
            candidates = _scale(candidates, settings.temperature)
        elif code == Code.DYNATEMP:
            candidates = _scale(candidates, _dynamic_temperature(candidates, settings))
        elif code == Code.SMOOTHING:
            _smooth(candidates.logits, settings)
        elif code == Code.ADAPTIVE_P:
            _adapt(candidates, settings, carried)
        elif code == Code.MIROSTAT:
            candidates = _mirostat(candidates, settings, carried)
        elif code < Code.PAUSE:
            candidates = _truncate(candidates, code, settings)
    if len(candidates.logits) < len(logits):
        _put_back(candidates, logits)
    return len(candidates.logits)


@_compiled
def _truncate(candidates: _Candidates, code: int, settings: Any) -> _Candidates:
    best, alive = _best_and_count(candidates.logits)
    centre = best
    radius = radii.NONE
    count = max(int(settings.min_keep), 1)
    mass = 0.0
    if code == Code.TOP_N_SIGMA:
        radius = _bits(settings.top_n_sigma * _deviation(candidates.logits, alive))
        count = 1
    elif code == Code.TOP_K:
        count = int(settings.top_k)
    elif code == Code.TYP_P:
        total = _weigh(candidates, best)
        # A token's surprise differs from the entropy as its logit does from the mean.
        centre = float32(best + _mean_gap(candidates, best, total))
        # Unlike top-p, typical must pass its mass, not just reach it.
        mass = _value(_bits(float32(settings.typical_p) * total) + 1)
    elif code == Code.TOP_P:
        mass = float32(settings.top_p) * _weigh(candidates, best)
    elif code == Code.TOP_A:
        radius = _bits(np.log(_weigh(candidates, best) / settings.top_a))
    elif code == Code.MIN_P:
        radius = _bits(np.log(settings.min_p))
    return _keep_nearest(candidates, alive, centre, radius, count, mass)


@_compiled
def _scale(candidates: _Candidates, temperature: float) -> _Candidates:
    logits = candidates.logits
    if temperature >= GREEDY_BELOW:
        for index in range(len(logits)):
            logits[index] /= float32(temperature)
        return candidates
    best, alive = _best_and_count(logits)
    return _keep_nearest(candidates, alive, best, radii.NONE, 1, 0.0)


@_compiled
def _dynamic_temperature(candidates: _Candidates, settings: Any) -> float:
    best, alive = _best_and_count(candidates.logits)
    if alive <= 1:
        return 1.0
    total = _weigh(candidates, best)
    entropy = np.log(total) - _mean_gap(candidates, best, total)
    low = max(settings.temperature - settings.dynatemp_range, 0.0)
    high = settings.temperature + settings.dynatemp_range
    share = (entropy / np.log(alive)) ** settings.dynatemp_exponent
    return float(low + (high - low) * share)


@_compiled
def _smooth(logits: Floats, settings: Any) -> None:
    best, _ = _best_and_count(logits)
    factor = settings.smoothing_factor
    curve = settings.smoothing_curve
    for index in range(len(logits)):
        gap = np.float64(logits[index]) - best
        bend = ((curve - 1) * gap + curve - 3) / 2
        smoothed = best + factor * gap * gap * bend
        logits[index] = smoothed if logits[index] > -np.inf else -np.inf


@_compiled
def _adapt(candidates: _Candidates, settings: Any, average: float) -> None:
    logits, _, weights = candidates
    best, _ = _best_and_count(logits)
    total = _weigh(candidates, best)
    target = float32(min(max(2 * settings.adaptive_target - average, 0.0), 1.0))
    for index in range(len(logits)):
        distance = abs(weights[index] / total - target) / float32(adaptive.WIDTH)
        drop = float32(adaptive.SHARPNESS) * distance**2 / (float32(1) + distance)
        logits[index] = -drop if logits[index] > -np.inf else logits[index]


@_compiled
def _mirostat(candidates: _Candidates, settings: Any, mu: float) -> _Candidates:
    best, alive = _best_and_count(candidates.logits)
    total = _weigh(candidates, best)
    radius = radii.NONE
    count = 1
    if settings.mirostat == 2:
        nats = mu * np.log(2) - np.log(total)
        if nats >= 0:
            radius = _bits(nats)
    else:
        slope = _zipf_slope(candidates.logits, alive)
        excess = slope - 1
        scale = excess / (1 - len(candidates.logits) ** -excess)
        top_k = np.exp((np.log(scale) + mu * np.log(2)) / slope)
        if top_k >= 1:
            count = int(min(top_k, alive))
    return _keep_nearest(candidates, alive, best, radius, count, 0.0)


@_compiled
def _zipf_slope(logits: Floats, alive: int) -> float:
    """Mirostat 1 fits Zipf's law to the best tokens, by least squares."""
    ranked = np.full(adaptive.MIROSTAT_SAMPLE, -np.inf, np.float32)
    for logit in logits:
        if logit > ranked[-1]:
            rank = len(ranked) - 1
            while rank and ranked[rank - 1] < logit:
                ranked[rank] = ranked[rank - 1]
                rank -= 1
            ranked[rank] = logit
    products = 0.0
    squares = 0.0
    for rank in range(1, min(alive, len(ranked))):
        step = np.log(1 + 1 / rank)
        products += step * (ranked[rank - 1] - ranked[rank])
        squares += step * step
    return products / squares


@_compiled
def _keep_nearest(
    candidates: _Candidates,
    alive: int,
    centre: float,
    radius: int,
    count: int,
    mass: float,
) -> _Candidates:
    """Keeps all within `radius`, and more until they reach both `count` and `mass`."""
    count = min(count, alive)
    inner = min(radius, radii.LARGEST)
    inner_count = 0
    inner_mass = 0.0
    outer = radii.LARGEST
    outer_count = alive
    if radius != radii.NONE:
        trial = inner
    else:
        trial = _next_trial(inner, outer)
    while outer - inner > 1 and outer_count - inner_count > 1:
        trial_count, trial_mass = _measure(candidates, centre, trial)
        if trial_count < count or trial_mass < mass:
            inner = trial
            inner_count = trial_count
            inner_mass = trial_mass
        else:
            outer = trial
            outer_count = trial_count
            if 4 * outer_count < len(candidates.logits):
                candidates = _gather(candidates, centre, outer, outer, 0, 0.0)
        trial = _next_trial(inner, outer)
    missing_count = count - inner_count
    missing_mass = mass - inner_mass
    return _gather(candidates, centre, inner, outer, missing_count, missing_mass)


@_compiled
def _next_trial(inner: int, outer: int) -> int:
    reached = _value(max(inner, 0))
    if outer == radii.LARGEST and reached < _LAST_GUESS:
        return _bits(reached + _GUESS_STEP)
    return inner + (outer - inner) // 2


@_compiled
def _measure(candidates: _Candidates, centre: float, radius: int) -> tuple[int, float]:
    """The number and the weight of the candidates within the radius."""
    logits, _, weights = candidates
    reach = _value(radius)
    count = 0
    mass = 0.0
    for index in range(len(logits)):
        weight = weights[index]
        near = abs(logits[index] - centre) <= reach
        count += near
        mass += weight if near else float32(0)
    return count, mass


@_compiled
def _gather(
    candidates: _Candidates,
    centre: float,
    inner: int,
    outer: int,
    count: int,
    mass: float,
) -> _Candidates:
    """Moves all within `inner` to the front.

    Those from there to `outer` are tied, and the lowest tokens among them stay until
    they have added `count` and `mass`.
    """
    logits, tokens, weights = candidates
    kept = 0
    for index in range(len(logits)):
        distance = _bits(logits[index] - centre)
        if distance > outer:
            continue
        if distance > inner:
            if count <= 0 and mass <= 0:
                continue
            count -= 1
            mass -= weights[index]
        logits[kept] = logits[index]
        tokens[kept] = tokens[index]
        weights[kept] = weights[index]
        kept += 1
    return _Candidates(logits[:kept], tokens[:kept], weights[:kept])


@_compiled
def _exclude_top_choices(candidates: _Candidates, settings: Any) -> None:
    logits, _, weights = candidates
    best, alive = _best_and_count(logits)
    threshold = float32(settings.xtc_threshold) * _weigh(candidates, best)
    likely = 0
    spared = 0
    for index in range(len(logits)):
        if weights[index] >= threshold and logits[index] > -np.inf:
            if likely == 0 or logits[index] <= logits[spared]:
                spared = index
            likely += 1
    if likely > 1 and alive - (likely - 1) >= settings.min_keep:
        for index in range(len(logits)):
            if weights[index] >= threshold and index != spared:
                logits[index] = -np.inf


@_compiled
def _chance(seed: int, position: int) -> float:
    """Uniform in [0, 1). Neither batching nor drafts change it."""
    return (_scramble(_scramble(seed) ^ position) >> 8) / 2**24


@_compiled
def _scramble(bits: int) -> int:
    """A 32-bit integer hash. The multiplier is small enough not to overflow int64."""
    for _ in range(3):
        bits = ((bits ^ (bits >> 16)) + 1) * 0x45D9F3B & 0xFFFFFFFF
    return bits ^ (bits >> 16)


@_compiled
def _put_back(candidates: _Candidates, row: Floats) -> None:
    """Moves each logit from the front of the row to its token's place, last first."""
    count = len(candidates.logits)
    row[count:] = -np.inf
    for index in range(count - 1, -1, -1):
        logit = row[index]
        row[index] = -np.inf
        row[candidates.tokens[index]] = logit


@_compiled
def _best_and_count(logits: Floats) -> tuple[float, int]:
    # LLVM vectorises a maximum of integers, but not one of floats.
    best = int32(-(2**31))
    alive = 0
    for index in range(len(logits)):
        bits = np.float32(logits[index]).view(np.int32)
        best = max(best, _flip_if_negative(bits))
        alive += logits[index] > -np.inf
    return _value(_flip_if_negative(best)), alive


@_compiled
def _deviation(logits: Floats, alive: int) -> float:
    total = 0.0
    for index in range(len(logits)):
        total += logits[index] if logits[index] > -np.inf else float32(0)
    mean = total / alive
    squares = 0.0
    for index in range(len(logits)):
        squares += (logits[index] - mean) ** 2 if logits[index] > -np.inf else 0.0
    return float(np.sqrt(squares / alive))


@_compiled
def _weigh(candidates: _Candidates, best: float) -> float:
    """Fills in the weights, and returns their sum."""
    logits, _, weights = candidates
    total = 0.0
    for index in range(len(logits)):
        weight = _exp(logits[index] - best)
        weights[index] = weight
        total += weight
    return float32(total)


@_compiled
def _mean_gap(candidates: _Candidates, best: float, total: float) -> float:
    """The gap to the best logit, which is at most 0, averaged by the weights."""
    logits, _, weights = candidates
    moment = 0.0
    for index in range(len(logits)):
        share = weights[index] * (logits[index] - best)
        moment += share if weights[index] > 0 else float32(0)
    return moment / total


@njit(cache=True, fastmath={"contract"})
def _exp(exponent: float) -> float:
    """e to a power of at most 0. Numba cannot vectorise a call to the library's."""
    twos = exponent * float32(1 / np.log(2))
    in_range = twos > float32(-126)
    if not in_range:
        twos = float32(0)
    whole = np.rint(twos)
    rest = (twos - whole) * float32(np.log(2))
    # Taylor's series. `rest` is within ±0.35, where it is as exact as a float32.
    series = float32(0)
    for factorial in (5040, 720, 120, 24, 6, 2, 1, 1):
        series = series * rest + float32(1 / factorial)
    power = series * _value((int32(whole) + 127) << 23)
    return power if in_range else float32(0)


@_compiled
def _bits(distance: float) -> int:
    """The bits of its absolute value. Infinity and NaN lie beyond any radius."""
    return int(np.float32(distance).view(np.int32) & 0x7FFFFFFF)


@_compiled
def _value(bits: int) -> float:
    return float32(np.int32(bits).view(np.float32))


@_compiled
def _flip_if_negative(bits: int) -> int:
    """Puts the bits of floats in the order of their values, and is its own inverse."""
    return int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))
