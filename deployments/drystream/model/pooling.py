"""Embeds or scores a job's inputs, each as a request of its own to vLLM."""

import asyncio

import numpy as np
from vllm import PoolingParams
from vllm.entrypoints.pooling.scoring.utils import compress_token_type_ids
from vllm.inputs import tokens_input
from vllm.lora.request import LoRARequest
from vllm.v1.engine.async_llm import AsyncLLM

from drystream.core.messages import PoolingInput, PoolingJob, Vectors
from drystream.errors import ServerError, refuse
from drystream.model.sharing.turns import Turns


class Pooler:
    def __init__(self, vllm: AsyncLLM) -> None:
        self._vllm = vllm
        self._turns = Turns()

    async def vectors_of(
        self, job: PoolingJob, adapter: LoRARequest | None, request_id: str
    ) -> Vectors:
        params = PoolingParams(
            task="embed" if job.kind == "embedding" else "classify",
            use_activation=job.use_activation,
        )
        runs = [
            asyncio.create_task(
                self._pool(each, job, params.clone(), adapter, f"{request_id}-{index}")
            )
            for index, each in enumerate(job.inputs)
        ]
        try:
            vectors = np.stack(await asyncio.gather(*runs))
        finally:
            for run in runs:
                run.cancel()
        if job.kind == "rerank" and vectors.shape[1] != 1:
            raise refuse("model", f"it gives {vectors.shape[1]} scores, and not one")
        if not np.isfinite(vectors).all():
            raise ServerError("the model's numbers overflowed; set dtype to float32")
        return self._shortened(vectors, job)

    async def _pool(
        self,
        pooled: PoolingInput,
        job: PoolingJob,
        params: PoolingParams,
        adapter: LoRARequest | None,
        request_id: str,
    ) -> Vectors:
        if pooled.types:
            types = compress_token_type_ids(list(pooled.types))
            params.extra_kwargs = {"compressed_token_type_ids": types}
        prompt = tokens_input(pooled.tokens.tolist(), cache_salt=job.cache_salt)
        with self._turns.of_an_input(job.lane) as turn:
            outputs = self._vllm.encode(
                prompt, params, request_id, adapter, priority=turn
            )
            (output,) = [each async for each in outputs]
        vector: Vectors = output.outputs.data.float().numpy()
        return vector

    def _shortened(self, vectors: Vectors, job: PoolingJob) -> Vectors:
        """vLLM does this only for a model that says so, and many that can do not."""
        if job.dimensions is None:
            return vectors
        if job.dimensions > vectors.shape[1]:
            cause = f"it is {job.dimensions}, but the model has {vectors.shape[1]}"
            raise refuse("dimensions", cause)
        kept = vectors[:, : job.dimensions]
        if self._normalises(job):
            kept = kept / np.linalg.norm(kept, axis=1, keepdims=True).clip(1e-12)
        return kept

    def _normalises(self, job: PoolingJob) -> bool:
        if job.use_activation is not None:
            return job.use_activation
        pooler_config = self._vllm.model_config.pooler_config
        assert pooler_config
        return pooler_config.use_activation is not False
