"""What the replies of OpenAI's two generating routes share."""

import hashlib
import secrets
import time
from abc import abstractmethod
from functools import cache
from importlib.metadata import version
from typing import Any, ClassVar

from drystream.core.messages import Json
from drystream.errors import DrystreamError
from drystream.events import Finish
from drystream.gateway.dialects.common.errors import openai_error
from drystream.gateway.dialects.common.timings import timings
from drystream.gateway.dialects.common.wire import Writer, event
from drystream.gateway.dialects.openai.prompt_logprobs import (
    PromptLogprobsFields,
    prompt_entries,
)
from drystream.gateway.generation.reply import Reply
from drystream.gateway.output.pipeline import Delta

_DONE = b"data: [DONE]\n\n"


@cache
def _fingerprint(model_identity: str) -> str:
    digest = hashlib.sha256(model_identity.encode()).hexdigest()
    return f"drystream-{version('drystream')}-{digest[:8]}"


class OpenAIWriter(Writer):
    id_prefix: ClassVar[str]
    whole_object: ClassVar[str]
    chunk_object: ClassVar[str]

    def __init__(self, body: PromptLogprobsFields, reply: Reply) -> None:
        super().__init__(body, reply)
        first_job = reply.prepared.jobs[0]
        self._include_usage = body.stream_options.include_usage
        self._wants_logprobs = first_job.logprobs is not None
        self._prompt_candidates = body.prompt_logprobs
        self._choices_per_prompt = body.n
        self._finishes: dict[int, Finish] = {}
        self._head: Json = {
            "id": f"{self.id_prefix}-{secrets.token_hex(12)}",
            "object": self.chunk_object if body.stream else self.whole_object,
            "created": int(time.time()),
            "model": reply.prepared.model_name,
            "system_fingerprint": _fingerprint(first_job.model_identity),
        }

    @abstractmethod
    def _content(self, delta: Delta, whole: bool) -> Json: ...

    @abstractmethod
    def _logprobs(self, delta: Delta) -> Json: ...

    def whole(self, choices: list[Delta]) -> Any:
        return self._head | {
            "choices": [self._choice(choice, whole=True) for choice in choices],
            "usage": self._usage(),
            **self._timings(0),
            **self._notes(),
        }

    def delta(self, delta: Delta) -> bytes:
        if not (delta.events or delta.finish or delta.logprobs or delta.dry_trace):
            return b""
        chunk = self._head | {"choices": [self._choice(delta, whole=False)]}
        if delta.finish:
            chunk |= self._timings(delta.index)
        return event(chunk | self._notes_if_last(delta))

    def closing(self) -> bytes:
        if not self._include_usage:
            return _DONE
        chunk = self._head | {"choices": [], "usage": self._usage()}
        return event(chunk | self._timings(0)) + _DONE

    def failure(self, error: DrystreamError) -> bytes:
        return event(openai_error(error))

    def _choice(self, delta: Delta, whole: bool) -> Json:
        content = self._content(delta, whole)
        logprobs = None
        if self._wants_logprobs:
            logprobs = self._logprobs(delta)
        choice = {
            "index": delta.index,
            **content,
            "logprobs": logprobs,
            **self._trace(delta.dry_trace),
            "finish_reason": None,
        }
        if delta.finish:
            self._finishes[delta.index] = delta.finish
            choice["finish_reason"] = delta.finish.reason
            choice["stop_reason"] = delta.finish.stop
        return choice

    def _prompt_logprobs(self, index: int) -> Json:
        """Of a choice's prompt, which only that prompt's first choice has scored."""
        if self._prompt_candidates is None:
            return {}
        first = self._reply.choices[index - index % self._choices_per_prompt]
        pieces = self._reply.context.token_bytes.in_arguments
        entries = prompt_entries(first, self._prompt_candidates, pieces)
        return {"prompt_logprobs": entries}

    def _timings(self, index: int) -> Json:
        return {"timings": timings(self._reply, index, self._finishes[index])}

    def _usage(self) -> Json:
        prompt = self._reply.prompt_tokens
        completion = sum(finish.completion_tokens for finish in self._finishes.values())
        thought = sum(choice.output.thought_tokens for choice in self._reply.choices)
        return {
            "prompt_tokens": prompt,
            "completion_tokens": completion,
            "total_tokens": prompt + completion,
            "prompt_tokens_details": {"cached_tokens": self._reply.cached_tokens},
            "completion_tokens_details": {"reasoning_tokens": thought},
        }
