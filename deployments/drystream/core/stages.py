"""The one description of each sampler stage.

Flags, config keys, request fields, warnings, the kernels' tables and the playground's
controls all come from `STAGES`. The kernels import this, so it must not need pydantic.
"""

from collections.abc import Callable
from typing import NamedTuple

INT32_MAX = 2**31 - 1
GREEDY_BELOW = 1e-5


class Setting(NamedTuple):
    name: str
    default: float
    """An int makes the setting an integer."""
    bounds: tuple[float, float]
    description: str
    synonyms: tuple[str, ...] = ()
    """Other servers' names for it in a request."""
    flags: tuple[str, ...] = ()
    """Other names for it as a flag or a config key."""
    is_idle: Callable[[float], bool] = lambda value: False
    """The values besides the default that ask for nothing."""
    sets_order: bool = False
    """Setting it at all, even to its default, asks for llama.cpp's order."""
    label: str = ""
    """With one, it gets a control among the playground's further samplers."""


class Stage(NamedTuple):
    name: str
    switches: tuple[Setting, ...]
    """The stage is on if any of these asks for something."""
    details: tuple[Setting, ...] = ()
    """These only tune a stage that is on."""
    letter: str = ""
    synonyms: tuple[str, ...] = ()
    """Other servers' names for it in an order."""
    in_vllm: bool = False
    """vLLM's order has a place for it."""
    keeps_the_best: bool = False
    """It never changes which token is the likeliest."""
    obeys_min_keep: bool = False
    weighs: bool = False
    """Its rule reads a sum over all the candidates."""
    rescales: bool = False
    """It gives every candidate a new logit."""
    carries: bool = False
    """It carries a number from token to token."""

    @property
    def settings(self) -> tuple[Setting, ...]:
        return self.switches + self.details


_SHARE = (0, 1)
_AMOUNT = (0, 1000)
_SIGNED = (-1000, 1000)
_COUNT = (0, INT32_MAX)
_COUNT_OR_ALL = (-1, INT32_MAX)


def _not_positive(value: float) -> bool:
    return value <= 0


def _at_most_one(value: float) -> bool:
    return value <= 1


MIN_KEEP = Setting(
    "min_keep",
    0,
    _COUNT,
    "Fewest tokens that typical, top-p, top-a, min-p and XTC leave.",
    is_idle=_at_most_one,
    sets_order=True,
)

