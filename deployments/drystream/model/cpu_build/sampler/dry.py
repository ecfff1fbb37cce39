"""Runs the host's DRY kernel over a batch."""

from typing import Any

import numpy as np
from numba import njit
from numba.typed import List
from numpy.typing import NDArray

from drystream.model.cpu_build.sampler.history_matrix import Floats, Histories
from drystream.model.sampler.dry.boundary_table import LARGEST_TABLE
from drystream.model.sampler.dry.cpu_kernel import (
    LINKS,
    READ,
    REPEAT,
    SETTINGS,
    as_record,
    penalise_rows,
)
from drystream.model.sampler.dry.settings import DrySettings
from drystream.model.sampler.phases import Slots

_NO_BREAKERS = np.zeros(3, np.int32)


class CpuDry:
    def __init__(self, histories: Histories, vocabulary_size: int) -> None:
        rows, width = histories.tokens.shape
        self._histories = histories
        self._indexes = np.zeros((rows, LINKS + width), np.int32)
        self._settings = np.zeros(rows, SETTINGS)
        self._breakers = List([_NO_BREAKERS] * rows)
        self._boundaries = np.zeros((rows, LARGEST_TABLE), np.int32)
        self._matches = np.empty(width, np.int32)
        self._repeat_of = np.zeros(vocabulary_size, np.int32)
        self._repeats = np.empty(rows * min(width, vocabulary_size), REPEAT)
        self._later_penalties = np.ones(rows, np.float32)
        # These compile everything, so that no request has to.
        self.assign(0, None)
        self.apply(np.zeros((0, 0), np.float32), np.arange(0))

    def assign(
        self, row: int, settings: DrySettings | None, later_repeat_penalty: float = 1
    ) -> None:
        """The V1 runner applies its repeat penalty after us, and it belongs before DRY.

        It scales every token that DRY penalises, so we store the logit that it will
        turn into the right one.
        """
        self._later_penalties[row] = later_repeat_penalty
        self._indexes[row, READ] = 0
        if settings is None:
            self._breakers[row] = _NO_BREAKERS
            return
        self._breakers[row] = np.frombuffer(settings.breaker_table, np.int32).copy()
        self._settings[row] = as_record(settings)
        boundaries = np.frombuffer(settings.boundary_table, np.int32)
        self._boundaries[row, : len(boundaries)] = boundaries

    def apply(self, logits: Floats, rows: Slots) -> None:
        _lower(logits, self.penalties(rows), self._later_penalties)

    def penalties(self, rows: Slots) -> NDArray[Any]:
        """One record for each token to penalise. Valid until the next call."""
        count = penalise_rows(
            rows,
            self._histories.tokens,
            self._histories.lengths,
            self._indexes,
            self._settings,
            self._breakers,
            self._boundaries,
            self._matches,
            self._repeat_of,
            self._repeats,
        )
        return self._repeats[:count]


@njit(cache=True)
def _lower(logits: Floats, repeats: Any, later_penalties: Floats) -> None:
    for repeat in repeats:
        later = later_penalties[repeat.row]
        logit = logits[repeat.row, repeat.token]
        logit = logit / later if logit > 0 else logit * later
        logit -= np.float32(repeat.penalty)
        logits[repeat.row, repeat.token] = logit * later if logit > 0 else logit / later
