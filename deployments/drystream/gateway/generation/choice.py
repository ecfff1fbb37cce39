"""One job's final tokens, as deltas for the client."""

import time
from collections.abc import Callable
from contextlib import aclosing

from drystream.core.messages import PositionLogprobs, Prepared
from drystream.events import Finish
from drystream.gateway.generation.generation import Generation
from drystream.gateway.generation.restriction_detector import RestrictionDetector
from drystream.gateway.generation.rewind_buffer import RewindBuffer
from drystream.gateway.models.backend import ReplyContext
from drystream.gateway.output.dry_trace import Trace
from drystream.gateway.output.pipeline import Delta, Output
from drystream.gateway.output.warning import ReplyWarning, repaired


class Choice:
    """Feeds one generation's final tokens to the output pipeline, and times them."""

    def __init__(
        self, index: int, prepared: Prepared, context: ReplyContext, streamed: bool
    ) -> None:
        job = prepared.jobs[index]
        rules = prepared.rules
        token_bytes = context.token_bytes

        trace = None
        if job.dry_trace:
            trace = Trace(job.prompt, rules, token_bytes)
        self.output = Output(index, rules, token_bytes, len(job.prompt), trace=trace)

        budget = prepared.thought_budgets[index]
        detector = RestrictionDetector(rules, budget, token_bytes)
        max_rewinds = context.config.max_rewinds
        self._buffer = RewindBuffer(job, detector, max_rewinds, context.metrics.rewound)
        request_id = f"{context.request_id}-{index}"
        self._generation = Generation(self._buffer, context, request_id)

        self.index = index
        self.job = job
        self.first_token_at = context.arrived
        self.last_token_at = context.arrived
        self._context = context
        self._streamed = streamed
        self._has_tokens = False

    @property
    def cached_tokens(self) -> int:
        return self._generation.cached_tokens or 0

    @property
    def prompt_logprobs(self) -> list[PositionLogprobs]:
        """Known by the time of the first delta that has tokens or a finish."""
        return self._buffer.prompt_logprobs

    async def run(
        self, publish: Callable[[Delta], None], warn: Callable[[ReplyWarning], None]
    ) -> Finish:
        """The first delta is empty, and says that an engine took the job."""
        unsent = Delta(self.index, [], [])
        async with aclosing(self._generation.final_tokens()) as chunks:
            while not unsent.finish:
                chunk = await anext(chunks)
                if chunk.tokens:
                    self._note_time()
                delta = self.output.feed(chunk)
                if not delta.finish and (self._streamed or not chunk.tokens):
                    publish(delta)
                else:
                    unsent.extend(delta)
        self._report_warnings(warn)
        # This comes last: the reader cancels this task as soon as it has the finish.
        publish(unsent)
        return unsent.finish

    def _report_warnings(self, warn: Callable[[ReplyWarning], None]) -> None:
        if self._buffer.warning:
            warn(self._buffer.warning)
        for call in self.output.calls:
            if call.repairs:
                warn(repaired(call.name, call.repairs))

    def _note_time(self) -> None:
        self.last_token_at = time.monotonic()
        if not self._has_tokens:
            self._has_tokens = True
            self.first_token_at = self.last_token_at
            waited = self.first_token_at - self._context.arrived
            self._context.metrics.first_token(waited)
