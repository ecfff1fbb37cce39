import math
from collections import Counter
from typing import Any

from fastapi import APIRouter
from pydantic import Field
from starlette.requests import Request as HttpRequest
from starlette.responses import Response

from drystream.errors import DrystreamError
from drystream.events import Finish
from drystream.gateway.dialects.errors import llama_error
from drystream.gateway.dialects.field_types import Prompts
from drystream.gateway.dialects.fields import MOST_LOGPROBS, GenerationFields
from drystream.gateway.dialects.openapi import takes
from drystream.gateway.dialects.timings import timings
from drystream.gateway.dialects.wire import Writer, event, respond
from drystream.gateway.output import Delta, Logprob
from drystream.gateway.reply import Reply
from drystream.messages import Json, Request
from drystream.sampling import Integer

router = APIRouter(tags=["llama.cpp"])


class LlamaRequest(GenerationFields):
    prompt: Prompts
    return_tokens: bool = False
    n_probs: Integer = Field(0, ge=0, le=MOST_LOGPROBS)
    post_sampling_probs: bool = False

    def to_request(self) -> Request:
        return self._request(
            self.prompt,
            native_llama=True,
            logprobs=self.n_probs or None,
            post_sampling_probs=self.post_sampling_probs and self.n_probs > 0,
        )


class _LlamaWriter(Writer):
    def __init__(self, body: LlamaRequest, reply: Reply) -> None:
        super().__init__(body, reply)
        self._body = body
        self._predicted: Counter[int] = Counter()
        self._with_new_line: set[int] = set()

    def whole(self, choices: list[Delta]) -> Any:
        results = [
            self._progress(choice)
            | self._summary(choice.index, choice.finish)
            | self._warnings()
            for choice in choices
            if choice.finish
        ]
        if not self._body.return_tokens:
            results = [result | {"tokens": []} for result in results]
        return results if len(results) > 1 else results[0]

    def delta(self, delta: Delta) -> bytes:
        progress = self._progress(delta)
        events = event(progress) if delta.tokens else b""
        if delta.finish:
            progress.pop("completion_probabilities", None)
            summary = self._summary(delta.index, delta.finish) | self._warnings_if_last(
                delta
            )
            events += event(
                progress | {"content": "", "tokens": []} | self._trace([]) | summary
            )
        return events

    def failure(self, error: DrystreamError) -> bytes:
        return event(llama_error(error))

    def _progress(self, delta: Delta) -> Json:
        index, text = delta.index, delta.text
        self._predicted[index] += len(delta.tokens)
        if "\n" in text:
            self._with_new_line.add(index)
        progress = {
            "index": index,
            "content": text,
            "tokens": delta.tokens,
            "stop": False,
            "id_slot": -1,
            "tokens_predicted": self._predicted[index],
            "tokens_evaluated": len(self._reply.choices[index].job.prompt),
            **self._trace(delta.dry_trace),
        }
        if self._body.n_probs:
            top = "top_probs" if self._body.post_sampling_probs else "top_logprobs"
            progress["completion_probabilities"] = [
                self._probability(each) | {top: list(map(self._probability, each.top))}
                for each in delta.logprobs
            ]
        return progress

    def _probability(self, logprob: Logprob) -> Json:
        value = (
            {"prob": math.exp(logprob.value)}
            if self._body.post_sampling_probs
            else {"logprob": logprob.value}
        )
        return {
            "id": logprob.token,
            "token": logprob.text,
            "bytes": list(logprob.piece),
            **value,
        }

    def _summary(self, index: int, finish: Finish) -> Json:
        reply, choice = self._reply, self._reply.choices[index]
        pieces = reply.context.token_bytes.in_arguments
        return {
            "stop": True,
            "model": reply.prepared.model_name,
            "generation_settings": reply.prepared.settings
            | {"stream": self._body.stream},
            "prompt": b"".join(map(pieces.__getitem__, choice.job.prompt)).decode(
                errors="replace"
            ),
            "has_new_line": index in self._with_new_line,
            "truncated": False,
            "stop_type": "limit"
            if finish.reason == "length"
            else "word"
            if finish.stop
            else "eos",
            "stopping_word": finish.stop or "",
            "tokens_cached": finish.prompt_tokens
            + max(finish.completion_tokens - 1, 0),
            "timings": timings(reply, index, finish),
        }


@router.post("/completion", openapi_extra=takes(LlamaRequest))
@router.post("/completions", include_in_schema=False)
async def completion(request: HttpRequest) -> Response:
    return await respond(request, LlamaRequest, _LlamaWriter)
