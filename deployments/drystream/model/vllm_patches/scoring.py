"""Lets a model with adapters score a prompt, even if they adapt the output layer.

vLLM applies an adapter of that layer as if the rows were the sampled ones, one for each
request, and so it refuses to score. We give each scored row its own adapter.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from torch import Tensor
from vllm import SamplingParams
from vllm.config import LoRAConfig

ToLogits = Callable[[Tensor], Tensor]


class ScoringLoRAConfig(LoRAConfig):
    def validate_prompt_logprobs(self, params: SamplingParams) -> None:
        """Refuses nothing."""


def score_by_row(runner: Any) -> None:
    scorer = runner.prompt_logprobs_worker
    if scorer is None:  # an earlier stage of a pipeline
        return
    score_step = scorer.compute_prompt_logprobs

    def score(compute_logits: ToLogits, step: Tensor, *others: Any) -> Any:
        return score_step(logits_by_row(compute_logits, step), step, *others)

    scorer.compute_prompt_logprobs = score


def logits_by_row(compute_logits: ToLogits, step: Tensor) -> ToLogits:
    """The model's `compute_logits`, for any slice of a step's hidden states."""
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
