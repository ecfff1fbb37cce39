"""Validates every model against its files, and keeps only what the commands need."""

import os
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Literal

from huggingface_hub.utils.tqdm import disable_progress_bars

from drystream.cli.console import print_warning
from drystream.cli.vllm_flags.parsers import Parsers, follow_parsers
from drystream.config import Config, ModelConfig
from drystream.config.engine_names import unknown_names
from drystream.config.models import check_keys
from drystream.config.settings import has_cpu_build
from drystream.core.messages import Json, ModelCard
from drystream.errors import ConfigError
from drystream.resolver import report
from drystream.resolver.adapters import all_resolvers
from drystream.resolver.loading.model_facts import ModelFacts
from drystream.resolver.loading.model_files import pin
from drystream.resolver.loading.text_config import longest_context

Purpose = Literal["check", "serve", "deploy"]
_NO_PARSERS = Parsers()
_BEYOND = "VLLM_ALLOW_LONG_MAX_MODEL_LEN"


@dataclass(frozen=True)
class CheckedModel:
    """A model that has passed its checks.

    It holds no tokenizer, since a local server keeps this for as long as it runs.
    """

    pinned: ModelConfig
    card: ModelCard | None
    """None if it was not checked for serving."""
    summary: list[tuple[str, str]]
    props: dict[str, Json]
    """What `/props` would say of the model and then of each adapter, by name."""


def check_models(
    config: Config, purpose: Purpose, parsers: Parsers = _NO_PARSERS
) -> list[CheckedModel]:
    """Raises one ConfigError that names every model that fails."""
    disable_progress_bars()
    checked = []
    errors = []
    for model in config.served_models():
        prefix = ""
        if config.models:
            prefix = f"models.{model.name}: "
        try:
            checked.append(_check(model, purpose, parsers, prefix))
        except ConfigError as error:
            errors.append(f"{prefix}{error}")
    if errors:
        raise ConfigError("\n".join(errors))
    check_keys(config.with_models(model.pinned for model in checked))
    return checked


def _check(
    model: ModelConfig, purpose: Purpose, parsers: Parsers, prefix: str
) -> CheckedModel:
    pinned = pin(model)
    facts = ModelFacts(pinned)
    facts = follow_parsers(facts, parsers, lambda text: print_warning(prefix + text))
    if facts.config.family != pinned.family:
        pinned = pinned.model_copy(update={"family": facts.config.family})
    resolvers = all_resolvers(facts, pinned, commits={})
    for warning in report.warnings(resolvers[0]):
        print_warning(f"{prefix}{warning}")
    if purpose != "deploy":  # a cluster has a vLLM and variables of its own
        _check_for_vllm(facts, prefix)
    card = None
    if purpose == "serve":
        card = facts.card()
    summary = []
    for resolver in resolvers:
        summary += report.summary(resolver)
    admitted = model.scaling.model.max_ongoing_requests
    props = {
        resolver.name: report.props(resolver, max_ongoing_requests=admitted)
        for resolver in resolvers
    }
    return CheckedModel(pinned, card, summary, props)


def _check_for_vllm(facts: ModelFacts, prefix: str) -> None:
    """Refuses what vLLM would refuse, but only after minutes of starting."""
    config = facts.config
    longest = longest_context(facts.model_config)
    variables = {**os.environ, **config.engine_env}
    may_go_beyond = variables.get(_BEYOND, "").strip().lower() in ("1", "true")
    if 0 < longest < config.ctx_size and not may_go_beyond:
        raise ConfigError(
            f"ctx_size is {config.ctx_size}, but the model's context is {longest}. "
            "If you have scaled its positions, raise max_position_embeddings in "
            f"engine_args.hf_overrides, or set {_BEYOND}=1"
        )
    if find_spec("vllm") is None:
        if config.engine_args or config.speculative_config:
            print_warning(
                f"{prefix}vLLM is not installed, so its arguments go unchecked."
            )
        return
    for message in unknown_names(config):
        if config.on_gpu and has_cpu_build():
            print_warning(
                f"{prefix}{message} (in the CPU build that is installed here)"
            )
        else:
            raise ConfigError(message)
