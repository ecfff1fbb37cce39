"""Prints the Triton kernels that requests would still compile after the warm-up.

Run it on the GPU build under Triton's interpreter, with an engine config as JSON. The
interpreter compiles nothing, so each launch is logged with the key that the compiler
would file it under.
"""

import asyncio
import json
import os
import sys
from array import array
from dataclasses import replace
from pathlib import Path

from triton._C.libtriton import native_specialize_impl
from triton.backends.compiler import BaseBackend
from triton.runtime.interpreter import InterpretedFunction
from triton.runtime.jit import JITFunction

from drystream.config import EngineConfig
from drystream.core.breaker_table import pack_sequences
from drystream.core.messages import Constraint, Job
from drystream.core.sampling import Sampling
from drystream.model.engine import Engine

LOG = Path(os.environ["VARIANTS_LOG"])


def variant(kernel, arguments, keywords):
    compiled = JITFunction(kernel.fn, **kernel.kwargs)
    values = dict(zip(compiled.arg_names, arguments, strict=False)) | keywords
    key = {}
    for each in compiled.params:
        value = values.get(each.name, each.default)
        if not each.is_constexpr:
            by_value, by_alignment = (
                not each.do_not_specialize,
                not each.do_not_specialize_on_alignment,
            )
            value = native_specialize_impl(
                BaseBackend, value, False, by_value, by_alignment
            )
        key[each.name] = value
    return f"{kernel.fn.__module__}.{kernel.fn.__name__} {key}"


def run_and_log(kernel, *arguments, run=InterpretedFunction.run, **keywords):
    with LOG.open("a") as log:
        print(variant(kernel, arguments, keywords), file=log)
    return run(kernel, *arguments, **keywords)


InterpretedFunction.run = (
    run_and_log  # vLLM's processes are spawned, and so import this module too
)


def launched():
    return set(LOG.read_text().splitlines())


def client_jobs(identity):
    """Other values and other mixtures than the warm-up's."""

    def job(**settings):
        prompt = array("i", [300, 301, 302] * 4)
        sampling = Sampling(max_tokens=5, **settings)
        return Job(
            identity,
            prompt,
            sampling,
            False,
            pack_sequences([]),
            [2],
            0,
            {},
            None,
            None,
            array("Q"),
        )

    grammar = Constraint("grammar", lark="start: /[0-9]{99}/")
    return [
        job(),
        job(temperature=0),
        job(temperature=0.5, seed=7),
        job(top_k=3, top_p=0.5, frequency_penalty=1),
        job(min_p=0.2, dry_multiplier=2),
        replace(job(), logit_bias={5: 1, 6: -1}, min_tokens=4),
        replace(job(temperature=0.5), constraint=grammar),
        replace(
            job(top_k=5, xtc_probability=0.5, repeat_penalty=1.2), llama_order=True
        ),
        *(
            replace(job(temperature=0.5), logprobs=count)
            for count in (0, 3, 10, 20, 63, 100)
        ),
    ]


async def main(config):
    async def finish(index, job):
        async for _ in engine.run(job, f"client-{index}"):
            pass

    engine = Engine(config)
    try:
        await engine.warm_up()
        warm = launched()
        jobs = client_jobs(config.identity)
        for index, job in enumerate(jobs):
            await finish(index, job)
        await asyncio.gather(*(finish(index, job) for index, job in enumerate(jobs)))
    finally:
        engine.shutdown()
    cold = launched() - warm
    print(json.dumps({"warm": sorted(warm), "cold": sorted(cold)}))


if __name__ == "__main__":
    asyncio.run(main(EngineConfig.model_validate_json(sys.argv[1])))
