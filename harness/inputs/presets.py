"""Presets and rows of logits, to hold the kernels against the plain rules."""

import numpy as np

from drystream.core.stages import DEFAULT_ORDER
from drystream.model.sampler.plan import Ban, StageSettings
from harness.references import plain_dry
from harness.references.plain_stages import Preset

# Each carries a number, and learns fast enough for every token to show.
ADAPTING = [
    Preset(
        ["min_p", "adaptive_p"],
        StageSettings(min_p=0.001, adaptive_target=0.3, adaptive_decay=0.5),
        identity=1,
    ),
    Preset(
        ["mirostat"],
        StageSettings(mirostat=1, mirostat_tau=3, mirostat_eta=0.9),
        identity=2,
    ),
    Preset(
        ["temperature", "mirostat"],
        StageSettings(temperature=1.2, mirostat=2, mirostat_tau=4, mirostat_eta=0.9),
        identity=3,
    ),
]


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
        "penalties",
        "dry",
        "top_k",
        "typ_p",
        "top_p",
        "min_p",
        "xtc",
        "temperature",
    ]
    if not top_k:
        stages.remove("top_k")
    return Preset(stages, settings._replace(**changes), {"dry_multiplier": 0.8})


def random_preset(rng):
    """Any of the stages, in any order."""
    stages = [stage for stage in DEFAULT_ORDER if rng.random() < 0.45]
    if rng.random() < 0.6:
        rng.shuffle(stages)
    if "temperature" in stages and rng.random() < 0.4:
        stages[stages.index("temperature")] = "dynatemp"
    mirostat = rng.choice([0] * 10 + [1, 2])
    if mirostat:
        stages = ["temperature", "mirostat"]
    elif rng.random() < 0.2:
        stages.append("adaptive_p")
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
        top_a=rng.choice([0.0013, 0.21, 0.97]),
        dynatemp_range=rng.choice([0.25, 1.5]),
        dynatemp_exponent=rng.choice([0, 0.5, 1, 2]),
        smoothing_factor=rng.choice([0.21, 1.7]),
        smoothing_curve=rng.choice([1, 1, 1.5, 4.3]),
        adaptive_target=rng.choice([0, 0.13, 0.61, 1]),
        adaptive_decay=rng.choice([0, 0.5, 0.99]),
        mirostat=mirostat,
        mirostat_tau=rng.choice([0, 1.3, 3.1, 9.7]),
        mirostat_eta=rng.choice([0.1, 1.1]),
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
