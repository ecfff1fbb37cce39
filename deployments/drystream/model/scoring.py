"""Bounds the memory that scoring a prompt takes, and gives each row the right adapter.

A scored position needs a whole row of logits, and vLLM has set memory aside only for
those of one batch of sequences. V1 would make the rows of a whole step at once, which
can be gigabytes, and V2 1,024 of them. So both get fewer.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from torch import Tensor

ROWS_AT_ONCE = 128
ToLogits = Callable[[Tensor], Tensor]


def _logits_by_row(compute_logits: ToLogits, step: Tensor) -> ToLogits:
    """The model's `compute_logits`, for any slice of a step's hidden states.

    vLLM applies an adapter of the output layer as if the rows were the sampled ones,
    one for each request.
    """
    model = getattr(compute_logits, "__self__", None)
    adapters = getattr(model, "lora_manager", None)
    if adapters is None:
        return compute_logits

    def with_their_adapters(rows: Tensor) -> Tensor:
        mapping = adapters._last_mapping
        start = (rows.storage_offset() - step.storage_offset()) // step.stride(0)
        row_adapters = mapping.index_mapping[start : start + len(rows)]
        adapters.set_adapter_mapping(replace(mapping, prompt_mapping=row_adapters))
        try:
            return compute_logits(rows)
        finally:
            adapters.set_adapter_mapping(mapping)

    return with_their_adapters


@contextmanager
def _scoring_by_row(model: Any, step: Tensor) -> Iterator[None]:
    usual = model.compute_logits
    model.compute_logits = _logits_by_row(usual, step)
    try:
        yield
    finally:
        model.compute_logits = usual


@cache
def score_in_slices_on_v2() -> None:
    from vllm.v1.worker.gpu.sample import prompt_logprob

    score_step = prompt_logprob.compute_prompt_logprobs_with_chunking

    def score_by_row(
        tokens: Tensor, hidden_states: Tensor, compute_logits: ToLogits, *options: Any
    ) -> Any:
        logits_by_row = _logits_by_row(compute_logits, hidden_states)
        return score_step(tokens, hidden_states, logits_by_row, *options)

    prompt_logprob.CHUNK_SIZE = ROWS_AT_ONCE
    prompt_logprob.compute_prompt_logprobs_with_chunking = score_by_row  # type: ignore[assignment]


@cache
def score_in_slices_on_v1() -> None:
    from vllm.v1.worker.gpu_model_runner import GPUModelRunner

    score_step = GPUModelRunner._get_prompt_logprobs_dict

    def score_slices(
        runner: GPUModelRunner, hidden_states: Tensor, scheduled: dict[str, int]
    ) -> dict[str, Any]:
        """Passes each slice off as a step, since vLLM can score over several steps."""
        finished: dict[str, Any] = {}
        # A copy, because vLLM removes each request that it finishes.
        for request_id in list(runner.num_prompt_logprobs):
            if request_id not in scheduled:
                continue
            request = runner.requests[request_id]
            computed_before = request.num_computed_tokens
            prompt = request.prompt_token_ids
            # vLLM makes a tensor of the whole prompt for each slice, which from a list
            # takes milliseconds.
            request.prompt_token_ids = np.array(prompt, np.int64)  # type: ignore[assignment]
            for start in range(0, scheduled[request_id], ROWS_AT_ONCE):
                rows = min(scheduled[request_id] - start, ROWS_AT_ONCE)
                request.num_computed_tokens = computed_before + start
                states = hidden_states[start:]
                with _scoring_by_row(runner.model, hidden_states):
                    finished |= score_step(runner, states, {request_id: rows})
            request.num_computed_tokens = computed_before
            request.prompt_token_ids = prompt
        return finished

    GPUModelRunner._get_prompt_logprobs_dict = score_slices  # type: ignore[method-assign, assignment]
