"""Which jobs score their prompt, for `echo` or `prompt_logprobs`, and the limit."""

from drystream.config import LiveConfig
from drystream.core.messages import Chat, Request, added_tokens
from drystream.resolver.loading.model_facts import ModelFacts
from drystream.resolver.tokenizer.prompts import EncodedPrompt, check_ids


def scores_prompt(request: Request, prompt: list[int], choice: int) -> bool:
    """A prompt's choices share `prompt_logprobs`, so the others may use the cache."""
    if len(prompt) == 1:  # a first token has no score
        return False
    is_first = choice == 0
    return request.scores_prompt or (request.prompt_logprobs is not None and is_first)


def prompt_candidates(request: Request) -> int:
    echoed = request.logprobs if request.scores_prompt else 0
    return max(echoed or 0, request.prompt_logprobs or 0)


def check_scores(
    facts: ModelFacts,
    request: Request,
    prompts: list[EncodedPrompt],
    config: LiveConfig,
) -> None:
    positions = sum(len(each.tokens) + added_tokens(each.images) for each in prompts)
    if not isinstance(request.source, Chat):  # each choice has a copy
        positions *= request.n
    scores = 0
    if request.scores_prompt:
        scores += positions * (1 + (request.logprobs or 0))
        config.enforce("max_prompt_logprobs", "echo", scores)
    if request.prompt_logprobs is not None:
        scores += positions * (1 + request.prompt_logprobs)
        config.enforce("max_prompt_logprobs", "prompt_logprobs", scores)
        # An image's token may have no logit, and the engine would die of reading it.
        for image in prompts[0].images:
            check_ids(facts, "prompt_logprobs", image.tokens)
