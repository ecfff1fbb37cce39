"""llama.cpp's `timings`, which its clients also look for in OpenAI's replies."""

from drystream.events import Finish
from drystream.gateway.reply import Reply
from drystream.messages import Json


def timings(reply: Reply, index: int, finish: Finish) -> Json:
    choice = reply.choices[index]
    evaluated = finish.prompt_tokens - choice.cached_tokens
    return {
        "cache_n": choice.cached_tokens,
        **_speed("prompt", evaluated, choice.first_token_at - reply.context.arrived),
        **_speed(
            "predicted",
            finish.completion_tokens,
            choice.last_token_at - choice.first_token_at,
        ),
    }


def _speed(phase: str, tokens: int, seconds: float) -> Json:
    return {
        f"{phase}_n": tokens,
        f"{phase}_ms": 1000 * seconds,
        f"{phase}_per_token_ms": 1000 * seconds / tokens if tokens else 0.0,
        f"{phase}_per_second": tokens / seconds if seconds else 0.0,
    }
