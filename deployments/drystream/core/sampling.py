"""The sampling settings, defined once for flags, configs, requests and `/props`."""

import math
import re
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    create_model,
)

from drystream.core.stages import DEFAULT_ORDER, INT32_MAX, SETTINGS, STAGES, Setting
from drystream.errors import show

LLAMA_RANDOM_SEED = 2**32 - 1
LAST_PRIORITY = 2**63 - 1

EVERY_PLACE = [*DEFAULT_ORDER, "adaptive_p"]
"""The stages that an order may name."""
# Presets list these stages of other servers. Each does nothing without a setting of its
# own, which is named in a warning.
LACKING_STAGES = frozenset(
    {
        "encoder_repetition_penalty",
        "epsilon_cutoff",
        "eta_cutoff",
        "no_repeat_ngram",
        "tfs",
        "tfs_z",
    }
)
_STAGE_LETTERS = {stage.letter: name for name, stage in STAGES.items() if stage.letter}
_STAGE_SYNONYMS = {
    synonym: name for name, stage in STAGES.items() for synonym in stage.synonyms
}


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
        if name in ("", "mirostat", "dynamic_temperature"):  # these have no own place
            continue
        if name not in EVERY_PLACE and name not in LACKING_STAGES:
            raise ValueError(f"{show(typed)} is not one of {', '.join(EVERY_PLACE)}")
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
# These bounds override any that a field adds. A field with its own is an `Integer`.
Positive = Annotated[int, Field(ge=1, le=INT32_MAX), _NO_BOOLEAN]
Count = Annotated[int, Field(ge=0, le=INT32_MAX), _NO_BOOLEAN]
Priority = Annotated[int, Field(ge=-LAST_PRIORITY, le=LAST_PRIORITY), _NO_BOOLEAN]
CountOrAll = Annotated[int, Field(ge=-1, le=INT32_MAX), _NO_BOOLEAN]
Seed = Annotated[Integer, AfterValidator(_random_seed_as_minus_one)]
StageNames = Annotated[list[str], BeforeValidator(_stage_names, str | list[str])]
StageOrder = Annotated[list[str], BeforeValidator(_our_stages, str | list[str])]
DryScope = Annotated[Literal["auto", "all", "reply"], BeforeValidator(_plain_word)]
OnLoop = Annotated[Literal["ignore", "stop", "recover"], BeforeValidator(_plain_word)]


def _field_of(setting: Setting) -> Any:
    kind = Integer if isinstance(setting.default, int) else Number
    low, high = setting.bounds
    field = Field(setting.default, ge=low, le=high, description=setting.description)
    return kind, field


if TYPE_CHECKING:

    class _ReadByName:
        """The settings that code outside the kernels reads by name."""

        temperature: float
        top_k: int
        top_p: float
        min_p: float
        min_keep: int
        repeat_penalty: float
        presence_penalty: float
        frequency_penalty: float
        repeat_last_n: int
        dry_multiplier: float
        dry_base: float
        dry_allowed_length: int
        dry_penalty_last_n: int
        xtc_threshold: float
        dynatemp_range: float
        adaptive_target: float
        mirostat: int

    class _StageFields(_ReadByName, BaseModel): ...

else:
    _StageFields = create_model(
        "StageFields", **{name: _field_of(each) for name, each in SETTINGS.items()}
    )


class Sampling(_StageFields):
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
    samplers: StageOrder = Field(
        DEFAULT_ORDER,
        description="The stages that run, in order, separated by semicolons.",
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

    def asks_for_nothing(self, name: str) -> bool:
        value = getattr(self, name)
        setting = SETTINGS[name]
        # llama-server's defaults come back in float32.
        is_default = math.isclose(value, setting.default, rel_tol=6e-8)
        return is_default or setting.is_idle(value)

    def why_off(self, stage: str) -> str | None:
        """None for a stage that runs and changes something."""
        place = "temperature" if stage == "dynatemp" else stage
        if self.mirostat and stage not in ("temperature", "mirostat"):
            return "mirostat replaces every stage but a fixed temperature"
        if not self.mirostat and place in EVERY_PLACE and place not in self.samplers:
            return f"samplers leaves out {place}"
        names = [switch.name for switch in STAGES[stage].switches]
        if all(map(self.asks_for_nothing, names)):
            return " and ".join(f"{name} is {getattr(self, name):g}" for name in names)
        match stage:
            case "penalties" if self.repeat_last_n == 0:
                return (
                    "repeat_last_n is 0, which turns the penalties off; "
                    "-1 looks at every token"
                )
            case "dry" if self.dry_penalty_last_n == 0:
                return (
                    "dry_penalty_last_n is 0, which turns DRY off; "
                    "-1 looks at every token"
                )
            case "xtc" if self.xtc_threshold > 0.5:
                return "xtc_threshold is over 0.5, which turns XTC off"
        return None

    def running_stages(self) -> list[str]:
        """In the order in which they run."""
        if self.mirostat:
            order = ["temperature", "mirostat"]
        else:
            order = sorted(self.samplers, key=lambda stage: stage == "adaptive_p")
        if not self.why_off("dynatemp"):
            order[order.index("temperature")] = "dynatemp"
        return [stage for stage in order if not self.why_off(stage)]

    @property
    def uses_dry(self) -> bool:
        return not self.why_off("dry")

    @property
    def is_greedy(self) -> bool:
        running = self.running_stages()
        is_cold = "temperature" in running and self.temperature == 0
        return is_cold or ("top_k" in running and self.top_k == 1)

    @property
    def carrying_switch(self) -> str | None:
        """The setting that turns on a running stage which carries a number."""
        running = (STAGES[name] for name in self.running_stages())
        return next((each.switches[0].name for each in running if each.carries), None)
