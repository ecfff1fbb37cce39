"""llama.cpp's `timings`, which its clients also look for in OpenAI's replies."""

from drystream.core.messages import Json
from drystream.events import Finish
from drystream.gateway.generation.reply import Reply


def timings(reply: Reply, index: int, finish: Finish) -> Json:
    choice = reply.choices[index]
    evaluated = finish.prompt_tokens - choice.cached_tokens
    prompt_seconds = choice.first_token_at - reply.context.arrived
    predicted_seconds = choice.last_token_at - choice.first_token_at
    return {
        "cache_n": choice.cached_tokens,
        **_speed("prompt", evaluated, prompt_seconds),
        **_speed("predicted", finish.completion_tokens, predicted_seconds),
    }


def _speed(phase: str, tokens: int, seconds: float) -> Json:
    milliseconds = 1000 * seconds
    return {
        f"{phase}_n": tokens,
        f"{phase}_ms": milliseconds,
        f"{phase}_per_token_ms": _ratio(milliseconds, tokens),
        f"{phase}_per_second": _ratio(tokens, seconds),
    }


def _ratio(numerator: float, denominator: float) -> float:
    if not denominator:
        return 0.0
    return numerator / denominator
