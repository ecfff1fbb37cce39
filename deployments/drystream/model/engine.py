"""Jobs in, chunks of token IDs out."""

import asyncio
import logging
import math
from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from vllm import RequestOutput
from vllm.exceptions import GracefulHTTPError, VLLMClientError
from vllm.inputs import EngineInput, tokens_input
from vllm.lora.request import LoRARequest
from vllm.v1.engine.exceptions import EngineDeadError
from vllm.v1.engine.output_processor import RequestOutputCollector

from drystream.config import EngineConfig
from drystream.core.messages import (
    Adapter,
    AnyJob,
    Chunk,
    Image,
    ImageJob,
    Job,
    PoolingJob,
    PositionLogprobs,
)
from drystream.errors import (
    OVERLOADED,
    DrystreamError,
    RequestError,
    ServerError,
    UnavailableError,
    refuse,
)
from drystream.model import watchdog
from drystream.model.adapters import AdapterLoader
from drystream.model.images import ImageProcessor
from drystream.model.logprobs import LogprobCollector, read_prompt_logprobs
from drystream.model.params import dry_arguments, sampling_params
from drystream.model.pooling import Pooler
from drystream.model.sampler.dry.settings import DrySettings
from drystream.model.sharing.load import LoadMeter
from drystream.model.startup.engine_args import start_vllm
from drystream.model.startup.kernel_warm_up import warm_up
from drystream.model.telemetry import VllmMetrics, describe_request
from drystream.monitoring.tracing import current_span

if TYPE_CHECKING:
    from drystream.model.sampler.dry.trace import Tracer

logger = logging.getLogger("ray.serve")

_USUAL_FINISHES = (None, "stop", "length", "repetition")


class Engine:
    def __init__(self, config: EngineConfig) -> None:
        self.load = LoadMeter()
        self._vllm = start_vllm(config, self.load)
        self.seats = self._vllm.vllm_config.scheduler_config.max_num_seqs
        self._adapters = AdapterLoader(self._vllm)
        self._images = ImageProcessor(self._vllm)
        self._pooler = Pooler(self._vllm)
        self._metrics = VllmMetrics(self._vllm)
        self._pools = config.pools
        self._identity = config.identity
        self._stall_timeout = config.stall_timeout

    @property
    def dead(self) -> bool:
        return self._vllm.errored

    def shutdown(self) -> None:
        self._vllm.shutdown()

    async def warm_up(self) -> None:
        """Must be awaited before the first job."""
        await self._vllm.collective_rpc("drystream_patch_runner")
        if not self._pools:
            await warm_up(self._vllm, self._generate, self._identity)
        self._metrics.start()

    async def kill_when_frozen(self) -> None:
        """Kills a frozen engine, so that its streams end and Serve replaces it."""
        if self._vllm.vllm_config.parallel_config.use_ray:
            cpu_seconds = None  # the workers are not our children
        else:
            cpu_seconds = watchdog.cpu_seconds_of_children
        with suppress(EngineDeadError):
            await watchdog.wait_until_frozen(
                self._vllm.is_sleeping, cpu_seconds, self._stall_timeout
            )
            logger.error(
                "The engine has stopped making progress, and is being replaced."
            )
            watchdog.kill_children()

    def run(self, job: AnyJob, request_id: str) -> AsyncGenerator[Chunk]:
        """Closing the generator frees the engine's requests."""
        # Serve replaces each deployment's replicas at its own pace.
        if job.model_identity != self._identity:
            raise UnavailableError("the model is being replaced")
        match job:
            case Job():
                return self._generate(job, request_id)
            case ImageJob():
                return self._measure(job.image)
            case PoolingJob():
                return self._pool(job, request_id)

    async def _measure(self, image: Image) -> AsyncGenerator[Chunk]:
        yield Chunk([])
        # Interrupted, it would lose the pixels of an image that vLLM takes for cached.
        tokens = await asyncio.shield(self._images.tokens_of(image))
        yield Chunk(tokens, last=True)

    async def _pool(self, job: PoolingJob, request_id: str) -> AsyncGenerator[Chunk]:
        with _as_our_errors():
            if self.dead:
                raise EngineDeadError
            adapter = await self._lora_request(job.adapter)
            yield Chunk([])
            vectors = await self._pooler.vectors_of(job, adapter, request_id)
        yield Chunk([], last=True, vectors=vectors)

    async def _generate(self, job: Job, request_id: str) -> AsyncGenerator[Chunk]:
        span = current_span()
        outputs = await self._submit(job, request_id)
        output = None
        finished = False
        is_first = True
        try:
            tracer = self._tracer_for(job)
            logprobs = None
            if job.logprobs is not None:
                logprobs = LogprobCollector(self._vllm, outputs, job.logprobs)
            yield Chunk([])
            while not finished:
                # vLLM merges the steps that ended while we were not reading.
                output = outputs.get_nowait() or await outputs.get()
                assert isinstance(output, RequestOutput)
                finished = output.finished
                if is_first and job.images and _was_never_queued(output):
                    # The engine lacked an image, which the next try will bring.
                    yield Chunk([], is_paused=True)
                    return
                step_logprobs = logprobs.take() if logprobs else None
                scores = None
                if is_first and job.scores_prompt:
                    scores = await asyncio.to_thread(_prompt_logprobs, output, job)
                if is_first and _gives_no_token(output, job):
                    yield Chunk([], last=True, prompt_logprobs=scores)
                    return
                chunk = _chunk(output, job, step_logprobs)
                if is_first:
                    queued = _seconds_queued(output)
                    chunk = chunk._replace(
                        prompt_logprobs=scores, seconds_queued=queued
                    )
                is_first = False
                if tracer:
                    repeats = await asyncio.to_thread(tracer.follow, chunk.tokens)
                    chunk = chunk._replace(repeats=repeats)
                yield chunk
        except EngineDeadError:
            raise ServerError("the engine died") from None
        except VLLMClientError:  # the scheduler could not make its grammar
            raise _failure(job, "error") from None
        finally:
            if isinstance(output, RequestOutput):
                describe_request(span, output)
            if not finished and not self.dead:
                self._metrics.count_abort(outputs.request_id)
                await self._vllm.abort(outputs.request_id, internal=True)
            outputs.close()

    def _tracer_for(self, job: Job) -> "Tracer | None":
        if not job.dry_trace:
            return None
        settings = DrySettings.parse(dry_arguments(job))
        if settings is None:
            return None
        # Imported late: vLLM's CPU worker cannot start once Numba is loaded.
        from drystream.model.sampler.dry.trace import Tracer

        return Tracer(job, settings, self._vllm.model_config.get_vocab_size())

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
        self._check_carried_stages(job)
        with _as_our_errors():
            params = sampling_params(job)
            adapter = await self._lora_request(job.adapter)
            outputs = await self._vllm.add_request(
                request_id,
                await self._prompt_of(job),
                params,
                lora_request=adapter,
                priority=job.lane.priority,
            )
        self._images.note_sent(job.images)
        return outputs

    async def _prompt_of(self, job: Job) -> EngineInput:
        if job.images:
            return await self._images.prompt_of(job)
        tokens = job.prompt + job.kept
        return tokens_input(tokens.tolist(), cache_salt=job.cache_salt)

    async def _lora_request(self, adapter: Adapter | None) -> LoRARequest | None:
        return await self._adapters.request_for(adapter) if adapter else None

    def _check_carried_stages(self, job: Job) -> None:
        """Their number has to follow one token at a time, and on one device."""
        config = self._vllm.vllm_config
        if config.speculative_config:
            obstacle = "speculative decoding"
        elif config.parallel_config.enable_batch_sharded_sampling:
            obstacle = "enable_batch_sharded_sampling"
        else:
            return
        if switch := job.sampling.carrying_switch:
            cause = f"it cannot run under {obstacle}, which this server has on"
            raise refuse(switch, cause)


