"""Both ends of a link, over loopback and without Ray."""

import asyncio
import gc
import pickle
import socket
from unittest.mock import patch

import pytest

from drystream.ray_serve.link.caller import (
    Caller,
    LinkLostError,
    caller_to,
    ending_its_calls,
)
from drystream.ray_serve.link.listener import Listener, wait_for_turn
from drystream.ray_serve.link.small_body import read_ahead, small_body


class Replica:
    """A call names one of these generators, and gives its arguments."""

    def __init__(self):
        self.calls = 0
        self.results_made = 0
        self.cancelled = asyncio.Event()
        self.may_finish = asyncio.Event()
        self.listener = Listener(self._handle)

    def _handle(self, request):
        self.calls += 1
        method, *arguments = request
        return getattr(self, method)(*arguments)

    async def echo(self, *values):
        for value in values:
            yield value
            await asyncio.sleep(0)

    async def count_out(self, count, value):
        while self.results_made < count:
            self.results_made += 1
            yield value

    async def stream(self):
        while not self.may_finish.is_set():
            self.results_made += 1
            yield "chunk"
            await wait_for_turn()

    async def accept_and_die(self):
        yield "accepted"
        for connection in self.listener.connections:
            connection._transport.abort()

    async def pass_on(self):
        self.still_held = await begun(caller_to(self.address))
        yield "passed on"
        await self.may_finish.wait()

    async def fail(self, kind):
        yield "first"
        raise ERRORS[kind]()

    async def wait(self):
        yield "begun"
        try:
            await self.may_finish.wait()
        except asyncio.CancelledError:
            self.cancelled.set()
            raise
        yield "done"


class NeedsTwoArguments(Exception):
    def __init__(self, first, second):
        super().__init__(first)


ERRORS = {
    "plain": lambda: KeyError("gone"),
    "cannot be pickled": lambda: ValueError(lambda: None),
    "cannot be unpickled": lambda: NeedsTwoArguments(1, 2),
}


def linked(test, host="127.0.0.1"):
    async def run():
        replica = Replica()
        replica.address = await replica.listener.open(host)
        caller = caller_to(replica.address)
        try:
            async with asyncio.timeout(20):
                await test(replica, caller)
        finally:
            replica.may_finish.set()
            await replica.listener.close()

    return lambda: asyncio.run(run())


async def results(call):
    found = []
    try:
        while True:
            found.append(await call.next_result())
    except StopAsyncIteration:
        return found


async def begun(caller):
    call = caller.start(["wait"])
    assert await call.next_result() == "begun"
    return call


@linked
async def test_calls_that_share_a_connection_get_their_own_results(replica, caller):
    wanted = [[(call, step) for step in range(1 + call % 7)] for call in range(200)]
    wanted.insert(100, [b"x" * 9_000_000, b"", None])
    calls = [caller.start(["echo", *values]) for values in wanted]
    assert await asyncio.gather(*map(results, calls)) == wanted
    assert len(replica.listener.connections) == 1


def test_a_node_may_have_an_ipv6_address():
    async def echoes(replica, caller):
        assert await results(caller.start(["echo", 6])) == [6]

    linked(echoes, host="::1")()


@linked
async def test_an_error_follows_the_results_and_ends_only_its_call(replica, caller):
    other = await begun(caller)
    for kind, raised in zip(ERRORS, (KeyError, RuntimeError, TypeError), strict=True):
        call = caller.start(["fail", kind])
        assert await call.next_result() == "first"
        with pytest.raises(raised):
            await call.next_result()
    replica.may_finish.set()
    assert await results(other) == ["done"]


@linked
async def test_cancelling_reaches_the_replica_and_ends_the_call_once(replica, caller):
    call = await begun(caller)
    endings = []
    call.when_ended(lambda: endings.append("before"))
    call.cancel()
    await replica.cancelled.wait()
    assert await results(caller.start(["echo", 1])) == [1]
    call.when_ended(lambda: endings.append("after"))
    assert endings == ["before", "after"]
    with pytest.raises(asyncio.CancelledError):
        await call.next_result()


@linked
async def test_a_call_that_nobody_holds_is_cancelled(replica, caller):
    await begun(caller)
    gc.collect()
    assert await replica.cancelled.wait()


@linked
async def test_a_call_ends_with_the_request_that_began_it(replica, caller):
    other = await begun(caller)
    with ending_its_calls():
        still_held = await asyncio.create_task(begun(caller))
    await replica.cancelled.wait()
    with pytest.raises(asyncio.CancelledError):
        await still_held.next_result()
    replica.may_finish.set()
    assert await results(other) == ["done"]


@linked
async def test_cancelling_a_call_cancels_those_that_it_made(replica, caller):
    call = caller.start(["pass_on"])
    assert await call.next_result() == "passed on"
    call.cancel()
    assert await replica.cancelled.wait()


@linked
async def test_a_lost_connection_ends_its_calls_at_both_ends(replica, caller):
    call = await begun(caller)
    caller.close()
    await replica.cancelled.wait()
    with pytest.raises(LinkLostError):
        await call.next_result()
    assert await results(caller_to(replica.address).start(["echo", 1])) == [1]


@linked
async def test_a_process_has_one_connection_to_a_replica(replica, caller):
    assert caller_to(replica.address) is caller


@linked
async def test_a_call_waits_for_a_reader_that_is_far_behind(replica, caller):
    call = caller.start(["count_out", 100, bytes(100_000)])
    assert await results(caller.start(["echo", 1, 2])) == [1, 2]
    await asyncio.sleep(0.1)
    assert replica.results_made < 15
    assert len(await results(call)) == 100


