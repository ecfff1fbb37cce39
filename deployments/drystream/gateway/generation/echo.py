"""A prompt as the beginning of its own reply."""

from drystream.core.messages import PositionLogprobs, Prompt
from drystream.core.token_bytes import TokenBytes
from drystream.events import Text
from drystream.gateway.generation.choice import Choice
from drystream.gateway.output.pipeline import Delta, Logprob

_UNSCORED = PositionLogprobs(0.0)


def echo_of(prompt: Prompt, choice: Choice, token_bytes: TokenBytes) -> Delta:
    """The prompt as a delta, with a logprob for each token if the request wants any."""
    pieces = token_bytes.in_arguments
    logprobs = []
    if (count := choice.job.logprobs) is not None:
        # Nothing comes before the first token, so its value has no meaning.
        scores = [_UNSCORED, *choice.prompt_logprobs]
        for token, candidates in zip(choice.job.prompt, scores, strict=True):
            value = candidates.chosen
            if choice.job.prompt_candidates > count:  # `prompt_logprobs` wants more
                top = (candidates.top_tokens[:count], candidates.top_values[:count])
                candidates = PositionLogprobs(value, *top)
            logprobs.append(Logprob(token, pieces[token], value, candidates, pieces))
    if choice.job.is_truncated:
        prompt = list(choice.job.prompt)
    text = _as_sent(prompt, pieces)
    return Delta(choice.index, [Text(text)], [], logprobs)


def _as_sent(prompt: Prompt, pieces: list[bytes]) -> str:
    text = bytearray()
    for part in prompt:
        if isinstance(part, int):
            text += pieces[part]
        else:
            text += part.encode()
    return text.decode(errors="replace")
