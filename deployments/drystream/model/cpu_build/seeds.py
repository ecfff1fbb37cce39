"""Makes a seeded request's draws depend on its tokens alone.

The V2 runner draws by seed and position. V1 gives each request a generator, which goes
on step by step.
"""

from typing import Any

import torch
from vllm.v1.worker.cpu_model_runner import CPUModelRunner
from vllm.v1.worker.gpu_input_batch import CachedRequestState

from drystream.model.sampler.kept import count_kept

_VLLMS_POST_INIT: Any = CachedRequestState.__post_init__
_VLLMS_SAMPLE_TOKENS: Any = CPUModelRunner.sample_tokens


def patch_seeds() -> None:
    CachedRequestState.__post_init__ = _skip_draws_of_kept_tokens  # type: ignore[method-assign]
    CPUModelRunner.sample_tokens = _spare_generators_of_split_prompts  # type: ignore[method-assign, assignment]


def _skip_draws_of_kept_tokens(request: CachedRequestState) -> None:
    _VLLMS_POST_INIT(request)
    if request.generator and request.sampling_params:
        draws = count_kept(request.sampling_params)
        # vLLM's sampler draws in this way, once for each token.
        torch.randint(0, 2**31, (draws,), generator=request.generator)


def _spare_generators_of_split_prompts(runner: CPUModelRunner, grammars: Any) -> Any:
    """While a prompt is split over steps, the runner samples a token and discards it.

    It then winds the request's generator back, which on a CPU raises and kills the
    engine. So we hide those requests' generators until the step is over.
    """
    generators = runner.input_batch.generators
    is_discarded = runner.discard_request_mask.np
    spared = {}
    for row in list(generators):
        if is_discarded[row]:
            spared[row] = generators.pop(row)
    try:
        return _VLLMS_SAMPLE_TOKENS(runner, grammars)
    finally:
        generators.update(spared)
