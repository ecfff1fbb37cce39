"""Runs each kind of request once, so that no client's request has to compile a kernel.

vLLM's own warm-up samples with every option at once. But Triton compiles a kernel again
for each type of logits and each constant, so a request with fewer options still finds
it cold.
"""

import asyncio
import logging
from array import array
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import replace
from typing import Any

from vllm.config import ModelConfig, VllmConfig
from vllm.model_executor.warmup.jit_warmup import JitWarmupRegistry
from vllm.utils import jit_monitor
from vllm.v1.engine.async_llm import AsyncLLM
from vllm.v1.sample.ops.topk_topp_sampler import register_top_k_top_p_warmups

from drystream.breaker_table import pack_sequences
from drystream.errors import OVERLOADED, RequestError, UnavailableError
from drystream.messages import Chunk, Constraint, Job
from drystream.sampling import Sampling

logger = logging.getLogger("ray.serve")

WORKER_EXTENSION = "drystream.model.warm_up.WorkerWarmUp"

_PRESET = {
    "repeat_penalty": 1.1,
    "presence_penalty": 0.1,
    "frequency_penalty": 0.1,
    "dry_multiplier": 0.8,
    "top_n_sigma": 3,
    "top_k": 40,
    "typical_p": 0.95,
    "top_p": 0.95,
    "min_p": 0.05,
    "xtc_probability": 1,
    "temperature": 0.8,
}
# One count for each variant of the kernel. It gathers count + 1 values, and is compiled
# for the next power of two, and for whether 16 divides that number.
_LOGPROB_COUNTS = (0, 1, 2, 4, 8, 15, 16, 31, 32, 47, 64, 79)
# Longer than any reply here, so the grammar never ends.
_GRAMMAR = Constraint("grammar", lark="start: /[a-z ]{512}/")


async def warm_up(
    vllm: AsyncLLM, generate: Callable[[Job, str], AsyncIterator[Chunk]], identity: str
) -> None:
    async def finish(job: Job, request_id: str) -> None:
        try:
            async for _ in generate(job, request_id):
                pass
        except RequestError as error:
            # engine_args can rule a kind out, for clients too.
            logger.warning("Warm-up left out a kind of request: %s", error)
        except UnavailableError as error:
            # Under a limit on its queue, vLLM never sees a larger crowd.
            if error.status != OVERLOADED:
                raise

    with _metrics_paused(vllm):
        async with _workers_warming_up(vllm):
            for batch in _batches(vllm.vllm_config, identity):
                runs = [finish(job, f"warm-up-{n}") for n, job in enumerate(batch)]
                await asyncio.gather(*runs)


def _batches(config: VllmConfig, identity: str) -> list[list[Job]]:
    """Most hold one job, because one request's options choose a batch's kernels."""
    plain = Job(
        model_identity=identity,
        prompt=array("i", [0, 0, 0]),
        sampling=Sampling(max_tokens=1),
        llama_order=False,
        breaker_table=pack_sequences([]),
        end_tokens=[],
        min_tokens=0,
        logit_bias={},
        logprobs=None,
        constraint=None,
        prefix_keys=array("Q"),
    )
    if not config.kernel_config.enable_jit_warmup:  # eager mode, the default on a CPU
        return [[job] for job in _for_our_code(plain)]

    # The first token comes from the prompt's own step.
    decoding = _with(plain, max_tokens=3)
    jobs = [
        *_for_our_code(decoding),
        *_for_vllms_kernels(decoding, config.model_config),
    ]
    batches = [[job] for job in jobs]
    # Triton has a variant for sizes that 16 divides. These last long enough to share
    # a step.
    crowd = [_with(plain, max_tokens=16)] * 16
    return [*batches, crowd]


def _with(job: Job, **settings: Any) -> Job:
    return replace(job, sampling=job.sampling.model_copy(update=settings))


def _for_our_code(plain: Job) -> Iterator[Job]:
    yield replace(_with(plain, dry_multiplier=1), dry_trace=True)
    yield replace(_with(plain, **_PRESET), llama_order=True, logit_bias={0: 1.0})
    # llguidance takes a second to index the vocabulary.
    yield replace(plain, constraint=_GRAMMAR)


def _for_vllms_kernels(plain: Job, model: ModelConfig) -> Iterator[Job]:
    # With no option set, logits keep the model's type. Any option makes them float32.
    yield plain
    yield _with(plain, temperature=0)
    yield _with(plain, top_k=40)
    yield _with(plain, top_p=0.9)
    yield _with(plain, top_k=40, top_p=0.9)
    # A seed avoids FlashInfer's sampler.
    yield _with(plain, top_k=40, top_p=0.9, seed=1)
    yield _with(plain, min_p=0.05)
    yield replace(plain, logit_bias={0: 1.0})
    penalised = _with(plain, temperature=0.8, repeat_penalty=1.1, presence_penalty=0.1)
    yield penalised

    held_back = replace(plain, min_tokens=1, end_tokens=[0])
    yield held_back
    yield replace(held_back, constraint=_GRAMMAR)

    if model.max_logprobs:
        yield replace(plain, logprobs=1, scores_prompt=True)
    for count in _LOGPROB_COUNTS:
        if count <= model.max_logprobs or model.max_logprobs == -1:
            yield replace(plain, logprobs=count)
            if model.logprobs_mode.startswith("processed"):
                yield replace(penalised, logprobs=count)


@contextmanager
def _metrics_paused(vllm: AsyncLLM) -> Iterator[None]:
    """A wait for the compiler would stay in the latency histograms for good."""
    manager = vllm.logger_manager
    if manager is None:
        yield
        return
    loggers = manager.stat_loggers
    manager.stat_loggers = []
    try:
        yield
    finally:
        manager.stat_loggers = loggers


@asynccontextmanager
async def _workers_warming_up(vllm: AsyncLLM) -> AsyncIterator[None]:
    config = vllm.vllm_config
    if not config.kernel_config.enable_jit_warmup:
        yield
    elif config.parallel_config.worker_extension_cls != WORKER_EXTENSION:
        logger.warning(
            "engine_args replaces worker_extension_cls, "
            "so top-k and top-p may compile during requests"
        )
        yield
    else:
        await vllm.collective_rpc("begin_drystream_warm_up")
        yield
        await vllm.collective_rpc("end_drystream_warm_up")


class WorkerWarmUp:
    """vLLM mixes this into the class of its workers."""

    vllm_config: VllmConfig

    def begin_drystream_warm_up(self) -> None:
        # By now vLLM's monitor reports each compilation as a fault, once a kernel.
        self._drystream_report = jit_monitor._handle_jit_event
        jit_monitor._handle_jit_event = lambda **event: None

        # These kernels have a variant for each range of batch sizes. V2 leaves them
        # cold on CUDA.
        registry = JitWarmupRegistry(self.vllm_config)
        with registry.activate():
            register_top_k_top_p_warmups()
        registry.warmup()

    def end_drystream_warm_up(self) -> None:
        jit_monitor._handle_jit_event = self._drystream_report
