from collections import Counter
from typing import Annotated

from fastapi import APIRouter
from pydantic import BeforeValidator, Field
from starlette.requests import Request as HttpRequest
from starlette.responses import Response

from drystream.gateway.dialects.fields import MOST_LOGPROBS, Prompts
from drystream.gateway.dialects.openai import OpenAIFields, OpenAIWriter
from drystream.gateway.dialects.openapi import takes
from drystream.gateway.dialects.wire import json_response, respond, service_of
from drystream.gateway.output import Delta
from drystream.gateway.reply import Reply
from drystream.messages import Json, Request

router = APIRouter(tags=["OpenAI"])


class CompletionRequest(OpenAIFields):
    prompt: Prompts
    logprobs: Annotated[
        Annotated[int, Field(ge=0, le=MOST_LOGPROBS)] | None,
        BeforeValidator(lambda value: None if value is False else value),
    ] = None

    def to_request(self) -> Request:
        return self._request(self.prompt, logprobs=self.logprobs, json_schema=self._output_schema())


class _CompletionWriter(OpenAIWriter):
    id_prefix = "cmpl"
    whole_object = chunk_object = "text_completion"

    def __init__(self, body: CompletionRequest, reply: Reply) -> None:
        super().__init__(body, reply)
        self._characters: Counter[int] = Counter()

    def _content(self, delta: Delta, whole: bool) -> Json:
        return {"text": delta.text}

    def _logprobs(self, delta: Delta) -> Json:
        offsets = []
        for logprob in delta.logprobs:
            offsets.append(self._characters[delta.index])
            self._characters[delta.index] += sum(not 0x80 <= byte < 0xC0 for byte in logprob.piece)
        return {
            "tokens": [logprob.text for logprob in delta.logprobs],
            "token_logprobs": [logprob.value for logprob in delta.logprobs],
            # Where two tokens print alike, the likelier one keeps the key.
            "top_logprobs": [{top.text: top.value for top in reversed(logprob.top)} for logprob in delta.logprobs],
            "text_offset": offsets,
        }


@router.post("/v1/completions", openapi_extra=takes(CompletionRequest))
async def completions(request: HttpRequest) -> Response:
    return await respond(request, CompletionRequest, _CompletionWriter)


@router.get("/v1/models")
async def models(request: HttpRequest) -> Response:
    props = await service_of(request).props()
    context = props["default_generation_settings"]["n_ctx"]
    model = {
        "id": props["model_alias"],
        "object": "model",
        "created": request.app.state.started,
        "owned_by": "drystream",
        "max_model_len": context,
        "meta": {"n_ctx": context, "n_vocab": props["n_vocab"]},
    }
    return json_response({"object": "list", "data": [model]})
