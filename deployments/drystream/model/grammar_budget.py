"""Ends a request whose grammar is too slow to follow.

vLLM advances every grammar between two steps of the whole batch, and an ambiguous one costs more with
each token, so one request could stall all the others. The scheduler is the one hook into that process.
"""

import time
from collections.abc import Callable
from typing import Any

from vllm.config import VllmConfig
from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.request import Request
from vllm.v1.structured_output import StructuredOutputManager

_SECONDS_PER_TOKEN = 0.02
_SECONDS_IN_A_BURST = 1.0


class _Budget:
    """Replaces the costly methods of one grammar. Rejecting a token makes vLLM end that request with an error."""

    def __init__(self, grammar: Any) -> None:
        self._seconds = _SECONDS_IN_A_BURST
        self._accept = self._charged(grammar.accept_tokens)
        grammar.accept_tokens = self._accept_tokens
        grammar.fill_bitmask = self._charged(grammar.fill_bitmask)
        grammar.validate_tokens = self._charged(grammar.validate_tokens)

    def _accept_tokens(self, request_id: str, tokens: list[int]) -> bool:
        if self._seconds < 0:
            return False
        self._seconds = min(self._seconds + _SECONDS_PER_TOKEN * len(tokens), _SECONDS_IN_A_BURST)
        return bool(self._accept(request_id, tokens))

    def _charged(self, method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            start = time.thread_time()  # not the clock: a busy machine is no fault of the grammar
            result = method(*arguments)
            self._seconds -= time.thread_time() - start
            return result

        return call


def scheduler(vllm_config: VllmConfig, structured_output_manager: StructuredOutputManager, **others: Any) -> Scheduler:
    """The scheduler that vLLM would have made, with a budget on each grammar."""
    create = structured_output_manager._create_grammar

    def create_with_budget(request: Request) -> Any:
        _Budget(grammar := create(request))
        return grammar

    structured_output_manager._create_grammar = create_with_budget  # type: ignore[method-assign]
    kind = AsyncScheduler if vllm_config.scheduler_config.async_scheduling else Scheduler
    return kind(vllm_config=vllm_config, structured_output_manager=structured_output_manager, **others)
