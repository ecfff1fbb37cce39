"""`dry_trace`: DRY's penalties at each generated token.

They depend on the tokens alone. So the replica runs the CPU kernel over them again, and the engine does nothing more.
"""

import numpy as np

from drystream.messages import Job, Repeat
from drystream.model.dry_cpu import LoneDry
from drystream.model.dry_settings import DrySettings

_MOST_CANDIDATES = 5


class Tracer:
    def __init__(self, job: Job, settings: DrySettings, vocabulary_size: int) -> None:
        self._prompt_length = len(job.prompt)
        self._history = job.prompt + job.kept
        self._dry = LoneDry(
            settings, len(job.prompt) + job.sampling.max_tokens, vocabulary_size
        )

    def follow(self, tokens: list[int]) -> dict[int, list[Repeat]]:
        """Takes the engine's next tokens."""
        repeats = {}
        for token in tokens:
            if lowered := self._most_penalised(token):
                repeats[len(self._history) - self._prompt_length] = lowered
            self._history.append(token)
        return repeats

    def _most_penalised(self, generated: int) -> list[Repeat]:
        """The generated token is listed whatever its rank, so that a repeat never looks avoided."""
        found = self._dry.penalties(np.frombuffer(self._history, np.int32))
        ranked = found[np.lexsort((found["token"], -found["penalty"]))]
        is_listed = ranked["token"] == generated
        is_listed[:_MOST_CANDIDATES] = True
        lines = ranked[is_listed]
        return [
            Repeat(*line)
            for line in lines[
                ["token", "penalty", "own", "quoted", "position"]
            ].tolist()
        ]
