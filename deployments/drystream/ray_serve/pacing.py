"""Backpressure from a gateway to a model replica, which Serve's handles lack.

A chunk costs about the same whatever it holds, and a GPU makes more tokens than a
gateway can read one at a time. So every few chunks carry a receipt, which the gateway
sends back as a UDP datagram when it has read that far. While too many chunks are
unread, the replica holds its streams and their tokens merge. Nothing is held for a
gateway that keeps up, or for one whose datagrams never arrive.
"""

import asyncio
import secrets
import socket
from collections import deque
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from cachetools import LRUCache

_CHUNKS_PER_RECEIPT = 8
_MOST_UNREAD_CHUNKS = 16
# A receipt can be lost, on the network or with a cancelled stream.
_LONGEST_SILENCE_SECONDS = 0.1
_KEY_BYTES = 16
_MOST_READERS = 1024


class Receipt(NamedTuple):
    address: tuple[str, int]
    datagram: bytes

    def send(self) -> None:
        host, _ = self.address
        with suppress(OSError):
            _socket(is_ipv6=":" in host).sendto(self.datagram, self.address)


@cache
def _socket(is_ipv6: bool) -> socket.socket:
    family = socket.AF_INET6 if is_ipv6 else socket.AF_INET
    return socket.socket(family, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)


class Reader:
    """How far one gateway has read, over all its streams from this replica."""

    def __init__(self, address: tuple[str, int]) -> None:
        self.key = secrets.token_bytes(_KEY_BYTES)
        self._address = address
        self._sent = 0
        self._read: int | None = None
        self._held: deque[asyncio.Future[None]] = deque()
        self._timer: asyncio.TimerHandle | None = None

    def count_chunk(self) -> Receipt | None:
        self._sent += 1
        if self._sent % _CHUNKS_PER_RECEIPT:
            return None
        return Receipt(self._address, self.key + self._sent.to_bytes(8))

    async def wait_for_turn(self) -> None:
        """Streams resume a few at a time, so that new requests need not wait."""
        if self._read is None:
            return
        if self._sent - self._read < _MOST_UNREAD_CHUNKS and not self._held:
            return
        turn = asyncio.get_running_loop().create_future()
        self._held.append(turn)
        self._watch_for_lost_receipts()
        await turn

    def has_read(self, count: int) -> None:
        self._read = max(count, self._read or 0)
        room = _MOST_UNREAD_CHUNKS - (self._sent - self._read)
        while self._held and room > 0:
            turn = self._held.popleft()
            if not turn.cancelled():
                turn.set_result(None)
                room -= 1
        if self._timer:
            self._timer.cancel()
            self._timer = None
        self._watch_for_lost_receipts()

    def _watch_for_lost_receipts(self) -> None:
        if self._held and not self._timer:
            loop = asyncio.get_running_loop()
            self._timer = loop.call_later(
                _LONGEST_SILENCE_SECONDS, lambda: self.has_read(self._sent)
            )


class Pacer(asyncio.DatagramProtocol):
    """The model replica's end."""

    def __init__(self) -> None:
        self._by_name: LRUCache[str, Reader] = LRUCache(_MOST_READERS)
        self._by_key: LRUCache[bytes, Reader] = LRUCache(_MOST_READERS)

    async def listen(self, host: str) -> None:
        loop = asyncio.get_running_loop()
        self.transport, _ = await loop.create_datagram_endpoint(lambda: self, (host, 0))

    def reader(self, name: str) -> Reader:
        reader = self._by_name.get(name)
        if reader is None:
            reader = Reader(self.transport.get_extra_info("sockname")[:2])
        # Storing it again keeps it fresh in both caches.
        self._by_name[name] = reader
        self._by_key[reader.key] = reader
        return reader

    def datagram_received(self, data: bytes, addr: object) -> None:
        if reader := self._by_key.get(data[:_KEY_BYTES]):
            reader.has_read(int.from_bytes(data[_KEY_BYTES:]))
