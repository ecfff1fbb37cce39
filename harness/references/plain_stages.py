"""llama.cpp's stages, stated as plainly as possible.

Also random inputs to hold the kernels against them.

Where llama.cpp leaves the order of equal logits to its sort, the lowest token comes
first.
"""

from dataclasses import dataclass, field

import numpy as np

from drystream.model.sampler.dry.settings import DrySettings
from drystream.model.sampler.plan import Ban, SamplingPlan, StageSettings
from harness.references import plain_dry

STAGES = [
    "penalties",
    "dry",
    "top_n_sigma",
    "top_k",
    "typ_p",
    "top_p",
    "min_p",
    "xtc",
    "temperature",
]


@dataclass
class Preset:
    stages: list
    settings: StageSettings = field(default_factory=StageSettings)
    dry: dict | None = None
    bias: dict = field(default_factory=dict)
    bans: tuple = ()

    @property
    def plan(self):
        return SamplingPlan(
            tuple(self.stages),
            self.settings,
            DrySettings.parse(self.dry),
            self.bias,
            self.bans,
        )


def only_dry(arguments):
    return Preset(["dry"], dry=arguments)


def whole_preset(top_k=0, **changes):
    """What a front end sends: every stage that people commonly turn on."""
    settings = StageSettings(
        repeat_penalty=1.1,
        repeat_last_n=64,
        top_k=top_k,
        typical_p=0.95,
        top_p=0.95,
        min_p=0.05,
        xtc_probability=0.5,
        xtc_threshold=0.1,
        temperature=0.8,
    )
    stages = [
        stage
        for stage in STAGES
        if stage != "top_n_sigma" and (stage != "top_k" or top_k)
    ]
    return Preset(stages, settings._replace(**changes), {"dry_multiplier": 0.8})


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


def _survivors(stage, logits, settings, position):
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
        case "min_p":
            return ranks[: max((weights >= settings.min_p).sum(), min_keep)]
        case "xtc":
            removed = max((weights >= settings.xtc_threshold * total).sum() - 1, 0)
            acts = chance(settings.chance_seed, position) < settings.xtc_probability
            return (
                ranks[removed:] if acts and len(logits) - removed >= min_keep else ranks
            )
        case "temperature":
            return ranks[:1]


def sampled_logits(logits, history, preset):
    logits = np.array(logits, np.float64)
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
        elif stage == "temperature" and preset.settings.temperature:
            logits /= preset.settings.temperature
        elif alive := np.isfinite(logits).sum():
            tokens = np.argsort(-logits, kind="stable")[:alive]
            staying = tokens[
                _survivors(stage, logits[tokens], preset.settings, len(history))
            ]
            logits[np.setdiff1d(tokens, staying)] = -np.inf
        # Rounded, so that both see the same ties.
        logits = logits.astype(np.float32).astype(np.float64)
    return logits


def assert_sampled_alike(actual, logits, history, preset, borderline=0):
    """Up to `borderline` tokens may fall on either side of a cut.

    They lie on it to within rounding.
    """
    expected = sampled_logits(logits, history, preset)
    disputed = np.isfinite(actual) != np.isfinite(expected)
    assert disputed.sum() <= borderline, (
        f"tokens {np.flatnonzero(disputed)[:20]} under {preset} after {history[-200:]}"
    )
    np.testing.assert_allclose(
        actual[~disputed],
        expected[~disputed],
        1e-5,
        1e-5,
        err_msg=f"{preset} {history[-200:]}",
    )


def random_preset(rng):
    """Any of the stages, in any order."""
    stages = [stage for stage in STAGES if rng.random() < 0.5]
    if rng.random() < 0.6:
        rng.shuffle(stages)
    settings = StageSettings(
        repeat_penalty=rng.choice([1, 0.9, 1.3]),
        presence_penalty=rng.choice([0, -0.53, 2.51]),
        frequency_penalty=rng.choice([0, 0.213]),
        repeat_last_n=rng.choice([-1, 1, 9, 64]),
        first_counted=rng.choice([0, 0, 3, 30]),
        top_n_sigma=rng.choice([0.51, 1.03, 3.1]),
        top_k=rng.choice([1, 3, 40, 150, 2**31 - 1]),
        typical_p=rng.choice([0, 0.213, 0.613, 0.9513]),
        top_p=rng.choice([0, 0.313, 0.9013, 0.9913]),
        min_p=rng.choice([1e-9, 0.021, 0.21, 1]),
        min_keep=rng.choice([0, 0, 1, 2, 6, 90, 2**31 - 1]),
        xtc_probability=rng.choice([0.5, 1]),
        xtc_threshold=rng.choice([0, 0.0031, 0.031, 0.11, 0.5]),
        chance_seed=rng.getrandbits(32),
        temperature=rng.choice([0, 0.3, 0.8, 4]),
    )
    preset = Preset(stages, settings)
    if "dry" in stages:
        # A steep penalty would leave a float32 no room to tell the other logits apart.
        preset.dry = plain_dry.random_arguments(rng) | {"dry_base": 1.01}
    if rng.random() < 0.3:
        preset.stages = ["bias", *stages]
        preset.bias = {
            token: rng.choice([-np.inf, -2.1, 3.3])
            for token in rng.sample(range(plain_dry.VOCABULARY), 4)
        }
        preset.bans = tuple(
            Ban(
                rng.randrange(60),
                (*rng.sample(range(plain_dry.VOCABULARY), 2), min(preset.bias)),
            )
            for _ in range(2)
        )
    return preset


def random_logits(rng, size):
    """Peaked or flat.

    They may have the ties of bfloat16, and most tokens may be masked by a grammar.
    """
    numbers = np.random.default_rng(rng.getrandbits(32))
    logits = numbers.normal(
        rng.choice([-20, 0, 10]), rng.choice([0, 0.1, 1, 3, 12]), size
    )
    if rng.random() < 0.4:
        logits = np.round(logits * 4) / 4
    logits[numbers.random(size) < rng.choice([0, 0, 0.1, 0.98])] = -np.inf
    return logits.astype(np.float32)


def wide_rows(size):
    """Rows of a real vocabulary's size, by name.

    All but the first leave most of it as candidates.
    """
    numbers = np.random.default_rng(0)
    rows = {
        "peaked": 15 - 1.3 * np.log(numbers.permutation(size) + 1),
        "flat": numbers.normal(0, 0.3, size),
        "flat with ties": np.round(numbers.normal(0, 0.3, size) * 8) / 8,
        "uniform": np.zeros(size),
    }
    return {name: row.astype(np.float32) for name, row in rows.items()}
