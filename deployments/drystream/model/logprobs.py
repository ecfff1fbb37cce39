"""Takes log-probabilities from vLLM as they come, and keeps them in arrays."""

import asyncio
import time
from array import array
from collections.abc import Iterable
from operator import itemgetter
from typing import Any

from vllm import RequestOutput
from vllm.logprobs import FlatLogprobs
from vllm.v1.engine.async_llm import AsyncLLM
from vllm.v1.engine.output_processor import RequestOutputCollector

from drystream.core.messages import PositionLogprobs

_LOWEST_LOGPROB = -9999.0  # JSON has no -inf
_MOST_UNREAD = 2**12
_LONGEST_LAG = 0.25


def _read_logprobs(
    tokens: Iterable[int], flat: Any, count: int
) -> list[PositionLogprobs]:
    """`flat` is vLLM's `FlatLogprobs`."""
    logprobs = []
    for position, token in enumerate(tokens):
        span = slice(flat.start_indices[position], flat.end_indices[position])
        values = dict(zip(flat.token_ids[span], flat.logprobs[span], strict=True))
        best = sorted(values.items(), key=itemgetter(1), reverse=True)[:count]
        top = {other: value for other, value in best if value > _LOWEST_LOGPROB}
        chosen = max(_LOWEST_LOGPROB, values[token])
        logprobs.append(
            PositionLogprobs(chosen, array("i", top), array("f", top.values()))
        )
    return logprobs


def read_prompt_logprobs(flat: Any) -> list[PositionLogprobs]:
    """Of every token but the first. Each position has its token, and then the best."""
    logprobs = []
    for position in range(1, len(flat)):
        start = flat.start_indices[position]
        span = slice(start, flat.end_indices[position])
        token, *best = flat.token_ids[span]
        chosen, *values = flat.logprobs[span]
        possible = array("f", [value for value in values if value > _LOWEST_LOGPROB])
        top = array("i", best[: len(possible)])
        chosen = max(_LOWEST_LOGPROB, chosen)
        rank = flat.ranks[start]
        logprobs.append(PositionLogprobs(chosen, top, possible, token, rank))
    return logprobs


class LogprobCollector:
    """Stands in front of one request's collector, which then holds only tokens.

    vLLM cannot hold a request back, so one that runs too far ahead is aborted.
    """

    def __init__(
        self, vllm: AsyncLLM, outputs: RequestOutputCollector, count: int
    ) -> None:
        self._aborting: asyncio.Task[None] | None = None
        self._vllm = vllm
        self._request_id = outputs.request_id
        self._count = count
        self._unread: list[PositionLogprobs] = []
        self._put = outputs.put
        outputs.put = self._intercept  # type: ignore[method-assign]
        if early := outputs.get_nowait():
            self._intercept(early)

    def take(self) -> list[PositionLogprobs]:
        """Those of the output that has just been read."""
        unread = self._unread
        self._unread = []
        return unread

    def _intercept(self, output: Any) -> None:
        if isinstance(output, RequestOutput):
            choice = output.outputs[0]
            self._unread += _read_logprobs(
                choice.token_ids, choice.logprobs, self._count
            )
            choice.logprobs = None
            self._drop_vllms_copy()
            if self._is_behind(output) and not self._aborting:
                abort = self._vllm.abort(self._request_id, internal=True)
                self._aborting = asyncio.create_task(abort)
        self._put(output)

    def _is_behind(self, output: RequestOutput) -> bool:
        """Either its reader is, or this process is, and with it every other request."""
        most_tokens = _MOST_UNREAD // (1 + self._count)
        if len(self._unread) > most_tokens:
            return True
        assert output.metrics
        lag = time.monotonic() - output.metrics.last_token_ts
        has_got_on = output.metrics.num_generation_tokens > most_tokens
        return has_got_on and lag > _LONGEST_LAG

    def _drop_vllms_copy(self) -> None:
        """It would keep all of them until the request ends."""
        state = self._vllm.output_processor.request_states.get(self._request_id)
        if state and state.logprobs_processor:
            state.logprobs_processor.logprobs = FlatLogprobs()
