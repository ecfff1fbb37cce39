"""Bounds the memory that scoring a prompt takes.

A scored position needs a whole row of logits, and vLLM has set memory aside only for those of one batch of sequences.
V1 would make the rows of a whole step at once, which can be gigabytes, and V2 1,024 of them. So both get fewer.
"""

from functools import cache
from typing import Any

import numpy as np
from torch import Tensor

ROWS_AT_ONCE = 128


def score_in_slices_on_v2() -> None:
    from vllm.v1.worker.gpu.sample import prompt_logprob

    prompt_logprob.CHUNK_SIZE = ROWS_AT_ONCE


@cache
def score_in_slices_on_v1() -> None:
    from vllm.v1.worker.gpu_model_runner import GPUModelRunner

    score_step = GPUModelRunner._get_prompt_logprobs_dict

    def score_slices(runner: GPUModelRunner, hidden_states: Tensor, scheduled: dict[str, int]) -> dict[str, Any]:
        """vLLM can score a prompt over several steps, so each slice is passed off as a step."""
        finished: dict[str, Any] = {}
        for request_id in [each for each in runner.num_prompt_logprobs if each in scheduled]:
            request = runner.requests[request_id]
            computed_before, prompt = request.num_computed_tokens, request.prompt_token_ids
            # vLLM makes a tensor of the whole prompt for each slice, which from a list takes milliseconds.
            request.prompt_token_ids = np.array(prompt, np.int64)  # type: ignore[assignment]
            for start in range(0, scheduled[request_id], ROWS_AT_ONCE):
                rows = min(scheduled[request_id] - start, ROWS_AT_ONCE)
                request.num_computed_tokens = computed_before + start
                finished |= score_step(runner, hidden_states[start:], {request_id: rows})
            request.num_computed_tokens, request.prompt_token_ids = computed_before, prompt
        return finished

    GPUModelRunner._get_prompt_logprobs_dict = score_slices  # type: ignore[method-assign, assignment]
