"""Bounds the log-probabilities and the trace that a gateway holds for one reply."""

from drystream.config import LiveConfig
from drystream.core.messages import Request
from drystream.core.sampling import Sampling
from drystream.errors import refuse

_FEWEST_TOKENS_UNASKED = 4096


def most_held_tokens(
    request: Request,
    sampling: Sampling,
    prompts: list[list[int]],
    context: int,
    config: LiveConfig,
) -> int | None:
    """The tokens that a choice may have, if its context would allow too many.

    Most clients set no `max_tokens`, and their replies end long before this.
    """
    # A stream may hold a call until it ends, and may end with its whole trace.
    is_held = not request.streamed or request.has_tools or request.dry_trace
    per_token = request.choices * request.details_per_token
    if not (is_held and per_token):
        return None
    fitting = config.max_reply_logprobs // per_token
    wanted = context - min(map(len, prompts))
    if sampling.max_tokens >= 0:
        wanted = min(sampling.max_tokens, wanted)
    if wanted <= fitting:
        return None
    if sampling.max_tokens < 0 and fitting >= _FEWEST_TOKENS_UNASKED:
        return fitting
    raise refuse(
        "max_tokens",
        f"{wanted} tokens with {per_token} log-probabilities each are over the limit "
        f"of {config.max_reply_logprobs} (max_reply_logprobs); "
        f"ask for {fitting} or fewer",
    )
