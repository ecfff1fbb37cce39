"""One request at the gateway: who asks, which model answers, and the room that it takes until it leaves."""

from dataclasses import replace
from typing import Any

from starlette.requests import Request as HttpRequest

from drystream.config import GatewayConfig
from drystream.config.keys import NamedKey
from drystream.errors import OVERLOADED, RequestError, UnavailableError, refuse, show
from drystream.gateway.backend import Metrics
from drystream.gateway.catalog import UNNAMED, Catalog, Offer
from drystream.gateway.reply import Reply
from drystream.gateway.service import Service
from drystream.messages import Json, Request


class Visit:
    def __init__(
        self, catalog: Catalog, key_name: str = UNNAMED, key: NamedKey | None = None
    ) -> None:
        self.catalog = catalog
        self.chosen: Offer | None = None
        self._key_name = key_name
        self._key = key
        self._is_inside = False

    @property
    def offers(self) -> dict[str, Offer]:
        """Those that this caller may use. Nothing that it is told may come from any other."""
        offers = self.catalog.offers
        return {
            name: offer
            for name, offer in offers.items()
            if self._key is None or self._key.may_use(name)
        }

    @property
    def service(self) -> Service:
        assert self.chosen
        return self.chosen.service

    @property
    def metrics(self) -> Metrics:
        return self.catalog.metrics.labelled(
            self.chosen.name if self.chosen else "", self._key_name
        )

    def enter(self) -> None:
        ongoing = self.catalog.ongoing_by_key
        limit = self._key and self._key.max_ongoing_requests
        if limit and ongoing[self._key_name] >= limit:
            raise UnavailableError(
                f"this key has its limit of {limit} requests in flight", 1, OVERLOADED
            )
        ongoing[self._key_name] += 1
        self._is_inside = True

    def leave(self) -> None:
        if self._is_inside:
            self._is_inside = False
            self.catalog.ongoing_by_key[self._key_name] -= 1
        if self.chosen:
            self.chosen.service.visits.discard(self)

    def find(self, name: object) -> Offer:
        """To the caller, a model that it may not use is one that does not exist."""
        offers = self.offers
        if not isinstance(name, str | None):
            raise refuse("model", f"{show(name)} is not a name")
        name = (name or "").strip() or next(iter(offers), "")
        if name not in offers:
            listed = ", ".join(offers) or "none"
            raise RequestError(
                f"model: {show(name)} is not served here; the models are: {listed}",
                "model",
                404,
            )
        return offers[name]

    async def choose(self, name: object) -> None:
        self.chosen = self.find(name if self.catalog.reads_names else None)
        if self._has_its_share(self.service):
            raise UnavailableError(
                "the server is overloaded with requests for this model", 1, OVERLOADED
            )
        self.service.visits.add(self)
        await self.service.refuse_if_unbuilt()

    def _has_its_share(self, service: Service) -> bool:
        """Half of the gateway's places are divided among the models, so stuck ones cannot take them all."""
        config, services = self.catalog.config, self.catalog.services.values()
        if not isinstance(config, GatewayConfig):
            return False
        reserved = max(config.capacity // (2 * len(services)), 1)
        spoken_for = sum(max(len(each.visits), reserved) for each in services)
        return len(service.visits) >= reserved and spoken_for >= config.capacity

    async def ask(self, method: str, *arguments: Any) -> Any:
        assert self.chosen
        return await self.service.ask(method, *arguments, self.chosen.adapter)

    async def props(self) -> Json:
        props = dict(await self.ask("props"))
        error = props["config_error"] or self.catalog.config_error()
        if (
            error and self._key and self._key.models is not None
        ):  # the cause may name other models
            error = "the newest settings were refused"
        return props | {"config_error": error}

    async def reply(self, request: Request, request_id: str, streamed: bool) -> Reply:
        assert self.chosen
        if self._key_name and not self.catalog.config.share_prefix_cache:
            request = replace(request, cache_salt=self._key_name)
        return await self.service.reply(
            request, self.chosen.adapter, self.metrics, request_id, streamed
        )


def visit_of(request: HttpRequest) -> Visit:
    visit: Visit = request.scope["visit"]
    return visit
