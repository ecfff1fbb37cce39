"""The names that a gateway serves, and the keys that may ask for them. New settings change both in place."""

import asyncio
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from drystream.config import GatewayConfig, LiveConfig
from drystream.config.keys import NamedKey, key_digest
from drystream.gateway.backend import Backend, Metrics
from drystream.gateway.service import Service
from drystream.messages import ModelCard

UNNAMED = ""
"""Stands for the model of a one-model server, and for a caller with the single key or with no need of one."""


class Offer(NamedTuple):
    """A name that a request's `model` may hold."""

    name: str
    service: Service
    parent: str | None = None
    """An adapter's base model."""

    @property
    def adapter(self) -> str | None:
        return self.name if self.parent else None


class Catalog:
    """`connect` gives the backend of an entry of `models`, or of UNNAMED."""

    def __init__(
        self,
        connect: Callable[[str], Backend],
        metrics: Metrics,
        key_from_environment: str | None,
    ) -> None:
        self.metrics = metrics
        self.config = LiveConfig()
        """The settings of the whole server. A model's own are in its service."""
        self.config_error: Callable[[], str | None] = lambda: None
        self.offers: dict[str, Offer] = {}
        """The first serves requests that name none."""
        self.services: dict[str, Service] = {}
        self.ongoing_by_key: Counter[str] = Counter()
        self._connect = connect
        self._fallback_digest = (
            None if key_from_environment is None else key_digest(key_from_environment)
        )
        self._keys: dict[str, tuple[str, NamedKey]] = {}

    def serve_one(self, config: LiveConfig, model: str, card: ModelCard) -> None:
        """`model` is its name unless the settings have an alias."""
        self._configure(config, {UNNAMED: config}, sole_name=config.alias or model)
        self.services[UNNAMED].health.card = card

    def serve_several(self, config: GatewayConfig) -> None:
        # Helm and KubeRay sort a mapping, so the first model is named.
        names = sorted(config.models, key=lambda name: name != config.default_model)
        self._configure(config, {name: config.models[name] for name in names})

    def _configure(
        self, config: LiveConfig, models: dict[str, LiveConfig], sole_name: str = ""
    ) -> None:
        self.config = config
        self.services = {
            entry: self.services.get(entry) or Service(self._connect(entry))
            for entry in models
        }
        self.offers = {}
        for entry, service in self.services.items():
            service.config = models[entry]
            name = entry or sole_name
            self.offers[name] = Offer(name, service)
            for adapter in service.config.adapters:
                self.offers.setdefault(adapter, Offer(adapter, service, parent=name))
        self._keys = {
            key.sha256: (name, key) for name, key in (config.api_keys or {}).items()
        }
        if digest := config.api_key_sha256 or self._fallback_digest:
            self._keys.setdefault(digest, (UNNAMED, NamedKey(sha256=digest)))

    async def refresh_health(self) -> None:
        await asyncio.gather(
            *(service.health.refresh() for service in self.services.values())
        )

    @property
    def has_several_models(self) -> bool:
        return isinstance(self.config, GatewayConfig)

    @property
    def reads_names(self) -> bool:
        """Otherwise there is only one, and a request's `model` is ignored."""
        return self.has_several_models or bool(self.config.adapters)

    @property
    def needs_key(self) -> bool:
        return bool(self._keys) or self.config.api_keys is not None

    def find_key(self, offered: str) -> tuple[str, NamedKey] | None:
        """Its name and its settings. The time that this takes can tell of digests, but not of keys."""
        return self._keys.get(key_digest(offered)) if offered.strip() else None
