"""What vLLM knows of its requests, for `/metrics` and for their spans."""

from opentelemetry.trace import Span
from vllm import RequestOutput
from vllm.v1.engine import FinishReason
from vllm.v1.engine.async_llm import AsyncLLM
from vllm.v1.metrics.loggers import PrometheusStatLogger
from vllm.v1.metrics.stats import IterationStats


class VllmMetrics:
    """Keeps vLLM's metrics in this process's registry, as `vllm serve` does."""

    def __init__(self, vllm: AsyncLLM) -> None:
        self._vllm = vllm
        self._logger: PrometheusStatLogger | None = None

    def start(self) -> None:
        """Ray's logger empties the registry when it is made, so this comes later."""
        loggers = self._vllm.logger_manager
        assert loggers
        self._logger = PrometheusStatLogger(
            self._vllm.vllm_config, loggers.engine_indexes
        )
        self._logger.log_engine_initialized()
        loggers.stat_loggers.append(self._logger)

    def count_abort(self, request_id: str) -> None:
        """vLLM counts no aborted request, and here a stop string ends in an abort."""
        state = self._vllm.output_processor.request_states.get(request_id)
        if not (self._logger and state and state.stats and state.stats.first_token_ts):
            return
        step = IterationStats()
        step.update_from_finished_request(
            FinishReason.ABORT,
            request_id,
            state.prompt_len,
            state.max_tokens_param,
            state.stats,
            state.num_cached_tokens,
        )
        self._logger.record(None, step, engine_idx=self._logger.engine_indexes[0])


def describe_request(span: Span, newest_output: RequestOutput) -> None:
    """The names are those of vLLM's own span, which an aborted request does not get."""
    stats = newest_output.metrics
    if not (span.is_recording() and stats and stats.first_token_ts):
        return
    latencies = {
        "time_in_queue": stats.scheduled_ts - stats.queued_ts,
        "time_to_first_token": stats.first_token_latency,
        "time_in_model_prefill": stats.first_token_ts - stats.scheduled_ts,
        "time_in_model_decode": stats.last_token_ts - stats.first_token_ts,
        "time_in_model_inference": stats.last_token_ts - stats.scheduled_ts,
    }
    for name, seconds in latencies.items():
        span.set_attribute(f"gen_ai.latency.{name}", seconds)
    prompt = newest_output.prompt_token_ids or ()
    span.set_attribute("gen_ai.usage.prompt_tokens", len(prompt))
    span.set_attribute("gen_ai.usage.completion_tokens", stats.num_generation_tokens)
