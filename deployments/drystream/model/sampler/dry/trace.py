"""`dry_trace`: DRY's penalties at each generated token.

They depend on the tokens alone. So the replica runs the CPU kernel over them again, and
the engine does nothing more.
"""

import numpy as np

from drystream.core.messages import Job, Repeat
from drystream.model.sampler.dry.cpu_kernel import SingleHistoryDry
from drystream.model.sampler.dry.settings import DrySettings

_MOST_CANDIDATES = 5


class Tracer:
    def __init__(self, job: Job, settings: DrySettings, vocabulary_size: int) -> None:
        self._prompt_length = len(job.prompt)
        self._history = job.prompt + job.kept
        max_length = len(job.prompt) + job.sampling.max_tokens
        self._dry = SingleHistoryDry(settings, max_length, vocabulary_size)

    def follow(self, tokens: list[int]) -> dict[int, list[Repeat]]:
        """Takes the engine's next tokens, and returns their repeats by position."""
        repeats = {}
        for token in tokens:
            if lowered := self._most_penalised(token):
                position = len(self._history) - self._prompt_length
                repeats[position] = lowered
            self._history.append(token)
        return repeats

    def _most_penalised(self, generated: int) -> list[Repeat]:
        # A copy: Numba can hold on to a view, and the history could then not grow.
        found = self._dry.penalties(np.array(self._history, np.int32))
        order = np.lexsort((found["token"], -found["penalty"]))
        ranked = found[order]
        # The generated token is always listed, so that a repeat never looks avoided.
        is_listed = ranked["token"] == generated
        is_listed[:_MOST_CANDIDATES] = True
        listed = ranked[is_listed]
        records = listed[["token", "penalty", "own", "quoted", "position"]].tolist()
        return [Repeat(*record) for record in records]
