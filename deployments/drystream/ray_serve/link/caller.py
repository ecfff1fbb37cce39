"""The calling end of a link. It knows nothing of Ray."""

import asyncio
import contextvars
import itertools
import pickle
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakSet, WeakValueDictionary

from cachetools import LRUCache

from drystream.ray_serve.link.frames import (
    WHOLE_LINK,
    FrameConnection,
    FrameKind,
    LinkAddress,
)

_CONNECT_SECONDS = 5

# Serve forgets a replica while it reconfigures it, so the connections are kept here.
_callers: dict[LinkAddress, "Caller"] = {}
_unreachable: LRUCache[LinkAddress, None] = LRUCache(1024)
"""The replicas to which the last attempt to connect failed."""


class RequestScope:
    """The request that a process is serving, as the calls that it makes see it."""

    def __init__(self) -> None:
        self.began = time.monotonic()
        self.applications: set[str] = set()
        """Those whose routers it has used."""
        self.calls: WeakSet[Call] = WeakSet()


_scope = contextvars.ContextVar[RequestScope]("scope")
_open_scopes: set[RequestScope] = set()


def open_scopes() -> set[RequestScope]:
    return _open_scopes


def current_scope() -> RequestScope | None:
    return _scope.get(None)


@contextmanager
def ending_its_calls() -> Iterator[None]:
    """Cancels, at its end, the calls begun inside it or by the tasks that it started.

    Serve forgets to cancel a call if its client leaves just as the replica accepts it.
    """
    scope = RequestScope()
    _open_scopes.add(scope)
    token = _scope.set(scope)
    try:
        yield
    finally:
        _scope.reset(token)
        _open_scopes.remove(scope)
        for call in list(scope.calls):
            call.cancel()


def caller_to(address: LinkAddress) -> "Caller | None":
    """This process's connection to a replica. A lost one is opened again.

    If that fails, there is none until a later attempt succeeds in the background.
    """
    if address not in _callers:
        _callers[address] = Caller(address)
    if address in _unreachable:
        return None
    return _callers[address]


class Caller(FrameConnection):
    """One connection to a replica. Calls may be started while it is being opened."""

    def __init__(self, address: LinkAddress) -> None:
        super().__init__()
        self.loop = asyncio.get_running_loop()
        self._address = address
        self._welcome = asyncio.Event()
        self._calls: WeakValueDictionary[int, Call] = WeakValueDictionary()
        self._numbers = itertools.count()
        self._unsent.append(address.secret)
        # The connection outlives the request that opens it, so it has its own context.
        opening = self._open(address)
        self._opening = asyncio.create_task(opening, context=contextvars.Context())

    def start(self, request: object) -> "Call":
        payload = pickle.dumps(request, pickle.HIGHEST_PROTOCOL)
        number = next(self._numbers)
        call = Call(self, number)
        self._calls[number] = call
        if scope := current_scope():
            scope.calls.add(call)
        self.send(FrameKind.CALL, number, payload)
        return call

    def frame_received(self, kind: int, call_number: int, payload: bytearray) -> None:
        if kind == FrameKind.WELCOME:
            self._welcome.set()
            _unreachable.pop(self._address, None)
            return
        if call_number == WHOLE_LINK:
            self.send(FrameKind.CREDIT, WHOLE_LINK)
            return
        call = self._calls.get(call_number)
        if call is None:
            return
        if kind in (FrameKind.RESULT, FrameKind.CREDIT_REQUEST):
            call.add_frame(kind, payload)
        elif kind == FrameKind.ERROR:
            call.end(_load_error(payload))
        else:
            call.end(StopAsyncIteration())

    def connection_lost(self, error: Exception | None) -> None:
        _callers.pop(self._address, None)
        self._opening.cancel()
        if not self._welcome.is_set():
            _unreachable[self._address] = None
        for call in list(self._calls.values()):
            call.end(LinkLostError(error))

    async def _open(self, address: LinkAddress) -> None:
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                await self.loop.create_connection(
                    lambda: self, address.host, address.port
                )
                await self._welcome.wait()
        except OSError as error:
            if self._transport:
                self._transport.abort()  # which reports the loss
            else:
                self.connection_lost(error)


class LinkLostError(Exception):
    """The connection could not be opened, or it closed before the call ended."""


def _load_error(payload: bytearray) -> BaseException:
    try:
        error: BaseException = pickle.loads(payload)
    except Exception as failure:  # many exceptions can be pickled, but not unpickled
        return failure
    return error


class Call:
    """The results of one call. A call that nobody holds any longer is cancelled."""

    def __init__(self, caller: Caller, number: int) -> None:
        self._caller = caller
        self._number = number
        self._unread: deque[tuple[int, bytearray]] = deque()
        self._ending: BaseException | None = None
        self._reader: asyncio.Future[None] | None = None
        self._when_ended: list[Callable[[], None]] = []

    async def next_result(self) -> Any:
        """Raises StopAsyncIteration after the last result."""
        kind, payload = await self._next_frame()
        while kind == FrameKind.CREDIT_REQUEST:
            self._caller.send(FrameKind.CREDIT, self._number)
            kind, payload = await self._next_frame()
        return pickle.loads(payload)

    async def _next_frame(self) -> tuple[int, bytearray]:
        while not self._unread:
            if self._ending:
                raise self._ending
            self._reader = self._caller.loop.create_future()
            await self._reader
        return self._unread.popleft()

    def when_ended(self, callback: Callable[[], None]) -> None:
        if self._ending:
            callback()
        else:
            self._when_ended.append(callback)

    def cancel(self) -> None:
        if self._ending is None:
            self._caller.send(FrameKind.CANCEL, self._number)
            self._unread.clear()
            self.end(asyncio.CancelledError())

    def add_frame(self, kind: int, payload: bytearray) -> None:
        if self._ending is None:
            self._unread.append((kind, payload))
            self._wake_reader()

    def end(self, ending: BaseException) -> None:
        """The reader gets `ending` raised, after the results that came before it."""
        if self._ending is None:
            self._ending = ending
            self._wake_reader()
            for callback in self._when_ended:
                callback()

    def _wake_reader(self) -> None:
        if self._reader and not self._reader.done():
            self._reader.set_result(None)

    def __del__(self) -> None:
        # The garbage collector may run in any thread.
        if self._ending is None and not self._caller.loop.is_closed():
            self._caller.loop.call_soon_threadsafe(self.cancel)
