"""Puts our grammars and a check for standstills into the engine's process.

Making the scheduler is vLLM's one hook into that process.
"""

import threading
import time
from functools import cached_property, lru_cache
from typing import Any

from llguidance import LLMatcher
from vllm.config import VllmConfig
from vllm.v1.core.sched.interface import SchedulerInterface
from vllm.v1.request import Request
from vllm.v1.structured_output import StructuredOutputManager
from vllm.v1.structured_output.backend_xgrammar import XgrammarBackend

from drystream.grammar_limits import STACK_BYTES
from drystream.model.grammar import Grammar, Vocabulary
from drystream.model.grammar_budget import Budget
from drystream.model.kept import count_kept

GRAMMAR_KEY = "drystream_grammar"
_REMEMBERED_GRAMMARS = 32
_REMEMBERED_BUDGETS = 4096


def make_scheduler(
    scheduler_class: type[SchedulerInterface],
    longest_standstill: float,
    vllm_config: VllmConfig,
    structured_output_manager: StructuredOutputManager,
    **others: Any,
) -> SchedulerInterface:
    """Makes the scheduler that vLLM would have made, with both of our changes."""
    threading.stack_size(STACK_BYTES)  # vLLM's pool has not started its threads yet
    grammars = _GrammarFactory(structured_output_manager)
    structured_output_manager._create_grammar = grammars.create  # type: ignore[method-assign]
    scheduler = scheduler_class(
        vllm_config=vllm_config,
        structured_output_manager=structured_output_manager,
        **others,
    )
    die_of_a_standstill(scheduler, longest_standstill)
    return scheduler


def die_of_a_standstill(scheduler: SchedulerInterface, seconds: float) -> None:
    """Makes the engine raise if it goes on stepping but never runs its requests.

    To the watchdog, such an engine looks alive.
    """
    schedule = scheduler.schedule
    standing_since: float | None = None

    def schedule_or_die(*arguments: Any, **options: Any) -> Any:
        nonlocal standing_since
        step = schedule(*arguments, **options)
        if step.total_num_scheduled_tokens or not scheduler.has_unfinished_requests():
            standing_since = None
        elif standing_since is None:
            standing_since = time.monotonic()
        elif time.monotonic() - standing_since > seconds:
            raise RuntimeError(
                f"the engine has requests, and has scheduled none for {seconds:g} s"
            )
        return step

    scheduler.schedule = schedule_or_die  # type: ignore[method-assign]


class _GrammarFactory:
    """Gives each request a `Grammar`, and caches what requests can share."""

    def __init__(self, manager: StructuredOutputManager) -> None:
        self._manager = manager
        self._budget_of = lru_cache(_REMEMBERED_BUDGETS)(self._new_budget)
        self._unused_matcher = lru_cache(_REMEMBERED_GRAMMARS)(self._build_matcher)

    def create(self, request: Request) -> Grammar:
        """Runs in vLLM's pool of threads. What it raises ends only this request."""
        params = request.sampling_params
        assert params
        assert params.extra_args
        lark, owner = params.extra_args[GRAMMAR_KEY]
        matcher = self._unused_matcher(lark).deep_copy()
        end_tokens = params.stop_token_ids or []
        grammar = Grammar(matcher, self._vocabulary, end_tokens, self._budget_of(owner))
        if kept := count_kept(params):
            grammar.catch_up(request.all_token_ids[-kept:])
        return grammar

    def _new_budget(self, owner: str) -> Budget:
        return Budget(self._vocabulary.size)

    def _build_matcher(self, lark: str) -> LLMatcher:
        return self._vocabulary.matcher(lark)

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        """Taken from vLLM's backend, which can read any kind of tokenizer."""
        backend = self._manager.backend
        assert isinstance(backend, XgrammarBackend)
        pieces = backend.compiler.compile_regex("a").tokenizer_info.decoded_vocab
        size = self._manager.vllm_config.model_config.get_vocab_size()
        padding = [b""] * (size - len(pieces))
        return Vocabulary(pieces[:size] + padding)
