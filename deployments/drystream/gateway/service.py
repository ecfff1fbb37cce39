"""The gateway's operations, with no HTTP and no Ray in them."""

import asyncio
import itertools
import time
from typing import Any

from drystream.config import LiveConfig
from drystream.errors import OVERLOADED, ServerError, UnavailableError
from drystream.gateway.backend import RETRY_PAUSE, Backend, Context, Metrics
from drystream.gateway.health import Health
from drystream.gateway.notice import DRY_SPOILS_CALLS
from drystream.gateway.reply import Reply
from drystream.messages import Chat, Json, Request
from drystream.sampling import Sampling
from drystream.spelling import Spelling

_MOST_RESOLVER_ATTEMPTS = 4


class Service:
    def __init__(self, backend: Backend, metrics: Metrics) -> None:
        self.config = LiveConfig()
        self.metrics = metrics
        self._backend = backend
        self._spelling: Spelling | None = None
        self._spelling_lock = asyncio.Lock()
        self.health = Health(backend.model_status, self.spelling)

    async def reply(self, request: Request, request_id: str, streamed: bool) -> Reply:
        arrived = time.monotonic()
        prepared = await self.ask("prepare", request)
        spelling = await self.spelling()
        if spelling.model_identity != prepared.jobs[0].model_identity:  # old and new resolvers answer for a while
            self._spelling = None
            raise UnavailableError("the model is being replaced", retry_after=1)
        context = Context(self._backend, self.metrics, self.config, spelling, request_id, arrived)
        reply = Reply(prepared, context, streamed)
        if _puts_calls_under_dry(request, prepared.jobs[0].sampling):
            reply.warn(DRY_SPOILS_CALLS)
        return reply

    async def props(self) -> Json:
        return dict(await self.ask("props"))

    async def spelling(self) -> Spelling:
        if self._spelling is None:
            async with self._spelling_lock:
                self._spelling = self._spelling or Spelling(await self.ask("token_table"))
        return self._spelling

    async def ask(self, method: str, *arguments: Any) -> Any:
        """The resolver keeps nothing about a request, so a call to it can always be repeated."""
        try:
            async with asyncio.timeout(self.config.cold_start_timeout):
                for attempt in itertools.count(1):
                    try:
                        return await self._backend.ask_resolver(method, *arguments)
                    except ServerError as error:
                        if error.status == OVERLOADED or attempt == _MOST_RESOLVER_ATTEMPTS:
                            raise
                    await asyncio.sleep(RETRY_PAUSE)
        except TimeoutError:
            raise UnavailableError("no resolver replica is available") from None


def _puts_calls_under_dry(request: Request, sampling: Sampling) -> bool:
    has_tools = isinstance(request.source, Chat) and bool(request.source.tools)
    return has_tools and sampling.uses_dry and sampling.dry_scope == "all"
