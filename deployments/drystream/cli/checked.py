"""Validates every model against its files, and keeps only what the commands need."""

from dataclasses import dataclass

from huggingface_hub.utils.tqdm import disable_progress_bars

from drystream.cli.console import print_warning
from drystream.config import Config, ModelConfig
from drystream.config.models import check_keys
from drystream.core.messages import Json, ModelCard
from drystream.errors import ConfigError
from drystream.resolver import report
from drystream.resolver.adapters import all_resolvers
from drystream.resolver.loading.model_facts import ModelFacts
from drystream.resolver.loading.model_files import pin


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


def check_models(config: Config, for_serving: bool) -> list[CheckedModel]:
    """Raises one ConfigError that names every model that fails."""
    disable_progress_bars()
    checked = []
    errors = []
    for model in config.served_models():
        prefix = ""
        if config.models:
            prefix = f"models.{model.name}: "
        try:
            checked.append(_check(model, for_serving, prefix))
        except ConfigError as error:
            errors.append(f"{prefix}{error}")
    if errors:
        raise ConfigError("\n".join(errors))
    check_keys(config.with_models(model.pinned for model in checked))
    return checked


def _check(model: ModelConfig, for_serving: bool, prefix: str) -> CheckedModel:
    pinned = pin(model)
    facts = ModelFacts(pinned)
    resolvers = all_resolvers(facts, pinned)
    for warning in report.warnings(resolvers[0]):
        print_warning(f"{prefix}{warning}")
    card = None
    if for_serving:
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
