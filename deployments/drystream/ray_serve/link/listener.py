"""The answering end of a link. It knows nothing of Ray."""

import asyncio
import hmac
import pickle
import secrets
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from contextvars import ContextVar
from typing import Any

from drystream.ray_serve.link.caller import ending_its_calls
from drystream.ray_serve.link.frames import (
    WHOLE_LINK,
    FrameConnection,
    FrameKind,
    LinkAddress,
)

Handler = Callable[[Any], AsyncGenerator[Any]]
"""Takes a call's request. It yields whether it accepts that, and then the results."""

_SECRET_BYTES = 32
# A call whose reader is further behind waits, and so keeps its place at the replica.
_MOST_UNREAD_BYTES = 2**18
# Streams resume a few at a time, so that a new request never queues behind them all.
_TURNS_IN_A_CREDIT = 8
_MOST_UNREAD_TURNS = 2 * _TURNS_IN_A_CREDIT

_running_call = ContextVar[tuple["_CallerConnection", int]]("running_call")


async def wait_for_turn() -> None:
    """Holds the running call while its caller's process is behind with the link.

    A stream awaits this between results that can merge. Without a link it never waits.
    """
    if call := _running_call.get(None):
        connection, _ = call
        await connection.take_turn()


async def wait_for_reader() -> None:
    """Holds the running call while its window is used up.

    Serve queues the parts of an HTTP reply without bound, so a stream has to ask.
    """
    if call := _running_call.get(None):
        connection, call_number = call
        if credit := connection.awaited_credits.get(call_number):
            await credit.wait()


class Listener:
    def __init__(self, handler: Handler) -> None:
        self.handler = handler
        self.secret = secrets.token_bytes(_SECRET_BYTES)
        self.connections: set[_CallerConnection] = set()

    async def open(self, host: str) -> LinkAddress:
        loop = asyncio.get_running_loop()
        self._server = await loop.create_server(self._connection, host, 0)
        port = self._server.sockets[0].getsockname()[1]
        return LinkAddress(host, port, self.secret)

    async def close(self) -> None:
        """Waits until the running calls have ended and their results are sent."""
        self._server.close()
        await asyncio.gather(*(each.finish() for each in self.connections))

    def _connection(self) -> "_CallerConnection":
        return _CallerConnection(self)


class _CallerConnection(FrameConnection):
    def __init__(self, listener: Listener) -> None:
        super().__init__()
        self._listener = listener
        self._greeting: bytes | None = b""
        """The part of the secret that has arrived, or None once it has been checked."""
        self._running: dict[int, asyncio.Task[None]] = {}
        self.awaited_credits: dict[int, asyncio.Event] = {}
        self._turns = asyncio.Semaphore(_MOST_UNREAD_TURNS)
        self._turns_taken = 0
        self._lost = asyncio.Event()

    async def finish(self) -> None:
        while self._running:
            await asyncio.wait(self._running.values())
        self.close()
        await self._lost.wait()

    async def take_turn(self) -> None:
        await self._turns.acquire()
        self._turns_taken += 1
        if self._turns_taken % _TURNS_IN_A_CREDIT == 0:
            self.send(FrameKind.CREDIT_REQUEST, WHOLE_LINK)

    def data_received(self, data: bytes) -> None:
        if self._greeting is None:
            super().data_received(data)
        else:
            self._check_secret(self._greeting + data)

    def _check_secret(self, received: bytes) -> None:
        """A pickle can run any code, so nothing is read from a stranger."""
        if len(received) < _SECRET_BYTES:
            self._greeting = received
        elif hmac.compare_digest(received[:_SECRET_BYTES], self._listener.secret):
            self._greeting = None
            self._listener.connections.add(self)
            self.send(FrameKind.WELCOME, WHOLE_LINK)
            self.data_received(received[_SECRET_BYTES:])
        else:
            self.close()

    def frame_received(self, kind: int, call_number: int, payload: bytearray) -> None:
        if kind == FrameKind.CALL:
            task = asyncio.create_task(self._answer(call_number, payload))
            self._running[call_number] = task
            task.add_done_callback(lambda _: self._running.pop(call_number))
        elif kind == FrameKind.CREDIT and call_number == WHOLE_LINK:
            for _ in range(_TURNS_IN_A_CREDIT):
                self._turns.release()
        elif kind == FrameKind.CREDIT and call_number in self.awaited_credits:
            self.awaited_credits[call_number].set()
        elif kind == FrameKind.CANCEL and call_number in self._running:
            self._running[call_number].cancel()

    def connection_lost(self, error: Exception | None) -> None:
        self._listener.connections.discard(self)
        self._lost.set()
        for task in self._running.values():
            task.cancel()

    async def _answer(self, call_number: int, payload: bytearray) -> None:
        _running_call.set((self, call_number))
        try:
            request = pickle.loads(payload)
            payload.clear()  # it can be megabytes, and the call can last for minutes
            with ending_its_calls():
                async with aclosing(self._listener.handler(request)) as results:
                    await self._send_verdict(call_number, await anext(results))
                    await self._send_results(call_number, results)
        except (Exception, asyncio.CancelledError) as error:
            self.send(FrameKind.ERROR, call_number, _dump_error(error))
        else:
            self.send(FrameKind.END, call_number)

    async def _send_verdict(self, call_number: int, verdict: object) -> None:
        """It leaves before the work begins.

        Serve sends an unanswered call to another replica. So a call that kills its
        process would otherwise kill every replica in turn.
        """
        self.send(FrameKind.RESULT, call_number, _dump(verdict))
        await asyncio.sleep(0)  # the calls that arrived together share one write
        self.flush()

    async def _send_results(
        self, call_number: int, results: AsyncGenerator[Any]
    ) -> None:
        unread_bytes = 0
        async for result in results:
            payload = _dump(result)
            self.send(FrameKind.RESULT, call_number, payload)
            unread_bytes += len(payload)
            if unread_bytes > _MOST_UNREAD_BYTES:
                await self._wait_for_credit(call_number)
                unread_bytes = 0

    async def _wait_for_credit(self, call_number: int) -> None:
        self.awaited_credits[call_number] = asyncio.Event()
        self.send(FrameKind.CREDIT_REQUEST, call_number)
        try:
            await self.awaited_credits[call_number].wait()
        finally:
            del self.awaited_credits[call_number]


def _dump(result: object) -> bytes:
    return pickle.dumps(result, pickle.HIGHEST_PROTOCOL)


def _dump_error(error: BaseException) -> bytes:
    try:
        return pickle.dumps(error)
    except Exception:
        return pickle.dumps(RuntimeError(f"the call raised {type(error).__name__}"))
