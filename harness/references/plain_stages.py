"""Each sampler stage, stated as plainly as possible.

Where llama.cpp leaves the order of equal logits to its sort, the lowest token comes
first.
"""

from dataclasses import dataclass, field

import numpy as np

from drystream.model.sampler.dry.settings import DrySettings
from drystream.model.sampler.plan import SamplingPlan, StageSettings
from harness.references import plain_dry


@dataclass
class Preset:
    stages: list
    settings: StageSettings = field(default_factory=StageSettings)
    dry: dict | None = None
    bias: dict = field(default_factory=dict)
    bans: tuple = ()
    identity: int = 0

    @property
    def plan(self):
        return SamplingPlan(
            tuple(self.stages),
            self.settings,
            DrySettings.parse(self.dry),
            self.bias,
            self.bans,
            self.identity,
        )


class Memory:
    """What mirostat and adaptive-p carry from token to token, in llama.cpp's terms."""

    def __init__(self, settings):
        self.settings = settings
        self.mu = 2 * settings.mirostat_tau
        self.weighted_sum = settings.adaptive_target / (1 - settings.adaptive_decay)
        self.total_weight = 1 / (1 - settings.adaptive_decay)
        self.probabilities = None
        """Those that the step's token is judged by."""

    def accept(self, token):
        settings, probability = self.settings, self.probabilities[token]
        surprise = -np.log2(probability)
        self.mu -= settings.mirostat_eta * (surprise - settings.mirostat_tau)
        self.weighted_sum = probability + settings.adaptive_decay * self.weighted_sum
        self.total_weight = 1 + settings.adaptive_decay * self.total_weight


def softmax(logits):
    weights = np.exp(logits - logits.max())
    return weights / weights.sum()


def chance(seed, position):
    def scramble(bits):
        for _ in range(3):
            bits = ((bits ^ (bits >> 16)) + 1) * 0x45D9F3B % 2**32
        return bits ^ (bits >> 16)

    return (scramble(scramble(int(seed)) ^ position) >> 8) / 2**24


def _penalties(logits, history, settings):
    last_n = int(settings.repeat_last_n)
    start = 0 if last_n < 0 else max(len(history) - last_n, 0)
    counted = history[max(start, int(settings.first_counted)) :]
    for token in set(history[start:]):
        logits[token] *= (
            1 / settings.repeat_penalty
            if logits[token] > 0
            else settings.repeat_penalty
        )
        if token in counted:
            logits[token] -= (
                counted.count(token) * settings.frequency_penalty
                + settings.presence_penalty
            )


def _survivors(stage, logits, settings, position, mu, vocabulary):
    """`logits` are the candidates', best first.

    Returns the ranks of those that stay.
    """
    ranks = np.arange(len(logits))
    weights = np.exp(logits - logits[0])
    total = weights.sum()
    min_keep = max(int(settings.min_keep), 1)
    match stage:
        case "top_n_sigma":
            return ranks[logits >= logits[0] - settings.top_n_sigma * logits.std()]
        case "top_k":
            return ranks[: int(settings.top_k)]
        case "typ_p":
            surprise = np.log(total) - (logits - logits[0])
            entropy = (weights * surprise).sum() / total
            order = np.argsort(abs(surprise - entropy), kind="stable")
            return order[
                : max(
                    (weights[order].cumsum() <= settings.typical_p * total).sum() + 1,
                    min_keep,
                )
            ]
        case "top_p":
            return ranks[
                : max((weights.cumsum() < settings.top_p * total).sum() + 1, min_keep)
            ]
        case "top_a":
            likely = weights / total >= settings.top_a / total**2
            return ranks[: max(likely.sum(), min_keep)]
        case "min_p":
            return ranks[: max((weights >= settings.min_p).sum(), min_keep)]
        case "xtc":
            removed = max((weights >= settings.xtc_threshold * total).sum() - 1, 0)
            acts = chance(settings.chance_seed, position) < settings.xtc_probability
            return (
                ranks[removed:] if acts and len(logits) - removed >= min_keep else ranks
            )
        case "mirostat" if settings.mirostat == 2:
            return ranks[
                : max(
                    (np.log2(total) - (logits - logits[0]) / np.log(2) <= mu).sum(), 1
                )
            ]
        case "mirostat":
            return ranks[: _mirostat_top_k(logits, mu, vocabulary)]
        case "temperature" | "dynatemp":  # at 0
            return ranks[:1]


