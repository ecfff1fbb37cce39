"""Runs one job to its end, and tries again for as long as the client has seen none of it."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass

from drystream.config import LiveConfig
from drystream.errors import OVERLOADED, ServerError, UnavailableError
from drystream.events import Finish
from drystream.gateway.backend import RETRY_PAUSE, Backend, Metrics
from drystream.gateway.output import Delta, Output
from drystream.gateway.spelling import Spelling
from drystream.messages import Chunk, Job, OutputRules

logger = logging.getLogger("ray.serve")

_MOST_STARTS = 2  # a request that brings engines down must not get to try them all


@dataclass(frozen=True, slots=True)
class Context:
    backend: Backend
    metrics: Metrics
    config: LiveConfig
    spelling: Spelling
    request_id: str
    arrived: float


class Choice:
    def __init__(self, index: int, job: Job, rules: OutputRules, context: Context, streamed: bool) -> None:
        self.index = index
        self.job = job
        self.output = Output(index, rules, context.spelling, len(job.prompt))
        self.first_token_at = self.last_token_at = context.arrived
        self.cached_tokens = 0
        self._rules = rules
        self._context = context
        self._streamed = streamed
        self._starts = 0
        self._seen_by_client = False

    async def run(self, publish: Callable[[Delta], None]) -> Finish:
        """The first delta is empty, and says that an engine took the job."""
        if self.job.sampling.max_tokens == 0:
            delta = self.output.feed(Chunk([], last=True))
            publish(delta)
            assert delta.finish
            return delta.finish
        patience = self._context.config.cold_start_timeout
        deadline = time.monotonic() + patience
        while True:
            starts = self._starts
            try:
                return await self._attempt(publish, deadline - time.monotonic())
            except TimeoutError:
                self._context.backend.keep_model_starting()
                raise UnavailableError(f"no model replica became free in {patience:g} s", retry_after=10) from None
            except ServerError as error:
                if error.status == OVERLOADED or self._seen_by_client or self._starts == _MOST_STARTS:
                    raise
                if self._starts > starts:
                    logger.warning("Starting the request again: %s", error)
                    deadline = time.monotonic() + patience
                    self.output = Output(self.index, self._rules, self._context.spelling, len(self.job.prompt))
                await asyncio.sleep(RETRY_PAUSE)

    async def _attempt(self, publish: Callable[[Delta], None], patience: float) -> Finish:
        context, unsent, first = self._context, Delta(self.index, [], []), True
        async with aclosing(context.backend.generate(self.job, f"{context.request_id}-{self.index}")) as chunks:
            async with asyncio.timeout(patience):
                await anext(chunks)
            self._starts += 1
            publish(Delta(self.index, [], []))
            async for chunk in chunks:
                self.last_token_at = time.monotonic()
                if first:
                    first, self.first_token_at, self.cached_tokens = (
                        False,
                        self.last_token_at,
                        chunk.cached_tokens,
                    )
                    context.metrics.first_token(self.first_token_at - context.arrived)
                delta = self.output.feed(chunk)
                if self._streamed and not delta.finish:
                    self._seen_by_client = True
                    publish(delta)
                else:
                    unsent.extend(delta)
                if delta.finish:
                    break
        if not unsent.finish:
            raise ServerError("the model's stream ended early")
        publish(unsent)  # only now, because the reader cancels this task as soon as it has the finish
        return unsent.finish
