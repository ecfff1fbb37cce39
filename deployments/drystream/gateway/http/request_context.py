"""One request at the gateway: who asks, and which model answers."""

import hashlib
import json
from dataclasses import replace
from typing import Any

from starlette.requests import Request as HttpRequest

from drystream.config import GatewayConfig
from drystream.config.keys import NamedKey
from drystream.core.messages import Json, Request
from drystream.errors import OVERLOADED, RequestError, UnavailableError, refuse, show
from drystream.gateway.generation.reply import Reply
from drystream.gateway.models.backend import Metrics
from drystream.gateway.models.catalog import UNNAMED, Catalog, ServedModel
from drystream.gateway.models.service import Service


class RequestContext:
    """A request's view of the catalog. It counts against limits until it leaves."""

    def __init__(
        self, catalog: Catalog, key_name: str = UNNAMED, key: NamedKey | None = None
    ) -> None:
        self.catalog = catalog
        self.chosen: ServedModel | None = None
        self._key_name = key_name
        self._key = key
        self._is_inside = False

    @property
    def models(self) -> dict[str, ServedModel]:
        """The models that this caller may use. It must hear nothing of any other."""
        return {
            name: model
            for name, model in self.catalog.models.items()
            if self._key is None or self._key.may_use(name)
        }

    @property
    def service(self) -> Service:
        assert self.chosen
        return self.chosen.service

    @property
    def metrics(self) -> Metrics:
        model = self.chosen.name if self.chosen else ""
        return self.catalog.metrics.labelled(model, self._key_name)

    def enter(self) -> None:
        ongoing = self.catalog.ongoing_by_key
        limit = self._key.max_ongoing_requests if self._key else None
        if limit and ongoing[self._key_name] >= limit:
            raise _overloaded(f"this key has its limit of {limit} requests in flight")
        ongoing[self._key_name] += 1
        self._is_inside = True

    def leave(self) -> None:
        if self._is_inside:
            self._is_inside = False
            self.catalog.ongoing_by_key[self._key_name] -= 1
        if self.chosen:
            self.chosen.service.requests.discard(self)

    def find(self, name: object) -> ServedModel:
        """To the caller, a model that it may not use is one that does not exist."""
        models = self.models
        if not isinstance(name, str | None):
            raise refuse("model", f"{show(name)} is not a name")
        name = (name or "").strip()
        if not name:
            name = next(iter(models), "")
        if name not in models:
            listed = ", ".join(models) or "none"
            raise RequestError(
                f"model: {show(name)} is not served here; the models are: {listed}",
                field="model",
                status=404,
            )
        return models[name]

    async def choose(self, name: object) -> None:
        if not self.catalog.reads_names:
            name = None
        self.chosen = self.find(name)
        if self._has_used_its_share(self.service):
            raise _overloaded("the server is overloaded with requests for this model")
        self.service.requests.add(self)
        await self.service.refuse_if_unbuilt()

    def _has_used_its_share(self, service: Service) -> bool:
        """Whether the gateway has no room left for this model.

        Half of its capacity is divided among the models and reserved for them, so that
        stuck ones cannot take it all.
        """
        config = self.catalog.config
        if not isinstance(config, GatewayConfig):
            return False
        services = self.catalog.services.values()
        reserved = max(config.capacity // (2 * len(services)), 1)
        spoken_for = sum(max(len(each.requests), reserved) for each in services)
        return len(service.requests) >= reserved and spoken_for >= config.capacity

    async def ask(self, method: str, *arguments: Any) -> Any:
        assert self.chosen
        return await self.service.ask(method, *arguments, self.chosen.adapter)

    async def props(self) -> Json:
        health = self.service.health
        await health.refresh()
        props = dict(await self.ask("props", health.max_ongoing_requests))
        error = props["config_error"] or self.catalog.config_error()
        if error and self._key and self._key.models is not None:
            # The cause may name models that this key must not hear of.
            error = "the newest settings were refused"
        return props | {"config_error": error}

    async def reply(self, request: Request, request_id: str, streamed: bool) -> Reply:
        assert self.chosen
        request = replace(request, cache_salt=self._cache_salt(request.cache_salt))
        return await self.service.reply(
            request, self.chosen.adapter, self.metrics, request_id, streamed
        )

    def _cache_salt(self, from_client: str | None) -> str | None:
        """No salt that a client chooses can equal another key's."""
        owner = UNNAMED if self.catalog.config.share_prefix_cache else self._key_name
        if owner == UNNAMED and from_client is None:
            return None
        return hashlib.sha256(json.dumps([owner, from_client]).encode()).hexdigest()


def context_of(request: HttpRequest) -> RequestContext:
    context: RequestContext = request.scope["context"]
    return context


def _overloaded(message: str) -> UnavailableError:
    return UnavailableError(message, retry_after=1, status=OVERLOADED)
