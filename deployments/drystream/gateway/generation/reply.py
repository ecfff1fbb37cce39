"""One request's choices, running side by side, as a single stream of deltas."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator

from drystream.core.messages import Prepared, Request
from drystream.errors import DrystreamError, ServerError
from drystream.gateway.generation.choice import Choice
from drystream.gateway.models.backend import ReplyContext
from drystream.gateway.output.pipeline import Delta
from drystream.gateway.output.warning import ReplyWarning

logger = logging.getLogger("ray.serve")

INTERNAL_ERROR_MESSAGE = "internal error; the gateway's log has the details"
_MOST_UNREAD_ENTRIES = 2**14  # tokens and their log-probabilities


class Reply:
    """Runs a request's choices. Use it with `async with`.

    Entering waits until an engine has taken every choice, so errors come before a 200,
    unless the first choices need a reader before that.
    """

    def __init__(
        self, request: Request, prepared: Prepared, context: ReplyContext
    ) -> None:
        self.prepared = prepared
        self.context = context
        self.choices = [
            Choice(index, prepared, context, request.streamed)
            for index in range(len(prepared.jobs))
        ]
        self.warnings: list[str] = []
        self._choices_per_prompt = request.n
        self.details_per_token = request.details_per_token
        self._not_accepted = set(range(len(prepared.jobs)))
        self._unfinished = len(prepared.jobs)
        self._unread: dict[int, Delta] = {}
        self._unread_entries = 0
        self._has_room = asyncio.Event()
        self._has_room.set()
        self._error: Exception | None = None
        self._changed = asyncio.Event()
        self._tasks: list[asyncio.Task[None]] = []
        self._keep_alive: asyncio.TimerHandle | None = None
        self.last_sent = time.monotonic()
        """The reader sets it, since only the reader knows which deltas it sends."""

    async def __aenter__(self) -> "Reply":
        for choice in self.choices:
            self._tasks.append(asyncio.create_task(self._run(choice)))
        try:
            while self._not_accepted and self._has_room.is_set():
                await self._wait()
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._keep_alive:
            self._keep_alive.cancel()
        for task in self._tasks:
            task.cancel()

    def warn(self, *warnings: ReplyWarning) -> None:
        """Adds warnings. They reach the client as long as a choice is unfinished."""
        for warning in warnings:
            # Several choices may give the same warning.
            if warning.text not in self.warnings:
                self.warnings.append(warning.text)
            self.context.metrics.warned(warning.kind)

    @property
    def is_finished(self) -> bool:
        """Whether `stream` has yielded its last deltas."""
        return not self._unfinished

    @property
    def used_tokens(self) -> int:
        """So far. A prompt counts once an engine has taken it."""
        if len(self._not_accepted) == len(self.choices):
            return 0
        return self.prompt_tokens + sum(each.drawn_tokens for each in self.choices)

    @property
    def prompt_tokens(self) -> int:
        return sum(choice.job.prompt_tokens for choice in self._first_of_each_prompt)

    @property
    def max_tokens(self) -> list[int]:
        return [choice.job.sampling.max_tokens for choice in self.choices]

    @property
    def cached_tokens(self) -> int:
        return sum(choice.cached_tokens for choice in self._first_of_each_prompt)

    @property
    def _first_of_each_prompt(self) -> list[Choice]:
        return self.choices[:: self._choices_per_prompt]

    @property
    def seconds_until_keep_alive(self) -> float:
        interval = self.context.config.keep_alive_interval
        return self.last_sent + interval - time.monotonic()

    async def stream(self) -> AsyncIterator[list[Delta]]:
        """Yields all that is new, even if that is nothing, when a keep-alive is due."""
        self._wake_if_quiet()
        while self._unfinished:
            if not self._unread:
                self._changed.clear()
                await self._wait()
            deltas = list(self._unread.values())
            self._unread = {}
            self._unread_entries = 0
            self._has_room.set()
            self._unfinished -= sum(delta.finish is not None for delta in deltas)
            yield deltas

    async def whole(self) -> list[Delta]:
        choices = [Delta(index, [], []) for index in range(len(self._tasks))]
        async for deltas in self.stream():
            for delta in deltas:
                choices[delta.index].extend(delta)
        return choices

    async def _wait(self) -> None:
        """Waits for a change. Once streaming, unread deltas go out before an error."""
        if not self._error:
            await self._changed.wait()
        self._changed.clear()
        if self._error and (self._not_accepted or not self._unread):
            raise self._error

    def _wake_if_quiet(self) -> None:
        delay = self.seconds_until_keep_alive
        if delay <= 0:
            self._changed.set()
            delay = self.context.config.keep_alive_interval
        loop = asyncio.get_running_loop()
        self._keep_alive = loop.call_later(delay, self._wake_if_quiet)

    async def _run(self, choice: Choice) -> None:
        metrics = self.context.metrics
        metrics.started(choice.job.sampling.uses_dry)
        reason = "cancelled"
        try:
            finish = await choice.run(self._publish, self.warn)
            reason = finish.reason
        except Exception as error:
            if not isinstance(error, DrystreamError):
                logger.exception("A reply failed.")
                error = ServerError(INTERNAL_ERROR_MESSAGE)
            reason = "error"
            self._error = error
            self._changed.set()
        finally:
            metrics.finished(reason, choice.output.markers_swallowed)
            self._count_tokens(choice)

    def _count_tokens(self, choice: Choice) -> None:
        """Counts as `usage` does, but includes a cancelled or failed choice."""
        if choice.index in self._not_accepted:
            return
        metrics = self.context.metrics
        metrics.counted_tokens("completion", choice.drawn_tokens)
        if choice.index % self._choices_per_prompt == 0:
            metrics.counted_tokens("prompt", choice.job.prompt_tokens)
            metrics.counted_tokens("cached", choice.cached_tokens)

    async def _publish(self, delta: Delta) -> None:
        self._not_accepted.discard(delta.index)
        if delta.index in self._unread:
            self._unread[delta.index].extend(delta)
        elif delta.tokens or delta.finish:
            self._unread[delta.index] = delta
        self._changed.set()
        if delta.finish:
            return
        self._unread_entries += len(delta.tokens) * (1 + self.details_per_token)
        if self._unread_entries > _MOST_UNREAD_ENTRIES:
            self._has_room.clear()
            await self._has_room.wait()
