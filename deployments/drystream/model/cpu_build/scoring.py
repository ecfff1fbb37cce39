"""Bounds the memory that scoring a prompt takes.

A scored position needs a whole row of logits. V1 would make the rows of a whole step at
once, which can be gigabytes, and has set no memory aside for them.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from torch import Tensor
from vllm.v1.worker.gpu_model_runner import GPUModelRunner

from drystream.model.vllm_patches.scoring import logits_by_row

ROWS_AT_ONCE = 128
_VLLMS_SCORE_STEP = GPUModelRunner._get_prompt_logprobs_dict


def score_in_slices() -> None:
    GPUModelRunner._get_prompt_logprobs_dict = _score_slices  # type: ignore[method-assign, assignment]


def _score_slices(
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
                finished |= _VLLMS_SCORE_STEP(runner, states, {request_id: rows})
        request.num_computed_tokens = computed_before
        request.prompt_token_ids = prompt
    return finished


@contextmanager
def _scoring_by_row(model: Any, step: Tensor) -> Iterator[None]:
    usual = model.compute_logits
    model.compute_logits = logits_by_row(usual, step)
    try:
        yield
    finally:
        model.compute_logits = usual
