"""Makes a seeded request's draws depend on its tokens alone, on vLLM's V1 runner.

The V2 runner draws by seed and position. V1 gives each request a generator, which goes on step by step.
"""

from typing import Any

import torch
from vllm.v1.worker.gpu_input_batch import CachedRequestState

from drystream.model.kept import count_kept

_OFFSET_PER_DRAW = 4  # what vLLM itself takes back for a discarded draw
_VLLMS_POST_INIT: Any = CachedRequestState.__post_init__


def skip_draws_of_kept_tokens() -> None:
    CachedRequestState.__post_init__ = _post_init  # type: ignore[method-assign]


def _post_init(request: CachedRequestState) -> None:
    _VLLMS_POST_INIT(request)
    generator = request.generator
    if generator is None or request.sampling_params is None:
        return
    draws = min(count_kept(request.sampling_params), request.num_prompt_tokens)
    if generator.device.type == "cpu":
        torch.randint(0, 2**31, (draws,), generator=generator)  # as the CPU's sampler draws
    else:
        generator.set_offset(draws * _OFFSET_PER_DRAW)
