"""A prompt as the beginning of its own reply."""

from drystream.events import Text
from drystream.gateway.choice import Choice
from drystream.gateway.output import Delta, Logprob
from drystream.messages import Candidates, Prompt
from drystream.token_bytes import TokenBytes

_UNSCORED = Candidates(0.0, [])


def echo_of(prompt: Prompt, choice: Choice, token_bytes: TokenBytes) -> Delta:
    """It has a logprob for each of the prompt's tokens, if the request wants any. The first has no meaningful value."""
    tokens, pieces = choice.job.prompt, token_bytes.in_arguments
    logprobs = []
    if choice.job.logprobs is not None:
        for token, candidates in zip(
            tokens, [_UNSCORED, *choice.prompt_logprobs], strict=True
        ):
            top = tuple(
                Logprob(other, pieces[other], value) for other, value in candidates.top
            )
            logprobs.append(Logprob(token, pieces[token], candidates.chosen, top))
    return Delta(choice.index, [Text(_as_sent(prompt, pieces))], [], logprobs)


def _as_sent(prompt: Prompt, pieces: list[bytes]) -> str:
    parts = [
        pieces[part] if isinstance(part, int) else part.encode() for part in prompt
    ]
    return b"".join(parts).decode(errors="replace")
