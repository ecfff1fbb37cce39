"""A request that the engine's own process refuses. Few clients could provoke one."""

import asyncio
from array import array

import pytest

from drystream.config import EngineConfig
from drystream.core.messages import Constraint, Job
from drystream.core.sampling import Sampling
from drystream.errors import RequestError
from harness.servers import gpu_build
from harness.tiny_models import models

LARK = '%llguidance {"no_forcing": true}\nstart: /ab/'


@gpu_build.only
def test_a_grammar_that_cannot_catch_up_is_refused_and_is_no_lost_replica(tmp_path):
    from drystream.model.engine import Engine

    model = models.pieces(tmp_path, context=64)
    arguments = {"enforce_eager": True, "disable_log_stats": True, "max_num_seqs": 1}
    config = EngineConfig(model=str(tmp_path), dtype="float32", engine_args=arguments)

    async def go_on(engine, kept):
        job = Job(
            model_identity=config.identity,
            prompt=array("i", [1]),
            sampling=Sampling(max_tokens=2),
            llama_order=False,
            breaker_table=b"",
            end_tokens=[model.end_token],
            min_tokens=0,
            logit_bias={},
            logprobs=None,
            constraint=Constraint("grammar", lark=LARK),
            prefix_keys=array("Q"),
            kept=array("i", [model.id(kept)]),
        )
        return [chunk async for chunk in engine.run(job, kept)]

    async def refused_and_then_answered():
        engine = Engine(config)
        try:
            with pytest.raises(RequestError, match="no token fits the grammar"):
                await go_on(engine, "x")
            assert (await go_on(engine, "a"))[-1].last
        finally:
            engine.shutdown()

    asyncio.run(refused_and_then_answered())
