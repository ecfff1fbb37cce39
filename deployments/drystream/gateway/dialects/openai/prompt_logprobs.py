"""vLLM's `prompt_logprobs`: the field of a request, and the list in its reply."""

from collections import deque
from collections.abc import Iterator
from typing import Annotated

from pydantic import BeforeValidator, Field

from drystream.core.messages import Json
from drystream.errors import refuse
from drystream.gateway.dialects.fields.generation import MOST_LOGPROBS, GenerationFields
from drystream.gateway.generation.choice import Choice

_WHOLE_VOCABULARY = -1
_MOST_JOINED_TOKENS = 4


def _read_count(value: object) -> object:
    if value is False or value == {}:
        return None
    if value == _WHOLE_VOCABULARY:
        raise ValueError(
            f"-1 asks for the whole vocabulary, but the limit is {MOST_LOGPROBS} tokens"
        )
    return value


class PromptLogprobsFields(GenerationFields):
    prompt_logprobs: Annotated[
        Annotated[int, Field(ge=0, le=MOST_LOGPROBS)] | None,
        BeforeValidator(_read_count),
    ] = Field(None, description="Scores each prompt token, and so many of the best.")

    def _prompt_candidates(self) -> int | None:
        if not self.stream:
            return self.prompt_logprobs
        if self.prompt_logprobs:
            cause = f"it is {self.prompt_logprobs}, but a stream has no place for them"
            raise refuse("prompt_logprobs", cause)
        return None

    def _inert_fields(self) -> Iterator[tuple[str, str]]:
        yield from super()._inert_fields()
        if self.stream and self.prompt_logprobs is not None:
            yield "prompt_logprobs", "a stream has no place for them"


def prompt_entries(
    choice: Choice, count: int, pieces: list[bytes]
) -> Iterator[dict[int, Json] | None]:
    """One for each prompt token, with that token first and then the best ones.

    They are built only as the JSON is written, which spares most of the memory.
    """
    yield None  # nothing comes before the first token
    unfinished: deque[bytes] = deque(maxlen=_MOST_JOINED_TOKENS)
    _follow(unfinished, pieces[choice.job.prompt[0]])
    for scores in choice.prompt_logprobs:
        before = b"".join(unfinished)
        ranked = [(scores.token, scores.chosen, scores.rank)]
        ranks = range(1, count + 1)
        ranked += zip(scores.top_tokens, scores.top_values, ranks, strict=False)
        yield {
            token: {
                "logprob": value,
                "rank": rank,
                "decoded_token": _text(pieces[token], before) or "",
            }
            for token, value, rank in ranked
        }
        _follow(unfinished, pieces[scores.token])


def _follow(unfinished: deque[bytes], piece: bytes) -> None:
    """Keeps the newest pieces, for as long as they end inside a character."""
    if not _continues_a_character(piece):
        unfinished.clear()
    if _text(piece, b"".join(unfinished)) is None:
        unfinished.append(piece)
    else:
        unfinished.clear()


def _continues_a_character(piece: bytes) -> bool:
    return b"\x80" <= piece < b"\xc0"


def _text(piece: bytes, before: bytes) -> str | None:
    """None if it ends inside a character. The token that completes that has it all."""
    if _continues_a_character(piece):
        piece = before + piece
    try:
        return piece.decode()
    except UnicodeDecodeError:
        return None
