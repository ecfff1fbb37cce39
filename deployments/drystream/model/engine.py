"""Jobs in, chunks of token IDs out."""

import asyncio
from collections.abc import AsyncGenerator

from vllm import RequestOutput
from vllm.exceptions import GracefulHTTPError, VLLMClientError
from vllm.inputs import TokensPrompt, tokens_input
from vllm.v1.engine.exceptions import EngineDeadError
from vllm.v1.engine.output_processor import RequestOutputCollector

from drystream.config import EngineConfig
from drystream.errors import OVERLOADED, RequestError, ServerError, UnavailableError, refuse
from drystream.messages import Candidates, Chunk, Job
from drystream.model.params import sampling_params
from drystream.model.startup import start_vllm
from drystream.model.warm_up import warm_up

_LOWEST_LOGPROB = -9999.0  # JSON has no -inf


class Engine:
    def __init__(self, config: EngineConfig) -> None:
        self._vllm = start_vllm(config)
        self._identity = config.identity
        self._speculating = bool(config.speculative_config)

    @property
    def dead(self) -> bool:
        return self._vllm.errored

    def shutdown(self) -> None:
        self._vllm.shutdown()

    async def warm_up(self) -> None:
        await warm_up(self._vllm, self.generate, self._identity)

    async def generate(self, job: Job, request_id: str) -> AsyncGenerator[Chunk]:
        """Closing the generator frees the engine's request."""
        outputs, finished = await self._submit(job, request_id), False
        try:
            yield Chunk([])
            while not finished:
                # vLLM merges the steps that ended while we were not reading.
                output = outputs.get_nowait() or await outputs.get()
                assert isinstance(output, RequestOutput)
                finished = output.finished
                yield _chunk(output, job)
        except EngineDeadError:
            raise ServerError("the engine died") from None
        finally:
            if not finished and not self.dead:
                await self._vllm.abort(outputs.request_id, internal=True)
            outputs.close()

    async def _submit(self, job: Job, request_id: str) -> RequestOutputCollector:
        submission = asyncio.ensure_future(self._add_request(job, request_id))
        try:
            return await asyncio.shield(submission)
        except asyncio.CancelledError:
            # Interrupted half-way, vLLM could keep a request that nobody reads.
            await asyncio.wait([submission])
            if not submission.exception():
                await self._vllm.abort(submission.result().request_id, internal=True)
            raise

    async def _add_request(self, job: Job, request_id: str) -> RequestOutputCollector:
        if job.model_identity != self._identity:  # Serve replaces each deployment's replicas at its own pace
            raise UnavailableError("the model is being replaced")
        try:
            params = sampling_params(job, self._speculating)
            tokens = job.prompt.tolist()
            # vLLM checks the first form in a thread, which a grammar needs, and the second on our event loop.
            prompt = TokensPrompt(prompt_token_ids=tokens) if job.constraint else tokens_input(tokens)
            return await self._vllm.add_request(request_id, prompt, params)
        except EngineDeadError:
            raise UnavailableError("the engine is restarting") from None
        except GracefulHTTPError as error:
            raise UnavailableError(str(error), retry_after=1, status=OVERLOADED) from None
        except (VLLMClientError, ValueError, TypeError) as error:
            if job.constraint and error.__cause__:
                raise refuse(job.constraint.field, _grammar_fault(error.__cause__)) from None
            raise RequestError(str(error)) from None


def _grammar_fault(error: BaseException) -> str:
    """xgrammar's message, without the time and the place in its source."""
    first_line = str(error).strip().partition("\n")[0]
    return first_line.rpartition(".cc:")[2].lstrip("0123456789: ")[:300]


def _chunk(output: RequestOutput, job: Job) -> Chunk:
    choice = output.outputs[0]
    if choice.finish_reason not in (None, "stop", "length", "repetition"):
        if job.constraint and choice.finish_reason == "error":
            raise refuse(job.constraint.field, "the engine could not compile the grammar, or follow it fast enough")
        raise ServerError(f"the engine ended the request: {choice.finish_reason}")
    tokens, logprobs = list(choice.token_ids), None
    if job.logprobs is not None:
        logprobs = []
        for token, candidates in zip(tokens, choice.logprobs or [], strict=True):
            values = {other: max(_LOWEST_LOGPROB, entry.logprob) for other, entry in (candidates or {}).items()}
            best = sorted(values.items(), key=lambda item: -item[1])[: job.logprobs]
            logprobs.append(Candidates(values[token], [item for item in best if item[1] > _LOWEST_LOGPROB]))
    return Chunk(tokens, output.finished, output.num_cached_tokens or 0, logprobs)
