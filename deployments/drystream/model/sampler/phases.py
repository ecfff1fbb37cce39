"""Every request's stages, laid out so that a whole batch runs in a few fixed phases.

The bias, the penalties and DRY change the logits of given tokens. Every other stage is
a *filter*, which looks at the candidates as a whole. A run of filters shares one phase,
and so one list of candidates. Any order of stages fits `PHASES`, and a step skips the
phases that none of its requests use.
"""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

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


class Code(IntEnum):
    """A stage as the kernels know it."""

    END = 0
    BIAS = 1
    PENALTIES = 2
    DRY = 3
    TOP_N_SIGMA = 4
    TOP_K = 5
    TYP_P = 6
    TOP_P = 7
    MIN_P = 8
    XTC = 9
    TEMPERATURE = 10


CODES_IN_A_PHASE = 8  # seven filters, and END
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
        for stage in plan.stages:
            kind = stage if stage in PHASES else "filters"
            phase = PHASES.index(kind, phase)
            codes = self.codes[phase, slot]
            codes[np.count_nonzero(codes)] = Code[stage.upper()]

    def phases(self, slots: Slots) -> list[tuple[int, Slots]]:
        """The phases that these requests need, each with the requests that need it."""
        needed = self.codes[:, slots, 0] != Code.END.value
        phases = np.flatnonzero(needed.any(1)).tolist()
        return [(phase, slots[needed[phase]]) for phase in phases]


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
