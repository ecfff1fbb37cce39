"""Every request's stages, laid out so that a whole batch runs in a few fixed phases.

The bias, the penalties and DRY change the logits of given tokens. Every other stage is
a *filter*, which looks at the candidates as a whole. A run of filters shares one phase,
and so one list of candidates. Any order of stages fits `PHASES`, and a step skips the
phases that none of its requests use.
"""

from collections.abc import Iterable, Iterator
from enum import IntEnum
from itertools import groupby
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from drystream.core.stages import STAGES
from drystream.model.sampler.plan import SamplingPlan, StageSettings

Slots = NDArray[np.integer[Any]]

PHASES = (
    "bias",
    "filters",
    "penalties",
    "filters",
    "dry",
    "filters",
    "penalties",
    "filters",
)


# A stage as the kernels know it. The CPU skips the two that only a device needs.
CODES = ("end", "bias", *STAGES, "pause", "note_total")
Code = cast(Any, IntEnum)("Code", [name.upper() for name in CODES], start=0)
CODES_IN_A_PHASE = 2 * len(STAGES)  # each filter with a pause, and an end

_FOREVER = np.iinfo(np.int32).max
_SETTINGS = np.dtype([(name, np.float64) for name in StageSettings._fields])


class PhaseTable:
    """The stages that each slot runs in each phase, and their settings."""

    def __init__(self, slots: int) -> None:
        self.codes = np.zeros((len(PHASES), slots, CODES_IN_A_PHASE), np.int32)
        self.settings = np.zeros(slots, _SETTINGS)

    def assign(self, slot: int, plan: SamplingPlan | None) -> None:
        self.codes[:, slot] = Code.END
        if plan is None:
            return
        self.settings[slot] = plan.settings
        phase = 0
        for kind, stages in groupby(plan.stages, _kind_of):
            phase = PHASES.index(kind, phase)
            codes = [CODES.index(name) for name in _with_pauses(stages)]
            self.codes[phase, slot, : len(codes)] = codes

    def phases(self, slots: Slots) -> list[tuple[int, Slots]]:
        """The phases that these requests need, each with the requests that need it."""
        needed = self.codes[:, slots, 0] != Code.END.value
        phases = np.flatnonzero(needed.any(1)).tolist()
        return [(phase, slots[needed[phase]]) for phase in phases]

    def most_pauses(self, phase: int, slots: Slots) -> int:
        pauses = (self.codes[phase, slots] == Code.PAUSE.value).sum(1)
        return int(pauses.max(initial=0))


def _kind_of(stage: str) -> str:
    return stage if stage in PHASES else "filters"


def _with_pauses(stages: Iterable[str]) -> Iterator[str]:
    """At a pause, a device sums the row again, since a stage has rescaled it."""
    is_rescaled = False
    for name in stages:
        if is_rescaled and STAGES[name].weighs:
            yield "pause"
            is_rescaled = False
        yield name
        is_rescaled |= name in STAGES and STAGES[name].rescales
        if name == "mirostat":  # it learns from the probabilities after its cut
            yield from ("pause", "note_total")


class Biases(NamedTuple):
    """A plan's bias and its bans, without any token that the model lacks."""

    tokens: NDArray[np.int32]
    amounts: NDArray[np.float32]
    untils: NDArray[np.int32]
    """An entry applies while the history is shorter than this."""

    @classmethod
    def of(cls, plan: SamplingPlan, vocabulary_size: int) -> "Biases":
        tokens = [token for token in plan.bias if 0 <= token < vocabulary_size]
        amounts = [plan.bias[token] for token in tokens]
        untils = [_FOREVER] * len(tokens)
        for ban in plan.bans:
            banned = [token for token in ban.tokens if 0 <= token < vocabulary_size]
            tokens += banned
            amounts += [-np.inf] * len(banned)
            untils += [ban.until] * len(banned)
        return cls(
            np.array(tokens, np.int32),
            np.array(amounts, np.float32),
            np.array(untils, np.int32),
        )
