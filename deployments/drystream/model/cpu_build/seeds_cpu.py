"""Keeps a seeded request from killing vLLM's V1 runner on a CPU.

While a prompt is split over steps, the runner samples a token for it, discards that,
and winds the request's generator back. A CPU's generator cannot be wound back, and
raises. So we hide those requests' generators until the step is over, and their draws do
not depend on how they were split.
"""

from typing import Any

from vllm.v1.worker.cpu_model_runner import CPUModelRunner

_VLLMS_SAMPLE_TOKENS: Any = CPUModelRunner.sample_tokens


def spare_generators_of_split_prompts() -> None:
    CPUModelRunner.sample_tokens = _sample_tokens  # type: ignore[method-assign, assignment]


def _sample_tokens(runner: CPUModelRunner, grammar_output: Any) -> Any:
    generators = runner.input_batch.generators
    is_discarded = runner.discard_request_mask.np
    spared = {}
    for row in list(generators):
        if is_discarded[row]:
            spared[row] = generators.pop(row)
    try:
        return _VLLMS_SAMPLE_TOKENS(runner, grammar_output)
    finally:
        generators.update(spared)
