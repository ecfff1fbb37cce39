"""The gateway's operations on one model and its adapters, free of HTTP and Ray."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from drystream.config import LiveConfig
from drystream.core.messages import Chat, PoolingRequest, Prepared, Request
from drystream.core.token_bytes import TokenBytes
from drystream.errors import OVERLOADED, FailedStartError, ServerError, UnavailableError
from drystream.gateway.generation.batch import Batch
from drystream.gateway.generation.queue import Queue
from drystream.gateway.generation.reply import Reply
from drystream.gateway.images.sent import images_in
from drystream.gateway.images.viewer import ViewedChat, Viewer
from drystream.gateway.keys.account import Account, turns_of_a_key
from drystream.gateway.models.backend import (
    RETRY_PAUSE,
    Backend,
    CallContext,
    Metrics,
    ReplyContext,
)
from drystream.gateway.models.health import Health
from drystream.gateway.output.warning import DRY_RANGE_HINT, DRY_SPOILS_COPIES
from drystream.monitoring.vllm_metrics import ReplicaMetrics

logger = logging.getLogger("ray.serve")

_MOST_RESOLVER_ATTEMPTS = 4


class _NoResolverError(UnavailableError):
    """No resolver replica answered within `cold_start_timeout`."""


class Service:
    def __init__(self, backend: Backend) -> None:
        self.config = LiveConfig()
        self.has_named_keys = False
        self.health = Health(backend.model_status, self.token_bytes)
        self.requests: dict[object, Account] = {}
        """The requests for this model that the gateway holds."""
        self._large_body_turns = asyncio.Semaphore(2)
        self._large_bodies: dict[str, asyncio.Semaphore] = defaultdict(turns_of_a_key)
        self._backend = backend
        self._queue = Queue()
        self._viewer = Viewer()
        self._resolver_turns: dict[str, asyncio.Semaphore] = defaultdict(turns_of_a_key)
        self._token_bytes: TokenBytes | None = None
        self._token_bytes_lock = asyncio.Lock()
        self._has_hinted = False

    def call_context(self, metrics: Metrics, request_id: str) -> CallContext:
        return CallContext(
            self._backend,
            self._queue,
            metrics,
            self.config,
            request_id,
            time.monotonic(),
        )

    async def reply(
        self, request: Request, adapter: str | None, account: Account, call: CallContext
    ) -> Reply:
        self._queue.check_room(request.lane, request.choices)
        viewed = None
        if isinstance(request.source, Chat) and images_in(request.source):
            viewed = await self.view(request, adapter, account, call)
            request = replace(request, source=viewed.chat)
        prepared: Prepared = await self._prepare(account, "prepare", request, adapter)
        if viewed:
            prepared = replace(
                prepared, jobs=list(map(viewed.with_files, prepared.jobs))
            )
        token_bytes = await self.token_bytes(prepared.table_id)
        if request.prints_special_tokens:
            token_bytes = token_bytes.with_special_tokens
        ask_resolver = partial(self.ask_for, account)
        context = ReplyContext(
            **vars(call), ask_resolver=ask_resolver, token_bytes=token_bytes
        )
        reply = Reply(request, prepared, context)
        if viewed:
            reply.warn(*viewed.warnings)
        sampling = prepared.jobs[0].sampling
        runs_on_all = sampling.uses_dry and sampling.dry_scope == "all"
        if runs_on_all and request.has_tools_or_schema:
            reply.warn(DRY_SPOILS_COPIES)
        self._hint_at_dry_range(prepared)
        return reply

    async def view(
        self, request: Request, adapter: str | None, account: Account, call: CallContext
    ) -> ViewedChat:
        assert isinstance(request.source, Chat)
        vision = await self._prepare(account, "vision", adapter)
        return await self._viewer.view(
            request.source, vision, request.lane, request.cache_salt, call
        )

    async def batch(
        self,
        request: PoolingRequest,
        adapter: str | None,
        account: Account,
        call: CallContext,
    ) -> Batch:
        self._queue.check_room(request.lane, choices=1)
        name, job = await self._prepare(account, "prepare_pooling", request, adapter)
        return Batch(name, job, call)

    async def refuse_if_unbuilt(self) -> None:
        """Serve would keep a call waiting for a deployment that does not exist."""
        if not self.health.is_serving:
            await self.health.refresh()
            if self.health.is_unbuilt:
                raise FailedStartError("the model failed to start")

    async def replica_metrics(self) -> list[ReplicaMetrics]:
        await self.health.refresh()
        replicas = self.health.started_replicas
        return await asyncio.gather(*map(self._backend.metrics_of, replicas))

    async def _prepare(self, account: Account, method: str, *arguments: Any) -> Any:
        """Asks the resolver, for a request that will need the model next."""
        try:
            return await self.ask_for(account, method, *arguments)
        except _NoResolverError:
            # The resolver may be starting from zero, just as the model is.
            self._backend.keep_model_starting()
            raise

    def _hint_at_dry_range(self, prepared: Prepared) -> None:
        """Logs the hint once, because SillyTavern does not show a reply's warnings."""
        if self._has_hinted or "dry_multiplier" not in prepared.inert:
            return
        if prepared.jobs[0].sampling.dry_penalty_last_n == 0:
            self._has_hinted = True
            logger.warning("%s", DRY_RANGE_HINT)

    async def token_bytes(self, table_id: str | None = None) -> TokenBytes:
        """The bytes of the token table with that ID, or of the resolver's newest.

        The table changes when the model is replaced under a running gateway.
        """
        if not table_id:
            table_id = await self.ask("table_id")
        async with self._token_bytes_lock:
            if self._token_bytes is None or self._token_bytes.table_id != table_id:
                self._token_bytes = TokenBytes(await self.ask("token_table"))
        if self._token_bytes.table_id != table_id:
            # For a while, both old and new resolvers answer.
            raise UnavailableError("the model is being replaced", retry_after=1)
        return self._token_bytes

    @asynccontextmanager
    async def large_body_turn(self, account: Account) -> AsyncIterator[None]:
        async with self._large_bodies[account.name], self._large_body_turns:
            yield

    async def ask_for(self, account: Account, method: str, *arguments: Any) -> Any:
        """The resolver serves calls as they come, so no key may have many there."""
        if not self.has_named_keys:
            return await self.ask(method, *arguments)
        async with self._waiting_for_resolver(), self._resolver_turns[account.name]:
            return await self._ask_until_answered(method, arguments)

    async def ask(self, method: str, *arguments: Any) -> Any:
        async with self._waiting_for_resolver():
            return await self._ask_until_answered(method, arguments)

    @asynccontextmanager
    async def _waiting_for_resolver(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(self.config.cold_start_timeout):
                yield
        except TimeoutError:
            raise _NoResolverError("no resolver replica is available") from None

    async def _ask_until_answered(self, method: str, arguments: tuple[Any, ...]) -> Any:
        """The resolver keeps nothing about a request, so any call can be repeated."""
        for _ in range(_MOST_RESOLVER_ATTEMPTS - 1):
            try:
                return await self._backend.ask_resolver(method, *arguments)
            except ServerError as error:
                if error.status == OVERLOADED:
                    raise
            await asyncio.sleep(RETRY_PAUSE)
        return await self._backend.ask_resolver(method, *arguments)
