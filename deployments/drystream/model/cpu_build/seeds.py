"""Makes a seeded request's draws depend on its tokens alone, on vLLM's V1 runner.

The V2 runner draws by seed and position. V1 gives each request a generator, which goes
on step by step.
"""

from typing import Any

import torch
from vllm.v1.worker.gpu_input_batch import CachedRequestState

from drystream.model.kept import count_kept

_VLLMS_POST_INIT: Any = CachedRequestState.__post_init__


def skip_draws_of_kept_tokens(vocabulary_size: int) -> None:
    def post_init(request: CachedRequestState) -> None:
        _VLLMS_POST_INIT(request)
        if not request.generator or not request.sampling_params:
            return
        if kept := count_kept(request.sampling_params):
            draws = min(kept, request.num_prompt_tokens)
            _skip(request.generator, draws, vocabulary_size)

    CachedRequestState.__post_init__ = post_init  # type: ignore[method-assign]


def _skip(generator: torch.Generator, draws: int, vocabulary_size: int) -> None:
    """Each branch draws as vLLM's sampler does on that device."""
    device = generator.device
    if device.type == "cpu":
        torch.randint(0, 2**31, (draws,), generator=generator)
    else:
        noise = torch.empty(vocabulary_size, dtype=torch.float32, device=device)
        noise.exponential_(generator=generator)
        generator.set_offset(generator.get_offset() * draws)
