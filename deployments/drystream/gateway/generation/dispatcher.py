"""Gets jobs to an engine, and to another if that one is lost."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace

from drystream.core.image_files import MissingFilesError
from drystream.core.messages import AnyJob, Chunk, Job
from drystream.errors import OVERLOADED, FailedStartError, ServerError, UnavailableError
from drystream.gateway.generation.queue import Ticket
from drystream.gateway.models.backend import RETRY_PAUSE, CallContext

logger = logging.getLogger("ray.serve")

_MOST_IDLE_PAUSES = 3


class Dispatcher:
    """Its jobs run one after another, at one replica for as long as that lives."""

    def __init__(self, context: CallContext, request_id: str, ticket: Ticket) -> None:
        self._context = context
        self._send = context.backend.engine_requests(request_id, ticket)
        self._ticket = ticket
        self._moves = 0
        self._idle_pauses = 0
        """In a row, with no token between them."""
        self._stuck_since_move = False
        self.seconds_waited: float | None = None
        """From the request's arrival until an engine took the ticket's first job."""

    async def result_of(self, job: AnyJob) -> Chunk:
        """For a job that has only one chunk."""
        while True:
            async with aclosing(await self.start(job)) as chunks:
                if chunk := await self.next_unless_lost(chunks):
                    return chunk

    async def start(self, job: AnyJob) -> AsyncGenerator[Chunk]:
        """Waits until an engine takes the job, and returns its chunks."""
        timeout = self._context.config.cold_start_timeout
        try:
            async with self._ticket.waiting(timeout):
                if isinstance(job, Job) and job.images:
                    chunks = await self._ask_with_needed_files(job)
                else:
                    chunks = await self._ask_until_taken(job)
        except TimeoutError:
            self._context.backend.keep_model_starting()
            message = f"no model replica became free in {timeout:g} s"
            raise UnavailableError(message, retry_after=10) from None
        if not self._ticket.has_started:
            self._ticket.has_started = True
            self.seconds_waited = time.monotonic() - self._context.arrived
        return chunks

    async def _ask_with_needed_files(self, job: Job) -> AsyncGenerator[Chunk]:
        """A replica has most of an agent's images, and all of them after a rewind."""
        needed: set[str] = set()
        async with self._context.image_turn:
            while True:
                images = [
                    image if image.digest in needed else replace(image, file=b"")
                    for image in job.images
                ]
                try:
                    return await self._ask_until_taken(replace(job, images=images))
                except MissingFilesError as missing:
                    needed |= missing.digests

    async def _ask_until_taken(self, job: AnyJob) -> AsyncGenerator[Chunk]:
        pause = 0.0  # The first retry is immediate: another replica may be ready.
        while True:
            chunks = self._send(job)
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

    async def next_unless_lost(self, chunks: AsyncGenerator[Chunk]) -> Chunk | None:
        try:
            chunk = await anext(chunks)
        except ServerError as error:
            self._move_or_raise(error)
            return None
        self._stuck_since_move = False
        if chunk.tokens:
            self._idle_pauses = 0
        elif chunk.is_paused:
            self._idle_pauses += 1
        if self._idle_pauses > _MOST_IDLE_PAUSES:
            raise ServerError("the engine keeps handing the request back")
        return chunk

    def _move_or_raise(self, error: ServerError) -> None:
        """Lets the work go on at another replica, unless it may be the cause.

        A request that brings engines down must not get to try them all. Losing two at
        the same token suggests that this is such a request.
        """
        if self._stuck_since_move or self._moves == self._context.config.max_moves:
            raise error
        self._moves += 1
        self._stuck_since_move = True
        self._context.metrics.moved()
        logger.warning("Moving the request to another replica: %s", error)
