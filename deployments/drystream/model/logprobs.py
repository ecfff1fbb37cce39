"""vLLM's log-probabilities in our form, and a bound on how many a replica holds."""

import asyncio
from collections.abc import Iterable

from vllm import RequestOutput
from vllm.logprobs import Logprob
from vllm.v1.engine.async_llm import AsyncLLM
from vllm.v1.engine.output_processor import RequestOutputCollector

from drystream.core.messages import PositionLogprobs

_LOWEST_LOGPROB = -9999.0  # JSON has no -inf
_MOST_UNREAD = 2**12
_SECONDS_BETWEEN_LOOKS = 0.25


def read_logprobs(
    tokens: Iterable[int], positions: Iterable[dict[int, Logprob] | None], count: int
) -> list[PositionLogprobs]:
    logprobs = []
    for token, candidates in zip(tokens, positions, strict=True):
        values = {
            other: max(_LOWEST_LOGPROB, entry.logprob)
            for other, entry in (candidates or {}).items()
        }
        best = sorted(values.items(), key=lambda item: -item[1])[:count]
        possible = [item for item in best if item[1] > _LOWEST_LOGPROB]
        logprobs.append(PositionLogprobs(values[token], possible))
    return logprobs


async def abort_when_unread(
    vllm: AsyncLLM, outputs: RequestOutputCollector, count: int
) -> None:
    """Ends a request whose reader falls behind, since vLLM cannot hold one back.

    Until then, it drops the copy that vLLM keeps of all that it has handed over.
    """
    states = vllm.output_processor.request_states
    while state := states.get(outputs.request_id):
        assert state.logprobs_processor
        assert isinstance(state.logprobs_processor.logprobs, list)
        del state.logprobs_processor.logprobs[: -state.stream_interval]
        if isinstance(outputs.output, RequestOutput):
            unread = len(outputs.output.outputs[0].token_ids) * (1 + count)
            if unread > _MOST_UNREAD:
                await asyncio.shield(vllm.abort(outputs.request_id, internal=True))
        await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
