"""One choice's tokens, from as many engine requests as it takes.

A lost replica, a banned phrase and a spent reasoning budget are the same event here: the engine's request is over, and
another goes on from the prompt and the tokens that the draft has kept.
"""

import asyncio
import logging
from collections.abc import AsyncGenerator
from contextlib import aclosing

from drystream.errors import OVERLOADED, FailedStartError, ServerError, UnavailableError
from drystream.gateway.backend import RETRY_PAUSE, ReplyContext
from drystream.gateway.draft import Draft
from drystream.messages import Chunk

logger = logging.getLogger("ray.serve")


class Generation:
    def __init__(self, draft: Draft, context: ReplyContext, request_id: str) -> None:
        self._draft = draft
        self._context = context
        self._generate = context.backend.engine_requests(request_id)
        self._has_started = False
        self._moves = 0
        self._stuck_since_move = False
        self.cached_tokens: int | None = None
        """Of the first engine request that got as far as a token."""

    async def final_tokens(self) -> AsyncGenerator[Chunk]:
        """The first chunk is empty, and says that an engine took the job."""
        draft = self._draft
        if draft.is_finished:
            yield draft.take()
        while not draft.is_finished:
            async with aclosing(await self._start()) as chunks:
                if not self._has_started:
                    self._has_started = True
                    yield Chunk([])
                goes_on = True
                while goes_on and (chunk := await self._next_unless_lost(chunks)):
                    goes_on = draft.add(chunk)
                    final = draft.take()
                    if final.tokens or final.last:
                        yield final

    async def _start(self) -> AsyncGenerator[Chunk]:
        """The chunks of a request that an engine has taken."""
        patience = self._context.config.cold_start_timeout
        try:
            async with asyncio.timeout(patience):
                return await self._ask_until_taken()
        except TimeoutError:
            self._context.backend.keep_model_starting()
            raise UnavailableError(
                f"no model replica became free in {patience:g} s", retry_after=10
            ) from None

    async def _ask_until_taken(self) -> AsyncGenerator[Chunk]:
        job = self._draft.next_job()
        pause = 0.0  # at first, because another replica may be ready
        while True:
            chunks = self._generate(job)
            try:
                await anext(chunks)
                return chunks
            except FailedStartError:
                raise
            except ServerError as error:
                if error.status == OVERLOADED:
                    if not self._has_started:
                        raise
                    self._context.backend.refuse_new_requests(
                        2 * RETRY_PAUSE
                    )  # or they would take every place
            await asyncio.sleep(pause)
            pause = RETRY_PAUSE

    async def _next_unless_lost(self, chunks: AsyncGenerator[Chunk]) -> Chunk | None:
        try:
            chunk = await anext(chunks)
        except ServerError as error:
            self._move_or_raise(error)
            return None
        self._stuck_since_move = False
        if self.cached_tokens is None:
            self.cached_tokens = chunk.cached_tokens
        return chunk

    def _move_or_raise(self, error: ServerError) -> None:
        """A request that brings engines down must not get to try them all. Two lost at one token point to it."""
        if self._stuck_since_move or self._moves == self._context.config.max_moves:
            raise error
        self._moves += 1
        self._stuck_since_move = True
        self._context.metrics.moved()
        logger.warning("Moving the request to another replica: %s", error)
