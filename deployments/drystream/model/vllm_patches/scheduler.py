"""Adds our grammars, our order and a check for standstills to vLLM's scheduler."""

import threading
from concurrent.futures import Future
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any

from llguidance import LLMatcher
from vllm.config import VllmConfig
from vllm.v1.core.sched.interface import SchedulerInterface
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.request import Request
from vllm.v1.structured_output import StructuredOutputManager
from vllm.v1.structured_output.backend_types import StructuredOutputGrammar

from drystream.core.grammar_limits import STACK_BYTES
from drystream.core.tokenizer_files import build_tokenizer, read_tokenizer, spell_tokens
from drystream.model.grammar.budget import Budget
from drystream.model.grammar.matcher import Grammar, Vocabulary
from drystream.model.sampler.kept import count_kept
from drystream.model.sharing.planner import StepPlanner
from drystream.model.watchdog import StandstillGuard

GRAMMAR_KEY = "drystream_grammar"
_REMEMBERED_GRAMMARS = 32
_REMEMBERED_BUDGETS = 4096


def make_scheduler(
    vllms_class: type[SchedulerInterface],
    longest_standstill: float,
    tokenizer_folder: Path,
    vllm_config: VllmConfig,
    structured_output_manager: StructuredOutputManager,
    **others: Any,
) -> SchedulerInterface:
    """Stands for `scheduler_cls`, and extends whichever class vLLM would have taken."""
    threading.stack_size(STACK_BYTES)  # vLLM's pool has not started its threads yet
    grammars = _GrammarFactory(structured_output_manager, tokenizer_folder)
    guard = StandstillGuard(longest_standstill)

    class Scheduler(vllms_class):  # type: ignore[misc, valid-type]
        def add_request(self, request: Request) -> None:
            # vLLM's list of backends is closed, so ours replaces a placeholder.
            if request.structured_output_request:
                request.structured_output_request.grammar = grammars.submit(request)
            super().add_request(request)

        def schedule(self, *arguments: Any, **options: Any) -> SchedulerOutput:
            step = planner.schedule(partial(super().schedule, *arguments, **options))
            is_idle = not step.total_num_scheduled_tokens
            guard.note_step(is_stuck=is_idle and self.has_unfinished_requests())
            return step

        def update_from_output(self, step: SchedulerOutput, output: Any) -> Any:
            planner.note_output(step)
            return super().update_from_output(step, output)

    scheduler = Scheduler(
        vllm_config=vllm_config,
        structured_output_manager=structured_output_manager,
        **others,
    )
    planner = StepPlanner(scheduler)
    return scheduler


class _GrammarFactory:
    """Gives each request a `Grammar`, and caches what requests can share."""

    def __init__(
        self, manager: StructuredOutputManager, tokenizer_folder: Path
    ) -> None:
        self._tokenizer_folder = tokenizer_folder
        self._manager = manager
        self._budget_of = lru_cache(_REMEMBERED_BUDGETS)(self._new_budget)
        self._unused_matcher = lru_cache(_REMEMBERED_GRAMMARS)(self._build_matcher)

    def submit(self, request: Request) -> Future[StructuredOutputGrammar]:
        """The request waits for the result. What that raises ends only this request."""
        return self._manager.executor.submit(self._create, request)

    def _create(self, request: Request) -> StructuredOutputGrammar:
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
        """vLLM's own tokenizer may be Mistral's, which spoils parts of characters."""
        specification = read_tokenizer(self._tokenizer_folder)
        pieces = spell_tokens(build_tokenizer(specification), specification)
        size = self._manager.vllm_config.model_config.get_vocab_size()
        padding = [b""] * (size - len(pieces))
        return Vocabulary(pieces[:size] + padding)
