"""All that a request adds to the logits of single tokens, bans included."""

import math

from drystream.core.messages import Chat, Request
from drystream.errors import refuse, show
from drystream.resolver.loading.model_facts import ModelFacts
from drystream.resolver.tokenizer.prompts import check_ids


def logit_bias(request: Request, facts: ModelFacts, limit: int) -> dict[int, float]:
    bias = _requested_bias(request, facts, limit)
    check_ids(facts, "logit_bias", bias)

    check_ids(facts, "custom_token_bans", request.banned_tokens)
    bias |= dict.fromkeys(request.banned_tokens, -math.inf)
    if len(bias) > limit:
        raise refuse(
            "custom_token_bans",
            f"with logit_bias it has {len(bias)} tokens, "
            f"which is over the limit of {limit} (max_logit_bias)",
        )

    if request.bans_end_tokens:
        banned = set(facts.end_tokens) - set(request.stop_token_ids)
        bias |= dict.fromkeys(banned, -math.inf)
    if isinstance(request.source, Chat) and request.source.tool_choice == "none":
        bias |= dict.fromkeys(facts.markers.call_openers, -math.inf)
    return bias


def _requested_bias(
    request: Request, facts: ModelFacts, limit: int
) -> dict[int, float]:
    room = limit
    bias: dict[int, float] = {}
    for target, amount in request.logit_bias:
        if isinstance(target, int):
            tokens = [target]
        else:
            tokens = facts.vocabulary.encode_bare(target, room)
        room -= len(tokens)
        if room < 0:
            raise refuse(
                "logit_bias",
                f"at {show(target)} it passes {limit} tokens (max_logit_bias)",
            )
        for token in tokens:
            bias[token] = bias.get(token, 0.0) + amount
    return bias