async def stalled_streams(replica, caller, count):
    """Their results stay in the socket, as they do when the caller's loop is busy."""
    assert await results(caller.start(["echo", 1])) == [1]
    caller._transport.pause_reading()
    streams = [caller.start(["stream"]) for _ in range(count)]
    await asyncio.sleep(0.1)
    assert replica.results_made == count + 16
    return streams


@linked
async def test_streams_are_held_only_while_their_own_caller_is_behind(replica, caller):
    streams = await stalled_streams(replica, caller, 40)
    of_another = Caller(replica.address).start(["stream"])
    for _ in range(100):
        assert await of_another.next_result() == "chunk"
    caller._transport.resume_reading()
    for stream in streams * 10:
        assert await stream.next_result() == "chunk"


@linked
async def test_no_turn_is_lost_with_a_cancelled_or_unread_stream(replica, caller):
    read, _unread, *cancelled = await stalled_streams(replica, caller, 40)
    for stream in cancelled:
        stream.cancel()
    caller._transport.resume_reading()
    for _ in range(100):
        assert await read.next_result() == "chunk"


@linked
async def test_a_call_is_accepted_before_its_work_can_kill_the_replica(replica, caller):
    call = caller.start(["accept_and_die"])
    assert await call.next_result() == "accepted"
    with pytest.raises(LinkLostError):
        await call.next_result()


@linked
async def test_a_replica_that_is_gone_is_a_lost_link(replica, caller):
    gone = Replica()
    address = await gone.listener.open("127.0.0.1")
    await gone.listener.close()
    with pytest.raises(LinkLostError):
        await Caller(address).start(["echo"]).next_result()


@linked
async def test_no_call_waits_for_a_closed_port_until_it_opens_again(replica, caller):
    gone = Replica()
    address = await gone.listener.open("127.0.0.1")
    await gone.listener.close()
    with pytest.raises(LinkLostError):
        await caller_to(address).start(["echo"]).next_result()
    assert caller_to(address) is None

    loop = asyncio.get_running_loop()
    async with await loop.create_server(gone.listener._connection, *address[:2]):
        while not (again := caller_to(address)):  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        assert await results(again.start(["echo", 1])) == [1]
        again.close()


@linked
async def test_a_port_that_accepts_and_hangs_up_is_not_used_again(replica, caller):
    async with await asyncio.start_server(
        lambda reader, writer: writer.close(), "127.0.0.1"
    ) as sidecar:
        address = replica.address._replace(port=sidecar.sockets[0].getsockname()[1])
        with pytest.raises(LinkLostError):
            await caller_to(address).start(["echo"]).next_result()
        for _ in range(20):
            assert caller_to(address) is None
            await asyncio.sleep(0.001)


@linked
async def test_a_port_that_accepts_and_stays_silent_is_given_up(replica, caller):
    with (
        socket.create_server(("127.0.0.1", 0)) as sidecar,
        patch("drystream.ray_serve.link.caller._CONNECT_SECONDS", 0.1),
    ):
        address = replica.address._replace(port=sidecar.getsockname()[1])
        call = caller_to(address).start(["echo"])
        with pytest.raises(LinkLostError):
            await asyncio.wait_for(call.next_result(), 10)
        assert caller_to(address) is None


@linked
async def test_closing_waits_for_the_running_calls(replica, caller):
    call = await begun(caller)
    closing = asyncio.create_task(replica.listener.close())
    await asyncio.sleep(0.05)
    assert not closing.done()
    replica.may_finish.set()
    await closing
    assert await results(call) == ["done"]


@linked
async def test_nothing_is_read_from_a_caller_without_the_secret(replica, caller):
    stranger = Caller(replica.address._replace(secret=bytes(32)))
    with pytest.raises(LinkLostError):
        await stranger.start(["echo", 1]).next_result()
    assert replica.calls == 0


@linked
async def test_the_secret_and_a_frame_may_arrive_byte_by_byte(replica, caller):
    host, port, secret = replica.address
    reader, writer = await asyncio.open_connection(host, port)
    request = pickle.dumps(["echo", "hello"])
    for byte in secret + b"\1" + bytes(8) + len(request).to_bytes(8) + request:
        writer.write(bytes([byte]))
        await asyncio.sleep(0.001)
    assert await reader.readuntil(b"hello")
    writer.close()


def part(body, more=True):
    return {"type": "http.request", "body": body, "more_body": more}


@pytest.mark.parametrize(
    ("sent", "read", "body"),
    [
        ([part(b"", more=False)], 1, b""),
        ([part(b"a"), part(b"b", more=False)], 2, b"ab"),
        ([part(bytes(2**16), more=False)], 1, bytes(2**16)),
        ([part(bytes(2**16 + 1), more=False)], 1, None),
        ([part(bytes(2**16)), part(b"a"), part(b"b", more=False)], 2, None),
        ([part(b"a"), {"type": "http.disconnect"}], 2, None),
        ([part(b"a")], 1, None),
        ([], 0, None),
    ],
    ids=lambda value: "",
)
def test_only_a_whole_small_body_travels_with_its_call(sent, read, body):
    unread = list(sent)

    async def receive():
        if not unread:
            await asyncio.Event().wait()
        return unread.pop(0)

    messages = asyncio.run(read_ahead(receive))
    assert messages == sent[:read]
    assert small_body(messages) == body
