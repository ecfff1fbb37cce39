"""llama.cpp's own route for completions."""

import math
from collections import Counter
from typing import Any

from fastapi import APIRouter
from pydantic import Field
from starlette.requests import Request as HttpRequest
from starlette.responses import Response

from drystream.core.messages import Json, Request
from drystream.core.sampling import Integer
from drystream.errors import DrystreamError
from drystream.events import Finish
from drystream.gateway.dialects.common.errors import llama_error
from drystream.gateway.dialects.common.openapi import shapes
from drystream.gateway.dialects.common.timings import timings
from drystream.gateway.dialects.common.wire import Writer, event, respond
from drystream.gateway.dialects.fields.generation import MOST_LOGPROBS, PromptFields
from drystream.gateway.dialects.llama.shapes import LlamaCompletion
from drystream.gateway.generation.reply import Reply
from drystream.gateway.output.pipeline import Delta, Logprob

router = APIRouter(tags=["llama.cpp"])


class LlamaRequest(PromptFields):
    synonyms = PromptFields.synonyms | {"n_probs": ("logprobs",)}

    return_tokens: bool = False
    n_probs: Integer = Field(0, ge=0, le=MOST_LOGPROBS)
    post_sampling_probs: bool = False

    def to_request(self) -> Request:
        return self._prompt_request(
            native_llama=True,
            bans_end_tokens=self.ignore_eos,  # vLLM would write past them
            logprobs=self.n_probs or None,
            post_sampling_probs=self.post_sampling_probs and self.n_probs > 0,
        )


class _LlamaWriter(Writer):
    def __init__(self, body: LlamaRequest, reply: Reply) -> None:
        super().__init__(body, reply)
        self._body = body
        self._token_counts: Counter[int] = Counter()
        self._choices_with_new_line: set[int] = set()

    def whole(self, choices: list[Delta]) -> Any:
        results = []
        for choice in choices:
            if not choice.finish:
                continue
            result = self._progress(choice)
            result |= self._summary(choice.index, choice.finish)
            result |= self._notes()
            if not self._body.return_tokens:
                result["tokens"] = []
            results.append(result)
        if len(results) > 1:
            return results
        return results[0]

    def delta(self, delta: Delta) -> bytes:
        progress = self._progress(delta)
        events = b""
        if delta.tokens:
            events = event(progress)
        if delta.finish:
            # The last event has the summary, and repeats none of the output.
            last = progress | {"content": "", "tokens": []}
            last.pop("completion_probabilities", None)
            last |= self._trace([])
            last |= self._summary(delta.index, delta.finish)
            last |= self._notes_if_last(delta)
            events += event(last)
        return events

    def failure(self, error: DrystreamError) -> bytes:
        return event(llama_error(error))

    def _progress(self, delta: Delta) -> Json:
        index = delta.index
        text = delta.text
        self._token_counts[index] += len(delta.tokens)
        if "\n" in text:
            self._choices_with_new_line.add(index)
        progress = {
            "index": index,
            "content": text,
            "tokens": delta.tokens,
            "stop": False,
            "id_slot": -1,
            "tokens_predicted": self._token_counts[index],
            "tokens_evaluated": len(self._reply.choices[index].job.prompt),
            **self._trace(delta.dry_trace),
        }
        if self._body.n_probs:
            progress["completion_probabilities"] = self._probabilities(delta.logprobs)
        return progress

    def _probabilities(self, logprobs: list[Logprob]) -> list[Json]:
        top_key = "top_probs" if self._body.post_sampling_probs else "top_logprobs"
        entries = []
        for logprob in logprobs:
            entry = self._probability(logprob)
            # Built only as the JSON is written, which spares most of the memory.
            entry[top_key] = map(self._probability, logprob.top)
            entries.append(entry)
        return entries

    def _probability(self, logprob: Logprob) -> Json:
        entry: Json = {
            "id": logprob.token,
            "token": logprob.text,
            "bytes": list(logprob.piece),
        }
        if self._body.post_sampling_probs:
            entry["prob"] = math.exp(logprob.value)
        else:
            entry["logprob"] = logprob.value
        return entry

    def _summary(self, index: int, finish: Finish) -> Json:
        reply = self._reply
        settings = reply.prepared.settings | {"stream": self._body.stream}
        pieces = reply.context.token_bytes.in_arguments
        prompt = b"".join(map(pieces.__getitem__, reply.choices[index].job.prompt))
        # The last token is never fed back to the model, so no cache holds it.
        cached = finish.prompt_tokens + max(finish.completion_tokens - 1, 0)
        return {
            "stop": True,
            "model": reply.prepared.model_name,
            "generation_settings": settings,
            "prompt": prompt.decode(errors="replace"),
            "has_new_line": index in self._choices_with_new_line,
            "truncated": reply.choices[index].job.is_truncated,
            "stop_type": _stop_type(finish),
            "stopping_word": finish.stop or "",
            "tokens_cached": cached,
            "timings": timings(reply, index, finish),
        }


def _stop_type(finish: Finish) -> str:
    if finish.reason == "length":
        return "limit"
    if finish.stop:
        return "word"
    return "eos"


_ONE_OR_SEVERAL = LlamaCompletion | list[LlamaCompletion]


@router.post("/completion", **shapes(LlamaRequest, _ONE_OR_SEVERAL, LlamaCompletion))
@router.post("/completions", include_in_schema=False)
async def completion(request: HttpRequest) -> Response:
    return await respond(request, LlamaRequest, _LlamaWriter)