@contextmanager
def _as_our_errors() -> Iterator[None]:
    try:
        yield
    except EngineDeadError:
        raise UnavailableError("the engine is restarting") from None
    except GracefulHTTPError as error:
        raise UnavailableError(str(error), retry_after=1, status=OVERLOADED) from None
    except (VLLMClientError, ValueError, TypeError) as error:
        raise RequestError(str(error)) from None


def _was_never_queued(output: RequestOutput) -> bool:
    assert output.metrics
    return output.outputs[0].finish_reason == "error" and not output.metrics.queued_ts


def _gives_no_token(first_output: RequestOutput, job: Job) -> bool:
    if job.sampling.max_tokens == 0:
        return True
    return bool(job.banned_next) and _found_no_candidate(first_output, job)


def _found_no_candidate(output: RequestOutput, job: Job) -> bool:
    """With all tokens ruled out, vLLM still samples one, which a grammar may reject."""
    choice = output.outputs[0]
    if choice.finish_reason == "error":
        return job.constraint is not None and len(choice.token_ids) == 1
    if not choice.token_ids:
        return False
    token = choice.token_ids[0]
    return token in job.banned_next or job.logit_bias.get(token) == -math.inf


def _chunk(
    output: RequestOutput, job: Job, logprobs: list[PositionLogprobs] | None
) -> Chunk:
    choice = output.outputs[0]
    is_paused = choice.finish_reason == "abort" and logprobs is not None
    if not is_paused and choice.finish_reason not in _USUAL_FINISHES:
        raise _failure(job, choice.finish_reason)
    last = output.finished and not is_paused
    cached = output.num_cached_tokens or 0
    return Chunk(list(choice.token_ids), last, cached, logprobs, is_paused=is_paused)


def _seconds_queued(output: RequestOutput) -> float:
    assert output.metrics
    return max(output.metrics.scheduled_ts - output.metrics.queued_ts, 0)


def _prompt_logprobs(output: RequestOutput, job: Job) -> list[PositionLogprobs]:
    if not output.outputs[0].token_ids:  # it ended before its prompt did
        raise _failure(job, output.outputs[0].finish_reason)
    return read_prompt_logprobs(output.prompt_logprobs)


def _failure(job: Job, finish_reason: str | None) -> DrystreamError:
    if job.constraint and finish_reason == "error":
        return refuse(
            job.constraint.field,
            "no token fits the grammar, or it cannot be followed fast enough",
        )
    return ServerError(f"the engine ended the request: {finish_reason}")
