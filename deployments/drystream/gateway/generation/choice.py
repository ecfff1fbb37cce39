"""One job's final tokens, as deltas for the client."""

import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from dataclasses import replace

from drystream.core.messages import Job, PositionLogprobs, Prepared
from drystream.errors import refuse, show
from drystream.events import Finish
from drystream.gateway.generation.generation import Generation
from drystream.gateway.generation.loops.record import LoopRecord
from drystream.gateway.generation.queue import Ticket
from drystream.gateway.generation.restriction_detector import RestrictionDetector
from drystream.gateway.generation.rewind_buffer import RewindBuffer
from drystream.gateway.generation.schema_check import Fault, SchemaCheck
from drystream.gateway.models.backend import ReplyContext
from drystream.gateway.output.dry_trace import Trace
from drystream.gateway.output.pipeline import Delta, Output
from drystream.gateway.output.warning import (
    ReplyWarning,
    cut_short,
    repaired,
    unfinished_call,
    unknown_tool,
)

Publish = Callable[[Delta], Awaitable[None]]
"""It returns when the reader has room for more."""

_SEEDS_APART = 2**32  # the next seeds are those of the other choices


class Choice:
    """Feeds a generation's final tokens to the output pipeline, and times them.

    If they break a schema before the client has seen any, it starts another.
    """

    def __init__(
        self, index: int, prepared: Prepared, context: ReplyContext, streamed: bool
    ) -> None:
        self.index = index
        self.job = prepared.jobs[index]
        self.first_token_at = context.arrived
        self.last_token_at = context.arrived
        self._prepared = prepared
        self._context = context
        self._streamed = streamed
        self._has_tokens = False
        self._has_sent = False
        self._call_fault = ""
        self._redraws = 0
        self._discarded_tokens = 0
        self._ticket = Ticket(context.queue, self.job.lane)
        self._begin_draw(self.job)

    def _begin_draw(self, job: Job) -> None:
        index = self.index
        context = self._context
        rules = self._prepared.rules
        token_bytes = context.token_bytes

        trace = None
        if job.dry_trace:
            trace = Trace(job.prompt, rules, token_bytes)
        self.output = Output(index, rules, token_bytes, job.prompt_tokens, trace=trace)

        budget = self._prepared.thought_budgets[index]
        loop_rules = self._prepared.loop_rules[index]
        detector = RestrictionDetector(job, rules, budget, loop_rules, token_bytes)
        config = context.config
        recoveries = config.max_recoveries if job.sampling.on_loop == "recover" else 0
        self._loops = LoopRecord(recoveries, is_split=bool(rules.parser_settings))
        self._finds_loops = bool(loop_rules or rules.cycle_limit)
        self._buffer = RewindBuffer(
            job, detector, self._loops, config.max_rewinds, context.metrics.rewound
        )
        request_id = f"{context.request_id}-{index}"
        self._generation = Generation(self._buffer, context, request_id, self._ticket)

        self._check = rules.schemas and SchemaCheck(rules, self.output, context)

    @property
    def drawn_tokens(self) -> int:
        return self._discarded_tokens + self.output.token_count

    @property
    def cached_tokens(self) -> int:
        return self._generation.cached_tokens or 0

    @property
    def prompt_logprobs(self) -> list[PositionLogprobs]:
        """Known by the time of the first delta that has tokens or a finish."""
        return self._buffer.prompt_logprobs

    async def run(
        self, publish: Publish, warn: Callable[[ReplyWarning], None]
    ) -> Finish:
        """The first delta is empty, and says that an engine took the job."""
        with self._ticket.in_flight():
            while isinstance(last := await self._draw(publish), Fault):
                self._redraw_or_raise(last)
        self._report_warnings(warn)
        # This comes last: the reader cancels this task as soon as it has the finish.
        await publish(last)
        assert last.finish
        return last.finish

    async def _draw(self, publish: Publish) -> Delta | Fault:
        """Returns all that it has not published, or why the reply breaks its schema."""
        unsent = Delta(self.index, [], [])
        async with aclosing(self._generation.final_tokens()) as chunks:
            while not unsent.finish:
                chunk = await anext(chunks)
                if chunk.tokens:
                    self._note_time()
                delta = self.output.feed(chunk)
                if self._finds_loops:
                    self._loops.note(delta)
                if self._check and (fault := await self._check.fault_in(delta)):
                    if fault.last_piece is None:
                        return fault
                    self._leave_call_open(delta, fault)
                if not delta.finish and (self._streamed or not chunk.tokens):
                    self._has_sent |= bool(delta.events or delta.dry_trace)
                    await publish(delta)
                else:
                    unsent.extend(delta)
        return unsent

    def _leave_call_open(self, delta: Delta, fault: Fault) -> None:
        del delta.events[fault.last_piece :]
        delta.finish = Finish(
            "length", None, self.job.prompt_tokens, self.output.token_count
        )
        self._call_fault = fault.reason

    def _redraw_or_raise(self, fault: Fault) -> None:
        sampling = self.job.sampling
        is_out_of_draws = self._redraws == self._context.config.max_redraws
        if self._has_sent or sampling.is_greedy or is_out_of_draws:
            raise refuse(fault.field, fault.reason)
        self._redraws += 1
        self._context.metrics.redrawn()
        self._discarded_tokens += self.output.token_count
        if sampling.seed != -1:
            seed = (sampling.seed + self._redraws * _SEEDS_APART) % 2**63
            sampling = sampling.model_copy(update={"seed": seed})
        self._begin_draw(replace(self.job, sampling=sampling))

    def _report_warnings(self, warn: Callable[[ReplyWarning], None]) -> None:
        self._report_loops(warn)
        if self._buffer.warning:
            warn(self._buffer.warning)
        if self.output.token_count == self._prepared.most_held_tokens:
            reason = "it has all the log-probabilities that max_reply_logprobs allows"
            warn(cut_short("max_tokens", reason))
        is_at_limit = self.output.token_count == self.job.sampling.max_tokens
        has_looped = any(loop.action == "ended" for loop in self._loops.caught)
        if self._call_fault:
            warn(unfinished_call(self._call_fault))
        elif (tool := self.output.spoilt_call) and not (is_at_limit or has_looped):
            warn(unfinished_call(f"the model's call to {show(tool)} cannot be read"))
        settings = self._prepared.rules.parser_settings
        for call in self.output.calls:
            if settings and call.name not in settings.tools:
                warn(unknown_tool(call.name))
            if call.repairs:
                warn(repaired(call.name, call.repairs))

    def _report_loops(self, warn: Callable[[ReplyWarning], None]) -> None:
        if rules := self._prepared.loop_rules[self.index]:
            calls = [(call.name, call.arguments) for call in self.output.calls]
            if any(call in rules.stuck_calls for call in calls):
                self._loops.lets_call_through(self.output.token_count)
        for loop in self._loops.caught:
            self._context.metrics.looped(loop)
        is_alone = len(self._prepared.jobs) == 1
        for warning in self._loops.warnings(None if is_alone else self.index):
            warn(warning)

    def _note_time(self) -> None:
        self.last_token_at = time.monotonic()
        if not self._has_tokens:
            self._has_tokens = True
            self.first_token_at = self.last_token_at
            waited = self.first_token_at - self._context.arrived
            self._context.metrics.first_token(waited)
