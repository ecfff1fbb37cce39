"""The names that a gateway serves, and the keys that may ask for them.

New settings change both in place.
"""

import asyncio
from collections.abc import Callable
from typing import NamedTuple

from drystream.config import GatewayConfig, LiveConfig
from drystream.config.keys import NamedKey, key_digest
from drystream.config.scaling import GatewayReplicas
from drystream.core.messages import ModelCard
from drystream.gateway.keys.account import Account, SharedLedger
from drystream.gateway.keys.ledger import Report
from drystream.gateway.models.backend import Backend, Metrics
from drystream.gateway.models.service import Service

UNNAMED = ""
"""The name of what has none.

That is the model of a one-model server, and a caller who has the single key or needs
no key.
"""


class ServedModel(NamedTuple):
    """What a request's `model` may name."""

    name: str
    """The one in replies and metrics, whichever alias was asked for."""
    service: Service
    parent: str | None = None
    """An adapter's base model."""
    root: str | None = None
    """Its hub name or path. The gateway of several models is not told theirs."""

    @property
    def adapter(self) -> str | None:
        return self.name if self.parent else None


class Catalog:
    """Holds the names, the keys, and one `Service` for each model.

    `connect` gives the backend for an entry of `models`, or for UNNAMED.
    """

    def __init__(
        self,
        connect: Callable[[str], Backend],
        metrics: Metrics,
        ledger: SharedLedger,
        key_from_environment: str | None,
    ) -> None:
        self.metrics = metrics
        self.config = LiveConfig()
        """The settings of the whole server. A model's own are in its service."""
        self.config_error: Callable[[], str | None] = lambda: None
        self.models: dict[str, ServedModel] = {}
        """The first one serves the requests that name no model."""
        self.services: dict[str, Service] = {}
        self.capacity: Callable[[], int] = lambda: (
            GatewayReplicas().max_ongoing_requests
        )
        self.requests = 0
        """In flight, from all keys."""
        self.keyless = Account(UNNAMED, None, ledger)
        self.parsing_turns = asyncio.Semaphore(2)
        """For large bodies. Parsed, one can take ten times its size."""
        self._connect = connect
        self._fallback_digest: str | None = None
        if key_from_environment is not None:
            self._fallback_digest = key_digest(key_from_environment)
        self._ledger = ledger
        self._accounts: dict[str, Account] = {}
        """By the digest of the key."""

    def serve_one(self, config: LiveConfig, model: str, card: ModelCard) -> None:
        """Serves one model, under the name `model` unless it has an alias."""
        self._configure(config, {UNNAMED: config}, sole_model=model)
        self.services[UNNAMED].health.card = card

    def serve_several(self, config: GatewayConfig) -> None:
        # Helm and KubeRay sort mappings, so a setting says which model is first.
        names = sorted(config.models, key=lambda name: name != config.default_model)
        self._configure(config, {name: config.models[name] for name in names})

    def _configure(
        self, config: LiveConfig, entries: dict[str, LiveConfig], sole_model: str = ""
    ) -> None:
        self.config = config
        self.services = {entry: self._service_for(entry) for entry in entries}
        self.models = {}
        for entry, service in self.services.items():
            service.config = entries[entry]
            service.has_named_keys = bool(config.api_keys)
            name = (config.alias or sole_model) if entry == UNNAMED else entry
            self.models[name] = ServedModel(name, service, root=sole_model or None)
            for alias in service.config.extra_aliases:
                self.models.setdefault(alias, self.models[name])
            for adapter in service.config.adapters:
                adapted = ServedModel(adapter, service, parent=name)
                self.models.setdefault(adapter, adapted)
        self._open_accounts(config)

    def _service_for(self, entry: str) -> Service:
        """A model that was already served keeps its service."""
        if entry in self.services:
            return self.services[entry]
        return Service(self._connect(entry))

    def _open_accounts(self, config: LiveConfig) -> None:
        """A name keeps its account when its key or its limits change."""
        keys = dict(config.api_keys or {})
        if single_digest := config.api_key_sha256 or self._fallback_digest:
            keys[UNNAMED] = NamedKey(sha256=single_digest)
        known = {account.name: account for account in self._accounts.values()}
        self._accounts = {}
        for name, key in keys.items():
            account = known.get(name) or Account(name, key, self._ledger)
            account.key = key
            self._accounts.setdefault(key.sha256, account)

    @property
    def has_limited_keys(self) -> bool:
        return any(account.has_limits for account in self._accounts.values())

    def reports(self) -> list[Report]:
        return [each.progress() for each in self._accounts.values() if each.has_limits]

    async def refresh_health(self) -> None:
        refreshes = [service.health.refresh() for service in self.services.values()]
        await asyncio.gather(*refreshes)

    @property
    def has_several_models(self) -> bool:
        return isinstance(self.config, GatewayConfig)

    @property
    def reads_names(self) -> bool:
        """Whether a request's `model` matters. With only one name, it is ignored."""
        return self.has_several_models or bool(self.config.adapters)

    @property
    def needs_key(self) -> bool:
        return bool(self._accounts) or self.config.api_keys is not None

    def find_account(self, offered: str) -> Account | None:
        """The account of the offered key, if it is known.

        The lookup is by digest, so the time that it takes gives no key away.
        """
        if not offered.strip():
            return None
        return self._accounts.get(key_digest(offered))
