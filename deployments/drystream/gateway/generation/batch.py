"""One request's inputs to embed or to score, spread over the model's replicas."""

import asyncio
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from drystream.core.messages import PoolingJob, Vectors
from drystream.gateway.generation.dispatcher import Dispatcher
from drystream.gateway.generation.queue import Ticket
from drystream.gateway.models.backend import CallContext

# Together they are enough to fill an engine.
_INPUTS_IN_A_JOB = 64
_JOBS_IN_FLIGHT = 8


class Batch:
    """To a key's limits, it is one choice that writes nothing."""

    def __init__(self, model_name: str, job: PoolingJob, context: CallContext) -> None:
        self.model_name = model_name
        self.prompt_tokens = _tokens_in(job)
        self.max_tokens = [0]
        self.used_tokens = 0
        self._job = job
        self._context = context
        self._results: dict[int, Vectors] = {}

    async def vectors(self) -> Vectors:
        starts = range(0, len(self._job.inputs), _INPUTS_IN_A_JOB)
        unsent = iter(starts)
        senders = [
            asyncio.create_task(self._send(unsent)) for _ in starts[:_JOBS_IN_FLIGHT]
        ]
        metrics = self._context.metrics
        metrics.started(uses_dry=False)
        reason = "cancelled"
        try:
            metrics.waited(min(await asyncio.gather(*senders)))
            reason = "stop"
        except Exception:
            reason = "error"
            raise
        finally:
            for sender in senders:
                sender.cancel()
            metrics.finished(reason, markers_swallowed=0)
            metrics.counted_tokens("prompt", self.used_tokens)
        return np.concatenate([self._results[start] for start in starts])

    async def _send(self, unsent: Iterator[int]) -> float:
        """Returns how long it waited for an engine."""
        ticket = Ticket(self._context.queue, self._job.lane)
        dispatcher = Dispatcher(self._context, self._context.request_id, ticket)
        with ticket.in_flight():
            for start in unsent:
                inputs = self._job.inputs[start : start + _INPUTS_IN_A_JOB]
                job = replace(self._job, inputs=inputs)
                chunk = await dispatcher.result_of(job)
                assert chunk.vectors is not None
                self._results[start] = chunk.vectors
                self.used_tokens += _tokens_in(job)
        return dispatcher.seconds_waited or 0


def _tokens_in(job: PoolingJob) -> int:
    return sum(len(each.tokens) for each in job.inputs)