def _mirostat_top_k(logits, mu, vocabulary):
    drops = -np.diff(logits[:100])
    steps = np.log(1 + 1 / np.arange(1, len(drops) + 1))
    slope = (steps * drops).sum() / (steps * steps).sum()
    excess = slope - 1
    top_k = (excess * np.exp2(mu) / (1 - vocabulary**-excess)) ** (1 / slope)
    return int(min(top_k, len(logits))) if top_k >= 1 else 1


def _temperature(stage, logits, settings):
    candidates = logits[np.isfinite(logits)]
    if stage == "temperature":
        return settings.temperature
    if len(candidates) == 1:
        return 1
    gaps = candidates - candidates.max()
    total = np.float32(np.exp(gaps).sum())  # its rounding shows at a tiny entropy
    entropy = np.log(float(total)) - (softmax(candidates) * gaps).sum()
    low = max(settings.temperature - settings.dynatemp_range, 0)
    high = settings.temperature + settings.dynatemp_range
    share = entropy / np.log(len(candidates))
    return low + (high - low) * share**settings.dynatemp_exponent


def _smoothed(logits, settings):
    gap = logits - logits.max()
    square = (3 - settings.smoothing_curve) / 2 * gap**2
    cube = (settings.smoothing_curve - 1) / 2 * gap**3
    return logits.max() + settings.smoothing_factor * (cube - square)


def _adapted(logits, settings, memory):
    """llama.cpp adds 5 to every logit."""
    average = memory.weighted_sum / memory.total_weight
    target = np.clip(2 * settings.adaptive_target - average, 0, 1)
    distance = abs(softmax(logits) - target) / 0.3
    return -10 * distance**2 / (1 + distance)


def _filter(stage, logits, settings, position, memory):
    alive = np.isfinite(logits)
    is_temperature = stage in ("temperature", "dynatemp")
    if is_temperature and (divisor := _temperature(stage, logits, settings)) >= 1e-5:
        logits /= divisor
    elif stage == "smoothing":
        logits[alive] = _smoothed(logits[alive], settings)
    elif stage == "adaptive_p":
        memory.probabilities = softmax(logits)
        logits[alive] = _adapted(logits[alive], settings, memory)
    else:
        tokens = np.argsort(-logits, kind="stable")[: alive.sum()]
        ranks = _survivors(
            stage, logits[tokens], settings, position, memory.mu, len(logits)
        )
        logits[np.setdiff1d(tokens, tokens[ranks])] = -np.inf
        memory.probabilities = softmax(logits)


@np.errstate(all="ignore")
def sampled_logits(logits, history, preset, memory=None):
    """Without a `memory`, this is the first token of a reply."""
    logits = np.array(logits, np.float64)
    memory = memory or Memory(preset.settings)
    for stage in preset.stages:
        if stage == "bias":
            logits[list(preset.bias)] += list(preset.bias.values())
            for ban in preset.bans:
                if len(history) < ban.until:
                    logits[list(ban.tokens)] = -np.inf
        elif stage == "penalties":
            _penalties(logits, history, preset.settings)
        elif stage == "dry":
            logits = plain_dry.penalised(logits, history, preset.dry)
        elif np.isfinite(logits).any():
            _filter(stage, logits, preset.settings, len(history), memory)
        # Rounded, so that both see the same ties.
        logits = logits.astype(np.float32).astype(np.float64)
    return logits


def assert_sampled_alike(actual, logits, history, preset, borderline=0, memory=None):
    """Up to `borderline` tokens may fall on either side of a cut.

    They lie on it to within rounding.
    """
    expected = sampled_logits(logits, history, preset, memory)
    disputed = np.isfinite(actual) != np.isfinite(expected)
    assert disputed.sum() <= borderline, (
        f"tokens {np.flatnonzero(disputed)[:20]} under {preset} after {history[-200:]}"
    )
    magnifies_rounding = {"dynatemp", "smoothing"} & set(preset.stages)
    tolerance = 1e-3 if magnifies_rounding else 1e-5
    np.testing.assert_allclose(
        actual[~disputed],
        expected[~disputed],
        tolerance,
        tolerance,
        err_msg=f"{preset} {history[-200:]}",
    )
