"""What the gateway's span tells of a request, in OpenTelemetry's conventions.

No text of the client's goes in, so neither do the stop strings or the URL.
"""

from typing import Any, cast

from opentelemetry.trace import Span, StatusCode
from starlette.datastructures import Headers
from starlette.types import Scope

from drystream.core.messages import Chat, PoolingRequest, Request
from drystream.gateway.generation.batch import Batch
from drystream.gateway.generation.reply import Reply
from drystream.gateway.models.backend import Metrics


class RequestSpan:
    """It learns of the request step by step, and sums it up at the end."""

    def __init__(self, span: Span) -> None:
        self._span = span
        self._operation = ""
        self._model = ""
        self._status = 0
        self._work: Reply | Batch | None = None
        self._finishes: list[str] = []

    def note_request(self, request: Request | PoolingRequest, model: str) -> None:
        self._operation = _operation_of(request)
        self._model = model
        self._span.set_attributes(
            {
                "gen_ai.operation.name": self._operation,
                "gen_ai.provider.name": "drystream",
                "gen_ai.request.model": model,
            }
        )
        if request.lane.key:
            self._span.set_attribute("drystream.key", request.lane.key)
        if isinstance(request, Request):
            self._span.set_attribute("gen_ai.request.stream", request.streamed)
            self._span.set_attribute("gen_ai.request.choice.count", request.n)

    def note_work(self, work: Reply | Batch) -> None:
        self._work = work

    def noting_finishes(self, metrics: Metrics) -> Metrics:
        return cast(Metrics, _NotingFinishes(metrics, self._finishes))

    def note_status(self, status: int) -> None:
        self._status = status
        self._span.set_attribute("http.response.status_code", status)
        if status >= 500:
            self._note_failure(str(status))

    def sum_up(self, scope: Scope) -> None:
        span = self._span
        span.set_attribute("http.request.method", scope["method"])
        span.set_attribute("url.scheme", scope["scheme"])
        if request_id := Headers(scope=scope).get("x-request-id"):
            span.set_attribute("drystream.request_id", request_id)
        if route := scope.get("route"):
            span.set_attribute("http.route", route.path)
            span.update_name(f"{scope['method']} {route.path}")
        if self._operation:
            span.update_name(f"{self._operation} {self._model}")
        if isinstance(self._work, Reply):
            self._sum_up_reply(self._work)
        elif self._work:
            span.set_attribute("gen_ai.response.model", self._work.model_name)
            span.set_attribute("gen_ai.usage.input_tokens", self._work.used_tokens)

    def _sum_up_reply(self, reply: Reply) -> None:
        sampling = reply.prepared.jobs[0].sampling
        unfinished = len(reply.choices) - len(self._finishes)
        reasons = self._finishes + ["cancelled"] * unfinished
        drawn_tokens = sum(choice.drawn_tokens for choice in reply.choices)
        self._span.set_attributes(
            {
                "gen_ai.request.max_tokens": sampling.max_tokens,
                "gen_ai.request.temperature": float(sampling.temperature),
                "gen_ai.request.top_p": float(sampling.top_p),
                "gen_ai.request.top_k": float(sampling.top_k),
                "gen_ai.request.presence_penalty": float(sampling.presence_penalty),
                "gen_ai.request.frequency_penalty": float(sampling.frequency_penalty),
                "gen_ai.response.model": reply.prepared.model_name,
                "gen_ai.response.finish_reasons": reasons,
                "gen_ai.usage.input_tokens": reply.used_tokens - drawn_tokens,
                "gen_ai.usage.cache_read.input_tokens": reply.cached_tokens,
                "gen_ai.usage.output_tokens": drawn_tokens,
            }
        )
        if sampling.seed != -1:
            self._span.set_attribute("gen_ai.request.seed", sampling.seed)
        if "error" in reasons and self._status == 200:
            self._note_failure("broken_stream")

    def _note_failure(self, kind: str) -> None:
        self._span.set_attribute("error.type", kind)
        self._span.set_status(StatusCode.ERROR)


def _operation_of(request: Request | PoolingRequest) -> str:
    if isinstance(request, PoolingRequest):
        return "embeddings" if request.kind == "embedding" else "rerank"
    return "chat" if isinstance(request.source, Chat) else "text_completion"


class _NotingFinishes:
    """Only the metrics hear how each choice ends."""

    def __init__(self, metrics: Metrics, reasons: list[str]) -> None:
        self._metrics = metrics
        self._reasons = reasons

    def __getattr__(self, name: str) -> Any:
        return getattr(self._metrics, name)

    def finished(self, reason: str, markers_swallowed: int) -> None:
        self._reasons.append(reason)
        self._metrics.finished(reason, markers_swallowed)