# In llama.cpp's order. Those that it lacks stand where text-generation-webui has them:
# top-a before min-p, and smoothing after temperature.
_STAGES = (
    Stage(
        "penalties",
        switches=(
            Setting(
                "repeat_penalty",
                1.0,
                (0.001, 1000),
                "Scales the logits of seen tokens.",
                synonyms=("repetition_penalty", "rep_pen"),
                flags=("repetition_penalty",),
            ),
            Setting(
                "presence_penalty",
                0.0,
                _SIGNED,
                "Subtracted once from seen tokens.",
                synonyms=("presence_pen",),
            ),
            Setting(
                "frequency_penalty",
                0.0,
                _SIGNED,
                "Subtracted per occurrence.",
                synonyms=("freq_pen",),
            ),
        ),
        details=(
            Setting(
                "repeat_last_n",
                64,
                _COUNT_OR_ALL,
                "Window of those three penalties; -1 is all, 0 is off.",
                synonyms=("rep_pen_range", "repetition_penalty_range", "penalty_range"),
                is_idle=_not_positive,
                sets_order=True,
                label="Penalty window",
            ),
        ),
        letter="e",
        synonyms=("repetition_penalty", "presence_penalty", "frequency_penalty"),
        in_vllm=True,
    ),
    Stage(
        "dry",
        switches=(
            Setting("dry_multiplier", 0.0, (0, 1e9), "Strength of DRY; 0 is off."),
        ),
        details=(
            Setting(
                "dry_base",
                1.75,
                (0, 1e9),
                "Growth of the penalty per repeated token; 1 or more.",
                is_idle=_at_most_one,
            ),
            Setting(
                "dry_allowed_length",
                2,
                _COUNT,
                "Shortest repeat whose continuation is penalised.",
            ),
            Setting(
                "dry_penalty_last_n",
                -1,
                _COUNT_OR_ALL,
                "Tokens that DRY looks back; -1 is all, 0 is off.",
                synonyms=("dry_range",),
                is_idle=_not_positive,
            ),
        ),
        letter="d",
        in_vllm=True,
    ),
    Stage(
        "top_n_sigma",
        switches=(
            Setting(
                "top_n_sigma",
                -1.0,
                _SIGNED,
                "Keep logits within this many deviations of the best; "
                "0 or less is off.",
                synonyms=("nsigma",),
                flags=("top_nsigma",),
                is_idle=_not_positive,
                sets_order=True,
                label="Top-n-sigma",
            ),
        ),
        letter="s",
        synonyms=("top_nsigma",),
        keeps_the_best=True,
        weighs=True,
    ),
    Stage(
        "top_k",
        switches=(
            Setting(
                "top_k",
                0,
                _COUNT_OR_ALL,
                "Keep this many tokens; 0 or -1 keeps all.",
                is_idle=_not_positive,
            ),
        ),
        letter="k",
        in_vllm=True,
        keeps_the_best=True,
    ),
    Stage(
        "typ_p",
        switches=(
            Setting(
                "typical_p",
                1.0,
                _SHARE,
                "Keep the most typical tokens up to this mass.",
                synonyms=("typical", "typ_p"),
                flags=("typical",),
                sets_order=True,
                label="Typical-p",
            ),
        ),
        letter="y",
        synonyms=("typical", "typical_p", "typ"),
        obeys_min_keep=True,
        weighs=True,
    ),
    Stage(
        "top_p",
        switches=(
            Setting("top_p", 1.0, _SHARE, "Keep the likeliest tokens up to this mass."),
        ),
        letter="p",
        synonyms=("nucleus",),
        in_vllm=True,
        keeps_the_best=True,
        obeys_min_keep=True,
        weighs=True,
    ),
    Stage(
        "top_a",
        switches=(
            Setting(
                "top_a",
                0.0,
                _SHARE,
                "Keep tokens at least this likely, relative to the best one's square.",
                label="Top-a",
            ),
        ),
        keeps_the_best=True,
        obeys_min_keep=True,
        weighs=True,
    ),
    Stage(
        "min_p",
        switches=(
            Setting(
                "min_p",
                0.0,
                _SHARE,
                "Keep tokens at least this likely, relative to the best.",
            ),
        ),
        letter="m",
        in_vllm=True,
        keeps_the_best=True,
        obeys_min_keep=True,
    ),
    Stage(
        "xtc",
        switches=(
            Setting(
                "xtc_probability",
                0.0,
                _SHARE,
                "Chance, per token, that XTC removes the top choices.",
                sets_order=True,
                label="XTC probability",
            ),
        ),
        details=(
            Setting(
                "xtc_threshold",
                0.1,
                _SHARE,
                "XTC removes all but the last token this likely.",
                is_idle=lambda threshold: not 0 < threshold <= 0.5,
                sets_order=True,
                label="XTC threshold",
            ),
        ),
        letter="x",
        obeys_min_keep=True,
        weighs=True,
    ),
    Stage(
        "temperature",
        switches=(
            Setting(
                "temperature",
                1.0,
                _AMOUNT,
                "0 is greedy.",
                synonyms=("temp",),
                flags=("temp",),
            ),
        ),
        letter="t",
        synonyms=("temp",),
        in_vllm=True,
        keeps_the_best=True,
        rescales=True,
    ),
    # It has no place of its own in an order, and takes that of temperature.
    Stage(
        "dynatemp",
        switches=(
            Setting(
                "dynatemp_range",
                0.0,
                _SIGNED,
                "How far the entropy moves the temperature either way; 0 is off.",
                is_idle=_not_positive,
                label="Dynatemp range",
            ),
        ),
        details=(
            Setting(
                "dynatemp_exponent",
                1.0,
                _AMOUNT,
                "Above 1, the temperature stays low for longer as the entropy rises.",
                synonyms=("temp_exponent",),
                flags=("dynatemp_exp",),
                label="Dynatemp exponent",
            ),
        ),
        keeps_the_best=True,
        weighs=True,
        rescales=True,
    ),
    Stage(
        "smoothing",
        switches=(
            Setting(
                "smoothing_factor",
                0.0,
                _AMOUNT,
                "Lowers a logit by the square of its gap to the best; 0 is off.",
                label="Smoothing factor",
            ),
        ),
        details=(
            Setting(
                "smoothing_curve",
                1.0,
                _AMOUNT,
                "Shifts smoothing from the square towards the cube; 1 or more.",
                is_idle=_at_most_one,
                label="Smoothing curve",
            ),
        ),
        synonyms=("quadratic", "quadratic_sampling"),
        rescales=True,
    ),
    # It runs last, wherever an order names it, and the default order does not.
    Stage(
        "adaptive_p",
        switches=(
            Setting(
                "adaptive_target",
                -1.0,
                (-1000, 1),
                "Prefer tokens of about this probability; below 0 is off.",
                is_idle=lambda target: target < 0,
                label="Adaptive-p target",
            ),
        ),
        details=(
            Setting(
                "adaptive_decay",
                0.9,
                _SHARE,
                "How long adaptive-p remembers the tokens that it chose.",
                is_idle=_not_positive,
                label="Adaptive-p decay",
            ),
        ),
        letter="a",
        weighs=True,
        rescales=True,
        carries=True,
    ),
    # It replaces the order with temperature and itself.
    Stage(
        "mirostat",
        switches=(
            Setting(
                "mirostat",
                0,
                (0, 2),
                "Mirostat 1 or 2, in place of every stage but temperature; 0 is off.",
                synonyms=("mirostat_mode",),
                label="Mirostat version",
            ),
        ),
        details=(
            Setting(
                "mirostat_tau",
                5.0,
                _AMOUNT,
                "The surprise that mirostat aims at, in bits.",
                flags=("mirostat_ent",),
                is_idle=_not_positive,
                label="Mirostat tau",
            ),
            Setting(
                "mirostat_eta",
                0.1,
                _AMOUNT,
                "How fast mirostat corrects itself.",
                flags=("mirostat_lr",),
                is_idle=_not_positive,
                label="Mirostat eta",
            ),
        ),
        keeps_the_best=True,
        weighs=True,
        carries=True,
    ),
)

STAGES = {stage.name: stage for stage in _STAGES}
SETTINGS = {
    setting.name: setting for stage in _STAGES for setting in stage.settings
} | {MIN_KEEP.name: MIN_KEEP}
DEFAULT_ORDER = [
    name for name in STAGES if name not in ("dynatemp", "adaptive_p", "mirostat")
]
