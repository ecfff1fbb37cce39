"""OpenAI's completions of a raw prompt."""

from collections import Counter
from typing import Annotated

from fastapi import APIRouter
from pydantic import BeforeValidator, Field
from starlette.requests import Request as HttpRequest
from starlette.responses import Response

from drystream.core.messages import Json, Request
from drystream.gateway.dialects.common.openapi import shapes
from drystream.gateway.dialects.common.wire import respond
from drystream.gateway.dialects.fields.generation import MOST_LOGPROBS, PromptFields
from drystream.gateway.dialects.openai.base import OpenAIWriter
from drystream.gateway.dialects.openai.prompt_logprobs import PromptLogprobsFields
from drystream.gateway.dialects.openai.shapes import TextCompletion
from drystream.gateway.generation.echo import echo_of
from drystream.gateway.generation.reply import Reply
from drystream.gateway.output.pipeline import Delta, Logprob

router = APIRouter(tags=["OpenAI"])


def _false_as_absent(value: object) -> object:
    if value is False:
        return None
    return value


class CompletionRequest(PromptFields, PromptLogprobsFields):
    synonyms = PromptFields.synonyms | {"logprobs": ("n_probs",)}

    logprobs: Annotated[
        Annotated[int, Field(ge=0, le=MOST_LOGPROBS)] | None,
        BeforeValidator(_false_as_absent),
    ] = None
    echo: bool = Field(
        False, description="Puts the prompt in front of the text, and of the logprobs."
    )

    def to_request(self) -> Request:
        return self._prompt_request(
            logprobs=self.logprobs,
            scores_prompt=self.echo and self.logprobs is not None,
            prompt_logprobs=self._prompt_candidates(),
        )


class _CompletionWriter(OpenAIWriter):
    id_prefix = "cmpl"
    whole_object = "text_completion"
    chunk_object = whole_object

    def __init__(self, body: CompletionRequest, reply: Reply) -> None:
        super().__init__(body, reply)
        self._prompts = body.prompt
        self._awaiting_echo: set[int] = set()
        if body.echo:
            self._awaiting_echo.update(range(len(reply.choices)))
        self._text_offsets: Counter[int] = Counter()

    @property
    def is_slow(self) -> bool:
        return bool(self._awaiting_echo)

    def _choice(self, delta: Delta, whole: bool) -> Json:
        if delta.index not in self._awaiting_echo:
            return super()._choice(delta, whole)
        self._awaiting_echo.remove(delta.index)
        prompt = self._prompts[delta.index // self._choices_per_prompt]
        choice = self._reply.choices[delta.index]
        echo = echo_of(prompt, choice, self._reply.context.token_bytes)

        # The tokenizer may have put a token or a space in front, so offsets are
        # counted back from the prompt's end.
        characters_in_tokens = sum(map(_character_count, echo.logprobs))
        self._text_offsets[delta.index] = len(echo.text) - characters_in_tokens

        echo.extend(delta)
        written = super()._choice(echo, whole)
        if logprobs := written["logprobs"]:
            logprobs["token_logprobs"][0] = None
            logprobs["top_logprobs"][0] = None
        return written

    def _content(self, delta: Delta, whole: bool) -> Json:
        if whole:
            return {"text": delta.text} | self._prompt_logprobs(delta.index)
        return {"text": delta.text}

    def _logprobs(self, delta: Delta) -> Json:
        offsets = []
        for logprob in delta.logprobs:
            offsets.append(max(self._text_offsets[delta.index], 0))
            self._text_offsets[delta.index] += _character_count(logprob)
        return {
            "tokens": [logprob.text for logprob in delta.logprobs],
            "token_logprobs": [logprob.value for logprob in delta.logprobs],
            "top_logprobs": [_top_by_text(logprob) for logprob in delta.logprobs],
            "text_offset": offsets,
        }


def _top_by_text(logprob: Logprob) -> dict[str, float]:
    """Where two tokens print alike, the likelier one keeps the key."""
    return {top.text: top.value for top in reversed(list(logprob.top))}


def _character_count(logprob: Logprob) -> int:
    """How many UTF-8 characters begin in this token."""
    return sum(not 0x80 <= byte < 0xC0 for byte in logprob.piece)


@router.post(
    "/completions", **shapes(CompletionRequest, TextCompletion, TextCompletion)
)
async def completions(request: HttpRequest) -> Response:
    return await respond(request, CompletionRequest, _CompletionWriter)
