"""Runs each request's stages over logits on the host. A request's slot is its row."""

from typing import Any

import numpy as np
from numba import njit
from torch import Tensor

from drystream.model.cpu_build.sampler.carrying import Carry
from drystream.model.cpu_build.sampler.dry import CpuDry
from drystream.model.cpu_build.sampler.filters import filter_row
from drystream.model.cpu_build.sampler.history_matrix import Floats, Histories, Ints
from drystream.model.sampler.phases import PHASES, Biases, PhaseTable, Slots
from drystream.model.sampler.plan import SamplingPlan


class CpuStages:
    def __init__(self, histories: Histories, vocabulary_size: int) -> None:
        rows = len(histories.lengths)
        self._histories = histories
        self._vocabulary_size = vocabulary_size
        self._table = PhaseTable(rows)
        self._dry = CpuDry(histories, vocabulary_size)
        self._biases: dict[int, Biases] = {}
        self._carries: dict[int, Carry | None] = {}
        self._phases: dict[int, list[tuple[int, Slots]]] = {}
        self._occurrences = np.zeros(vocabulary_size, np.int32)
        self._token_scratch = np.zeros(vocabulary_size, np.int32)
        self._weight_scratch = np.zeros(vocabulary_size, np.float32)
        # These compile everything, so that no request has to.
        unused = np.zeros(vocabulary_size, np.float32)
        self._penalise(unused, 0)
        self._filter(unused, 0, 0)

    def assign(
        self,
        row: int,
        plan: SamplingPlan | None,
        later_repeat_penalty: float = 1,
        carry: Carry | None = None,
    ) -> None:
        self._table.assign(row, plan)
        self._phases.clear()
        self._dry.assign(row, plan.dry if plan else None, later_repeat_penalty)
        self._carries[row] = carry
        if plan and "bias" in plan.stages:
            self._biases[row] = Biases.of(plan, self._vocabulary_size)

    def apply(self, tensor: Tensor) -> None:
        logits = tensor.numpy()
        if len(logits) not in self._phases:
            self._phases[len(logits)] = self._table.phases(np.arange(len(logits)))
        for phase, rows in self._phases[len(logits)]:
            if PHASES[phase] == "dry":
                self._dry.apply(logits, rows)
                continue
            for row in rows.tolist():
                if PHASES[phase] == "bias":
                    self._bias(logits[row], row)
                elif PHASES[phase] == "penalties":
                    self._penalise(logits[row], row)
                else:
                    self._filter(logits[row], row, phase)

    def _bias(self, logits: Floats, row: int) -> None:
        tokens, amounts, untils = self._biases[row]
        due = self._histories.lengths[row] < untils
        np.add.at(logits, tokens[due], amounts[due])  # a token may have several entries

    def _penalise(self, logits: Floats, row: int) -> None:
        history = self._histories.of(row)
        settings = self._table.settings[row]
        _penalise_repeats(logits, history, settings, self._occurrences)

    def _filter(self, logits: Floats, row: int, phase: int) -> None:
        codes = self._table.codes[phase, row]
        settings = self._table.settings[row]
        history = self._histories.of(row)
        carry = self._carries.get(row)
        number = float(carry.number_after(history)) if carry else 0.0
        tokens = self._token_scratch
        weights = self._weight_scratch
        left = filter_row(
            logits, codes, settings, len(history), number, tokens, weights
        )
        if carry:  # its stage is in the last phase, whose offer stands
            carry.offer(len(history), tokens[:left], weights[:left])


@njit(cache=True)
def _penalise_repeats(
    logits: Floats, history: Ints, settings: Any, occurrences: Ints
) -> None:
    """`occurrences` is all zeros before and after.

    In between, a token of the window has 1 there, plus the number of its occurrences
    that count.
    """
    start = 0
    if settings.repeat_last_n >= 0:
        start = max(len(history) - int(settings.repeat_last_n), 0)
    for position in range(start, len(history)):
        token = history[position]
        if 0 <= token < len(logits):
            counted = position >= settings.first_counted
            occurrences[token] = max(occurrences[token], 1) + counted

    repeat = np.float32(settings.repeat_penalty)
    presence = np.float32(settings.presence_penalty)
    frequency = np.float32(settings.frequency_penalty)
    for token in history[start:]:
        if 0 <= token < len(logits) and occurrences[token]:
            count = np.float32(occurrences[token] - 1)
            occurrences[token] = 0
            if logits[token] > 0:
                logits[token] /= repeat
            else:
                logits[token] *= repeat
            if count:
                logits[token] -= count * frequency + presence
