"""The connection that both ends of a link use, and the messages on it."""

import asyncio
import socket
import struct
from abc import ABC, abstractmethod
from enum import IntEnum
from typing import NamedTuple, cast

METADATA_KEY = "drystream.link"
"""A replica publishes its `LinkAddress` under this key of its metadata in Serve."""

HOLD = "hold"
"""A call that does nothing. Until it is cancelled, a draining replica does not exit."""

WHOLE_LINK = 2**64 - 1
"""In place of a call's number. Credit for it is given as soon as the caller gets to
the request, so a call whose reader has stalled holds up no other."""

_HEADER = struct.Struct("!BQQ")  # the kind, the call's number, and the payload's size

# A call's last result and its end pass through several of Serve's tasks, one at a turn.
_TURNS_TO_GATHER = 4

# A node that vanishes closes no connection, so the kernel has to look for it.
_TCP_OPTIONS = {
    socket.TCP_KEEPIDLE: 10,
    socket.TCP_KEEPINTVL: 10,
    socket.TCP_USER_TIMEOUT: 60_000,
}


class LinkAddress(NamedTuple):
    host: str
    port: int
    secret: bytes
    """The caller sends it first. Only those who can ask Serve's controller know it."""


class FrameKind(IntEnum):
    CALL = 1
    CANCEL = 2
    RESULT = 3
    """The first result of a call says whether the replica has room for it."""
    CREDIT_REQUEST = 4
    """It is answered once the call's reader has taken all the results before it."""
    CREDIT = 5
    ERROR = 6
    END = 7
    WELCOME = 8
    """The answer to the secret. A sidecar may accept what the replica never sees."""


class FrameConnection(asyncio.Protocol, ABC):
    """Gathers the frames of a few turns of the event loop into a single write."""

    def __init__(self) -> None:
        self._transport: asyncio.Transport | None = None
        self._received = bytearray()
        self._unsent: list[bytes] = []

    @abstractmethod
    def frame_received(self, kind: int, call_number: int, payload: bytearray) -> None:
        """It must not raise, since that would end every call on the connection."""

    def send(self, kind: FrameKind, call_number: int, payload: bytes = b"") -> None:
        if not self._unsent:
            self._flush_after(_TURNS_TO_GATHER)
        self._unsent.append(_HEADER.pack(kind, call_number, len(payload)))
        self._unsent.append(payload)

    def flush(self) -> None:
        if self._transport is None or not self._unsent:
            return
        if not self._transport.is_closing():
            self._transport.write(b"".join(self._unsent))
        self._unsent.clear()

    def close(self) -> None:
        """What has been sent is still delivered."""
        self.flush()
        if self._transport:
            self._transport.close()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        tcp = transport.get_extra_info("socket")
        tcp.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option, value in _TCP_OPTIONS.items():
            tcp.setsockopt(socket.IPPROTO_TCP, option, value)
        self.flush()

    def data_received(self, data: bytes) -> None:
        received = self._received
        received += data
        while len(received) >= _HEADER.size:
            kind, call_number, size = _HEADER.unpack_from(received)
            end = _HEADER.size + size
            if len(received) < end:
                return
            payload = received[_HEADER.size : end]
            del received[:end]
            self.frame_received(kind, call_number, payload)

    def _flush_after(self, turns: int) -> None:
        if turns:
            asyncio.get_running_loop().call_soon(self._flush_after, turns - 1)
        else:
            self.flush()
