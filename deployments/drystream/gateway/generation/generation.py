"""One choice's tokens, from as many engine requests as it takes.

A lost replica, a slow reader, a banned phrase, a spent reasoning budget and a loop are
the same event here: the engine's request is over, and another goes on from the prompt
and the tokens that the buffer has kept.
"""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing

from drystream.core.messages import Chunk
from drystream.errors import OVERLOADED, FailedStartError, ServerError, UnavailableError
from drystream.gateway.generation.queue import Ticket
from drystream.gateway.generation.rewind_buffer import RewindBuffer
from drystream.gateway.models.backend import RETRY_PAUSE, ReplyContext

logger = logging.getLogger("ray.serve")


class Generation:
    def __init__(
        self,
        buffer: RewindBuffer,
        context: ReplyContext,
        request_id: str,
        ticket: Ticket,
    ) -> None:
        self._buffer = buffer
        self._context = context
        self._generate = context.backend.engine_requests(request_id, ticket)
        self._ticket = ticket
        self._seconds_waited: float | None = None
        self._moves = 0
        self._stuck_since_move = False
        self.cached_tokens: int | None = None
        """As reported by the first engine request that got as far as a token."""

    async def final_tokens(self) -> AsyncGenerator[Chunk]:
        """The first chunk is empty, and says that an engine took the job.

        A chunk also ends at each rewind, even if it is empty.
        """
        buffer = self._buffer
        if buffer.is_finished:
            yield buffer.take()
        while not buffer.is_finished:
            async with aclosing(await self._start()) as chunks:
                if not self._ticket.has_started:
                    self._ticket.has_started = True
                    self._seconds_waited = time.monotonic() - self._context.arrived
                    yield Chunk([])
                while chunk := await self._next_unless_lost(chunks):
                    wants_more = buffer.add(chunk)
                    final = buffer.take()
                    if final.tokens or not wants_more:
                        yield final
                    if chunk.is_paused or not wants_more:
                        break

    async def _start(self) -> AsyncGenerator[Chunk]:
        """Waits until an engine takes the next job, and returns that job's chunks."""
        timeout = self._context.config.cold_start_timeout
        try:
            async with self._ticket.waiting(timeout):
                return await self._ask_until_taken()
        except TimeoutError:
            self._context.backend.keep_model_starting()
            message = f"no model replica became free in {timeout:g} s"
            raise UnavailableError(message, retry_after=10) from None

    async def _ask_until_taken(self) -> AsyncGenerator[Chunk]:
        job = self._buffer.next_job()
        pause = 0.0  # The first retry is immediate: another replica may be ready.
        while True:
            chunks = self._generate(job)
            try:
                await anext(chunks)
                return chunks
            except FailedStartError:
                raise
            except ServerError as error:
                if error.status != OVERLOADED:
                    await asyncio.sleep(pause)
                    pause = RETRY_PAUSE
                elif not await self._ticket.wait_for_room():
                    raise

    async def _next_unless_lost(self, chunks: AsyncGenerator[Chunk]) -> Chunk | None:
        try:
            chunk = await anext(chunks)
        except ServerError as error:
            self._move_or_raise(error)
            return None
        self._stuck_since_move = False
        if self.cached_tokens is None:
            self.cached_tokens = chunk.cached_tokens
            if self._seconds_waited is not None:
                waited = self._seconds_waited + chunk.seconds_queued
                self._context.metrics.waited(waited)
        return chunk

    def _move_or_raise(self, error: ServerError) -> None:
        """Lets the generation go on at another replica, unless it may be the cause.

        A request that brings engines down must not get to try them all. Losing two at
        the same token suggests that this is such a request.
        """
        if self._stuck_since_move or self._moves == self._context.config.max_moves:
            raise error
        self._moves += 1
        self._stuck_since_move = True
        self._context.metrics.moved()
        logger.warning("Moving the request to another replica: %s", error)
