from collections import Counter
from typing import Annotated

from fastapi import APIRouter
from pydantic import BeforeValidator, Field
from starlette.requests import Request as HttpRequest
from starlette.responses import Response

from drystream.gateway.dialects.fields import MOST_LOGPROBS, Prompts
from drystream.gateway.dialects.openai import OpenAIFields, OpenAIWriter
from drystream.gateway.dialects.openapi import takes
from drystream.gateway.dialects.wire import respond
from drystream.gateway.echo import echo_of
from drystream.gateway.output import Delta, Logprob
from drystream.gateway.reply import Reply
from drystream.messages import Json, Request

router = APIRouter(tags=["OpenAI"])


class CompletionRequest(OpenAIFields):
    prompt: Prompts
    logprobs: Annotated[
        Annotated[int, Field(ge=0, le=MOST_LOGPROBS)] | None,
        BeforeValidator(lambda value: None if value is False else value),
    ] = None
    echo: bool = Field(
        False, description="Puts the prompt in front of the text, and of the logprobs."
    )

    def to_request(self) -> Request:
        return self._request(
            self.prompt,
            logprobs=self.logprobs,
            scores_prompt=self.echo and self.logprobs is not None,
        )


class _CompletionWriter(OpenAIWriter):
    id_prefix = "cmpl"
    whole_object = chunk_object = "text_completion"

    def __init__(self, body: CompletionRequest, reply: Reply) -> None:
        super().__init__(body, reply)
        self._prompts = body.prompt
        self._not_echoed = set(range(len(reply.choices))) if body.echo else set()
        self._characters: Counter[int] = Counter()

    @property
    def is_slow(self) -> bool:
        return bool(self._not_echoed)

    def _choice(self, delta: Delta, whole: bool) -> Json:
        if delta.index not in self._not_echoed:
            return super()._choice(delta, whole)
        self._not_echoed.remove(delta.index)
        choice = self._reply.choices[delta.index]
        token_bytes = self._reply.context.token_bytes
        echo = echo_of(self._prompts[delta.index // self._n], choice, token_bytes)
        # The tokenizer may have put a token or a space in front. So offsets are counted back from the prompt's end.
        self._characters[delta.index] = len(echo.text) - sum(
            _length(each) for each in echo.logprobs
        )
        echo.extend(delta)
        written = super()._choice(echo, whole)
        if logprobs := written["logprobs"]:
            logprobs["token_logprobs"][0] = None
            logprobs["top_logprobs"][0] = None
        return written

    def _content(self, delta: Delta, whole: bool) -> Json:
        return {"text": delta.text}

    def _logprobs(self, delta: Delta) -> Json:
        offsets = []
        for logprob in delta.logprobs:
            offsets.append(max(self._characters[delta.index], 0))
            self._characters[delta.index] += _length(logprob)
        return {
            "tokens": [logprob.text for logprob in delta.logprobs],
            "token_logprobs": [logprob.value for logprob in delta.logprobs],
            # Where two tokens print alike, the likelier one keeps the key.
            "top_logprobs": [
                {top.text: top.value for top in reversed(logprob.top)}
                for logprob in delta.logprobs
            ],
            "text_offset": offsets,
        }


def _length(logprob: Logprob) -> int:
    """The characters that begin in this token."""
    return sum(not 0x80 <= byte < 0xC0 for byte in logprob.piece)


@router.post("/completions", openapi_extra=takes(CompletionRequest))
async def completions(request: HttpRequest) -> Response:
    return await respond(request, CompletionRequest, _CompletionWriter)
