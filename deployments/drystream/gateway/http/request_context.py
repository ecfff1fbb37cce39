"""One request at the gateway: who asks, and which model answers."""

import hashlib
import json
import math
from dataclasses import replace
from operator import countOf
from typing import Any, TypeVar

from starlette.requests import Request as HttpRequest

from drystream.config import GatewayConfig
from drystream.core.messages import Chat, Json, Lane, PoolingRequest, Request
from drystream.errors import OVERLOADED, RequestError, UnavailableError, refuse, show
from drystream.gateway.generation.batch import Batch
from drystream.gateway.generation.reply import Reply
from drystream.gateway.http.request_span import RequestSpan
from drystream.gateway.images.sent import images_in
from drystream.gateway.keys.account import Account, Work
from drystream.gateway.keys.ledger import Verdict, over_its_cap
from drystream.gateway.models.backend import CallContext, Metrics
from drystream.gateway.models.catalog import UNNAMED, Catalog, ServedModel
from drystream.gateway.models.service import Service

AnyRequest = TypeVar("AnyRequest", Request, PoolingRequest)

_PLACES_FOR_EACH_FREE_ONE = 19  # so a key that is alone may have 95% of a gateway
_LONGEST_RETRY_AFTER = 3600


class RequestContext:
    """A request's view of the catalog. It counts against limits until it leaves."""

    def __init__(self, catalog: Catalog, account: Account | None = None) -> None:
        self.catalog = catalog
        self.account = account or catalog.keyless
        self.chosen: ServedModel | None = None
        self.verdict = Verdict()
        """What the key has left, for the reply's headers."""
        self.span: RequestSpan | None = None
        """None unless the request's trace is being recorded."""
        self._key = self.account.key
        self._is_inside = False
        self._work: Work | None = None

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
        return self.catalog.metrics.labelled(model, self.account.name)

    def enter(self) -> None:
        """This comes before the body is read, so each request counts as one choice."""
        requests = self.account.requests
        cap = self._key and self._key.max_ongoing_requests
        if cap and requests >= cap:
            self._obey(over_its_cap(cap, choices=1))
        if self.catalog.config.api_keys:
            # Once a gateway is full, Serve makes every key wait in front of it.
            free = self.catalog.capacity() - self.catalog.requests
            if requests >= free * _PLACES_FOR_EACH_FREE_ONE:
                raise _overloaded("the server is overloaded with this key's requests")
        self.account.requests += 1
        self.catalog.requests += 1
        self._is_inside = True

    def _obey(self, verdict: Verdict) -> None:
        self.verdict = verdict
        if verdict.refusal:
            seconds = min(verdict.retry_after, _LONGEST_RETRY_AFTER)
            raise UnavailableError(verdict.refusal, math.ceil(seconds), OVERLOADED)

    def leave(self) -> None:
        if self._is_inside:
            self._is_inside = False
            self.account.requests -= 1
            self.catalog.requests -= 1
        if self._work:
            self.account.release(self._work)
        if self.chosen:
            self.chosen.service.requests.pop(self, None)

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
        self.service.requests[self] = self.account
        await self.service.refuse_if_unbuilt()

    def _has_used_its_share(self, service: Service) -> bool:
        """Whether the gateway has no room left for this model, or for this key at it.

        Half of its capacity is divided among the models and reserved for them, so that
        stuck ones cannot take it all.
        """
        config = self.catalog.config
        if not isinstance(config, GatewayConfig):
            return False
        services = self.catalog.services.values()
        reserved = max(config.capacity // (2 * len(services)), 1)
        spoken_for = sum(max(len(each.requests), reserved) for each in services)
        free = max(reserved - len(service.requests), config.capacity - spoken_for)
        if not config.api_keys:
            return free <= 0
        own = countOf(service.requests.values(), self.account)
        return own >= free * _PLACES_FOR_EACH_FREE_ONE

    async def ask(self, method: str, *arguments: Any) -> Any:
        assert self.chosen
        return await self.service.ask_for(
            self.account, method, *arguments, self.chosen.adapter
        )

    async def props(self) -> Json:
        health = self.service.health
        await health.refresh()
        props = dict(await self.ask("props", health.max_ongoing_requests))
        error = props["config_error"] or self.catalog.config_error()
        if error and self._key and self._key.models is not None:
            # The cause may name models that this key must not hear of.
            error = "the newest settings were refused"
        return props | {"config_error": error}

    async def reply(self, request: Request, request_id: str) -> Reply:
        request = self._begin(request)
        reply = await self.service.reply(request, *self._caller(request_id))
        if reason := self.why_not_sooner(request.priority):
            reply.prepared.inert["priority"] = reason
        await self._admit(reply)
        return reply

    async def batch(self, request: PoolingRequest, request_id: str) -> Batch:
        request = self._begin(request)
        batch = await self.service.batch(request, *self._caller(request_id))
        await self._admit(batch)
        return batch

    async def view(self, chat: Chat, request_id: str) -> Chat:
        """For a route that counts or renders a chat, and generates nothing."""
        if not images_in(chat):
            return chat
        request = self._in_its_lane(Request(chat))
        viewed = await self.service.view(request, *self._caller(request_id))
        return viewed.chat

    def why_not_sooner(self, asked: int | None) -> str:
        """Empty if the request has the priority that it asked for."""
        priority = self._priority(asked)
        if asked in (None, priority):
            return ""
        return f"this key's requests come no sooner than {priority}"

    def _begin(self, request: AnyRequest) -> AnyRequest:
        assert self.chosen
        request = self._in_its_lane(request)
        if self.span:
            self.span.note_request(request, self.chosen.name)
        return request

    def _in_its_lane(self, request: AnyRequest) -> AnyRequest:
        lane = Lane(self._priority(request.priority), self.account.name)
        cache_salt = self._cache_salt(request.cache_salt)
        return replace(request, lane=lane, cache_salt=cache_salt)

    def _caller(self, request_id: str) -> tuple[str | None, Account, CallContext]:
        assert self.chosen
        metrics = self.metrics
        if self.span:
            metrics = self.span.noting_finishes(metrics)
        call = self.service.call_context(metrics, request_id)
        return self.chosen.adapter, self.account, call

    async def _admit(self, work: Reply | Batch) -> None:
        self._work = work
        self._obey(await self.account.admit(work))
        if self.span:
            self.span.note_work(work)

    def _priority(self, asked: int | None) -> int:
        if not (self._key and self.catalog.config.api_keys):
            return asked or 0
        if asked is None:
            return self._key.priority
        return max(asked, self._key.priority)

    def _cache_salt(self, from_client: str | None) -> str | None:
        """No salt that a client chooses can equal another key's."""
        owner = UNNAMED if self.catalog.config.share_prefix_cache else self.account.name
        if owner == UNNAMED and from_client is None:
            return None
        return hashlib.sha256(json.dumps([owner, from_client]).encode()).hexdigest()


def context_of(request: HttpRequest) -> RequestContext:
    context: RequestContext = request.scope["context"]
    return context


def _overloaded(message: str) -> UnavailableError:
    return UnavailableError(message, retry_after=1, status=OVERLOADED)
