"""Runs each kind of request once, so that no client's request has to compile a kernel.

vLLM's own warm-up samples with every option at once. But Triton compiles a kernel again
for each type of logits and each constant, so a request with fewer options still finds
it cold.
"""

import asyncio
import logging
from array import array
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from vllm.config import ModelConfig, VllmConfig
from vllm.v1.engine.async_llm import AsyncLLM

from drystream.core.breaker_table import pack_sequences
from drystream.core.messages import Chunk, Constraint, Job
from drystream.core.sampling import Sampling
from drystream.errors import OVERLOADED, RequestError, UnavailableError

logger = logging.getLogger("ray.serve")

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

    await vllm.collective_rpc("drystream_begin_warm_up")
    with _metrics_paused(vllm):
        for batch in _batches(vllm.vllm_config, identity):
            runs = [finish(job, f"warm-up-{n}") for n, job in enumerate(batch)]
            await asyncio.gather(*runs)
    await vllm.collective_rpc("drystream_end_warm_up")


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
    yield _with(plain, temperature=0.8)
    yield _with(plain, top_k=40)
    yield _with(plain, top_p=0.9)
    yield _with(plain, top_k=40, top_p=0.9)
    # A seed avoids FlashInfer's sampler.
    yield _with(plain, top_k=40, top_p=0.9, seed=1)
    yield _with(plain, min_p=0.05)
    yield replace(plain, logit_bias={0: 1.0})
    penalised = _with(plain, temperature=0.8, repeat_penalty=1.1, presence_penalty=0.1)
    yield penalised

    if model.max_logprobs:
        yield replace(plain, logprobs=1, scores_prompt=True, prompt_candidates=1)
    for count in _LOGPROB_COUNTS:
        if count <= model.max_logprobs or model.max_logprobs == -1:
            yield replace(plain, logprobs=count)
            if model.logprobs_mode.startswith("processed"):
                yield replace(penalised, logprobs=count)


@contextmanager
def _metrics_paused(vllm: AsyncLLM) -> Iterator[None]:
    """A wait for the compiler would stay in the latency histograms for good."""
    manager = vllm.logger_manager
    assert manager  # our LoadMeter is always among its loggers
    loggers = manager.stat_loggers
    manager.stat_loggers = []
    try:
        yield
    finally:
        manager.stat_loggers = loggers
