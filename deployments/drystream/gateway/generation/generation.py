"""One choice's tokens, from as many engine requests as it takes.

A lost replica, a slow reader, a banned phrase, a spent reasoning budget and a loop are
the same event here: the engine's request is over, and another goes on from the prompt
and the tokens that the buffer has kept.
"""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from drystream.core.messages import Chunk
from drystream.gateway.generation.dispatcher import Dispatcher
from drystream.gateway.generation.queue import Ticket
from drystream.gateway.generation.rewind_buffer import RewindBuffer
from drystream.gateway.models.backend import ReplyContext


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
        self._dispatcher = Dispatcher(context, request_id, ticket)
        self._ticket = ticket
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
            is_first = not self._ticket.has_started
            chunks = await self._dispatcher.start(buffer.next_job())
            async with aclosing(chunks):
                if is_first:
                    yield Chunk([])
                while chunk := await self._dispatcher.next_unless_lost(chunks):
                    if self.cached_tokens is None:
                        self._note_first(chunk)
                    wants_more = buffer.add(chunk)
                    final = buffer.take()
                    if final.tokens or not wants_more:
                        yield final
                    if chunk.is_paused or not wants_more:
                        break

    def _note_first(self, chunk: Chunk) -> None:
        self.cached_tokens = chunk.cached_tokens
        waited = self._dispatcher.seconds_waited
        if waited is not None:
            self._context.metrics.waited(waited + chunk.seconds_queued)
