"""Gives each adapter a resolver of its own.

It shares the base model's facts, and its jobs name the adapter's weights.
"""

from typing import Protocol

from drystream.config import LiveConfig
from drystream.config.settings import AdapterConfig
from drystream.core.hub import (
    ADAPTER_SETTINGS,
    ADAPTER_WEIGHTS,
    fetch_adapter,
    is_folder,
)
from drystream.core.messages import Adapter
from drystream.errors import ConfigError
from drystream.resolver.loading.adapter_files import check_adapter
from drystream.resolver.loading.model_facts import ModelFacts
from drystream.resolver.resolver import Resolver


class Commits(Protocol):
    """The commit at which each branch was first found. A plain dict will do."""

    def get(self, branch: str, /) -> str | None: ...

    def setdefault(self, branch: str, commit: str, /) -> str: ...


def all_resolvers(
    facts: ModelFacts, config: LiveConfig, commits: Commits
) -> list[Resolver]:
    """The base model's resolver, and then each adapter's.

    It raises for any setting that cannot be served.
    """
    resolvers = [Resolver(facts, config)]
    for name in config.adapters:
        resolvers.append(adapter_resolver(facts, config, name, commits))
    return resolvers


def adapter_resolver(
    facts: ModelFacts, config: LiveConfig, name: str, commits: Commits
) -> Resolver:
    try:
        if not facts.config.engine_args.get("enable_lora"):
            raise ConfigError(
                "the engine takes no adapters without engine_args.enable_lora"
            )
        weights = _find_weights(config.adapters[name], facts, commits)
        return Resolver(facts, config.for_adapter(name), weights)
    except ConfigError as error:
        raise ConfigError(f"adapters.{name}: {error}") from None


def _find_weights(
    adapter: AdapterConfig, facts: ModelFacts, commits: Commits
) -> Adapter:
    branch = f"{adapter.path}@{adapter.revision or ''}"
    folder = fetch_adapter(adapter.path, commits.get(branch) or adapter.revision)
    check_adapter(folder, adapter, facts)
    if not is_folder(adapter.path):
        # Only a commit that has passed its check is kept.
        return Adapter(adapter.path, revision=commits.setdefault(branch, folder.name))
    files = [folder / ADAPTER_SETTINGS, folder / ADAPTER_WEIGHTS]
    changed_at = max(file.stat().st_mtime_ns for file in files)
    return Adapter(str(folder), changed_at=changed_at)
