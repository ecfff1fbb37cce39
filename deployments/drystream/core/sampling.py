"""The sampling settings, defined once for flags, configs, requests and `/props`."""

import re
from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from drystream.errors import show

Stage = Literal[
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
LLAMA_ORDER: list[Stage] = list(get_args(Stage))
# These stages never change which token is the likeliest.
KEEPS_THE_BEST: frozenset[Stage] = frozenset(
    {"top_n_sigma", "top_k", "top_p", "min_p", "temperature"}
)

# Setting any of these asks for llama.cpp's order and meanings, on every route.
LLAMA_FIELDS = frozenset(
    {
        "xtc_probability",
        "xtc_threshold",
        "typical_p",
        "top_n_sigma",
        "min_keep",
        "repeat_last_n",
        "samplers",
    }
)
LLAMA_RANDOM_SEED = 2**32 - 1
INT32_MAX = 2**31 - 1
LAST_PRIORITY = 2**63 - 1

_STAGE_LETTERS = dict(zip("edskypmxt", LLAMA_ORDER, strict=True))
_STAGE_SYNONYMS = {
    "typical": "typ_p",
    "typical_p": "typ_p",
    "typ": "typ_p",
    "nucleus": "top_p",
    "temp": "temperature",
    "top_nsigma": "top_n_sigma",
    "repetition_penalty": "penalties",
    "presence_penalty": "penalties",
    "frequency_penalty": "penalties",
}
# Presets list these stages of other servers. Each does nothing without a setting of its
# own, which is refused or named in a warning.
LACKING_STAGES = frozenset(
    {
        "adaptive_p",
        "dynamic_temperature",
        "encoder_repetition_penalty",
        "epsilon_cutoff",
        "eta_cutoff",
        "mirostat",
        "no_repeat_ngram",
        "quadratic",
        "quadratic_sampling",
        "tfs",
        "tfs_z",
        "top_a",
    }
)


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("Input should be a number")
    return value


def _plain_word(value: object) -> object:
    if isinstance(value, str):
        return value.strip().lower()
    return value


def _random_seed_as_minus_one(seed: int) -> int:
    return -1 if seed == LLAMA_RANDOM_SEED else seed


def _split_stages(text: str) -> list[str]:
    """A text gives one letter for each stage, or names with separators."""
    if set(text) <= _STAGE_LETTERS.keys() and text != "temp":
        return [_STAGE_LETTERS[letter] for letter in text]
    return re.split("[;,]", text)


def _stage_names(value: object) -> object:
    if isinstance(value, str):
        value = _split_stages(value)
    if not isinstance(value, list):
        return value
    stages: list[str] = []
    for typed in value:
        name = str(typed).strip().replace("-", "_")
        name = _STAGE_SYNONYMS.get(name, name)
        if not name:
            continue
        if name not in LLAMA_ORDER and name not in LACKING_STAGES:
            raise ValueError(f"{show(typed)} is not one of {', '.join(LLAMA_ORDER)}")
        stages.append(name)
    return list(dict.fromkeys(stages))  # SillyTavern lists typical under two names


def _our_stages(value: object) -> object:
    names = _stage_names(value)
    if not isinstance(names, list):
        return names
    return [name for name in names if name not in LACKING_STAGES]


_NO_BOOLEAN = BeforeValidator(_not_boolean)
Number = Annotated[float, Field(allow_inf_nan=False), _NO_BOOLEAN]
Integer = Annotated[int, _NO_BOOLEAN]
Probability = Annotated[float, Field(ge=0, le=1, allow_inf_nan=False), _NO_BOOLEAN]
# These bounds override any that a field adds. A field with its own is an `Integer`.
Positive = Annotated[int, Field(ge=1, le=INT32_MAX), _NO_BOOLEAN]
Count = Annotated[int, Field(ge=0, le=INT32_MAX), _NO_BOOLEAN]
Priority = Annotated[int, Field(ge=-LAST_PRIORITY, le=LAST_PRIORITY), _NO_BOOLEAN]
CountOrAll = Annotated[int, Field(ge=-1, le=INT32_MAX), _NO_BOOLEAN]
Seed = Annotated[Integer, AfterValidator(_random_seed_as_minus_one)]
StageNames = Annotated[list[str], BeforeValidator(_stage_names, str | list[str])]
StageOrder = Annotated[list[Stage], BeforeValidator(_our_stages, str | list[str])]
DryScope = Annotated[Literal["auto", "all", "reply"], BeforeValidator(_plain_word)]
OnLoop = Annotated[Literal["ignore", "stop", "recover"], BeforeValidator(_plain_word)]


class Sampling(BaseModel):
    """The defaults are the built-in ones.

    `overrides()` tells which of them a source really set.
    """

    model_config = ConfigDict(frozen=True)

    max_tokens: CountOrAll = Field(
        -1, description="Most tokens to generate; -1 fills the context."
    )
    seed: Seed = Field(
        -1, ge=-(2**63), le=2**63 - 1, description="Seed for sampling; -1 is random."
    )
    temperature: Number = Field(1.0, ge=0, le=1000, description="0 is greedy.")
    top_k: CountOrAll = Field(
        0, description="Keep this many tokens; 0 or -1 keeps all."
    )
    top_p: Probability = Field(
        1.0, description="Keep the likeliest tokens up to this mass."
    )
    min_p: Probability = Field(
        0.0, description="Keep tokens at least this likely, relative to the best."
    )
    typical_p: Probability = Field(
        1.0, description="Keep the most typical tokens up to this mass."
    )
    top_n_sigma: Number = Field(
        -1.0,
        ge=-1000,
        le=1000,
        description=(
            "Keep logits within this many deviations of the best; 0 or less is off."
        ),
    )
    xtc_probability: Probability = Field(
        0.0, description="Chance, per token, that XTC removes the top choices."
    )
    xtc_threshold: Probability = Field(
        0.1, description="XTC removes all but the last token this likely."
    )
    min_keep: Count = Field(
        0, description="Fewest tokens that top-p, min-p, typical and XTC leave."
    )
    repeat_penalty: Number = Field(
        1.0, ge=0.001, le=1000, description="Scales the logits of seen tokens."
    )
    presence_penalty: Number = Field(
        0.0, ge=-1000, le=1000, description="Subtracted once from seen tokens."
    )
    frequency_penalty: Number = Field(
        0.0, ge=-1000, le=1000, description="Subtracted per occurrence."
    )
    repeat_last_n: CountOrAll = Field(
        64, description="Window of those three penalties; -1 is all, 0 is off."
    )
    samplers: StageOrder = Field(
        LLAMA_ORDER,
        description="The stages that run, in order, separated by semicolons.",
    )
    dry_multiplier: Number = Field(
        0.0, ge=0, le=1e9, description="Strength of DRY; 0 is off."
    )
    dry_base: Number = Field(
        1.75,
        ge=0,
        le=1e9,
        description="Growth of the penalty per repeated token; 1 or more.",
    )
    dry_allowed_length: Count = Field(
        2, description="Shortest repeat whose continuation is penalised."
    )
    dry_penalty_last_n: CountOrAll = Field(
        -1, description="Tokens that DRY looks back; -1 is all, 0 is off."
    )
    dry_scope: DryScope = Field(
        "auto",
        description="all is llama.cpp's DRY; reply spares quotations and tool calls; "
        "auto is reply for a request with tools or a schema, and otherwise all.",
    )
    on_loop: OnLoop = Field(
        "ignore",
        description="stop ends a reply that loops; recover first closes the thought, "
        "or makes the model go on differently.",
    )

    def overrides(self) -> dict[str, Any]:
        names = self.model_fields_set & Sampling.model_fields.keys()
        return {name: getattr(self, name) for name in names}

    @property
    def uses_dry(self) -> bool:
        has_effect = self.dry_multiplier > 0 and self.dry_penalty_last_n != 0
        return has_effect and "dry" in self.samplers
