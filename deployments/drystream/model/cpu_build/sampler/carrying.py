"""The number that mirostat or adaptive-p carries from token to token, on the host."""

import numpy as np

from drystream.model.cpu_build.sampler.history_matrix import Floats, Ints
from drystream.model.sampler.plan import SamplingPlan


class Carry:
    """One request's. We see the chosen token only at the next step, and learn then."""

    def __init__(self, plan: SamplingPlan, first_number: float) -> None:
        self._settings = plan.settings
        self._number = first_number
        self._position = 0
        self._offered: tuple[Ints, Floats] | None = None

    @classmethod
    def of(cls, plan: SamplingPlan) -> "Carry | None":
        return None if plan.first_carried is None else cls(plan, plan.first_carried)

    def offer(self, position: int, tokens: Ints, weights: Floats) -> None:
        """A later offer for the position replaces this one, as in a long prefill."""
        self._position = position
        self._offered = (tokens.copy(), weights.copy())

    def number_after(self, history: Ints) -> float:
        if self._offered and len(history) > self._position:
            tokens, weights = self._offered
            self._offered = None
            chosen = weights[tokens == history[self._position]]
            self._learn(chosen.sum(dtype=float) / weights.sum(dtype=float))
        return self._number

    def _learn(self, probability: float) -> None:
        settings = self._settings
        if settings.mirostat:
            error = -np.log2(probability) - settings.mirostat_tau
            self._number -= settings.mirostat_eta * error
        else:
            remembered = settings.adaptive_decay * (self._number - probability)
            self._number = probability + remembered
