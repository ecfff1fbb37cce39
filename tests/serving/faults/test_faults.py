"""Faults on real processes.

The tests share a server, which has to recover from each.
"""

import asyncio
import json
import signal
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from harness.clients import replies
from harness.clients.floods import queued_for_the_model
from harness.clients.moves import (
    TEXT,
    Stream,
    assert_alike,
    sampled_requests,
    scripted_requests,
    slowed,
    streamed_call,
)
from harness.servers.server import eventually, is_alive, sse_events

pytestmark = pytest.mark.full

ROUTES = ["/completion", "/v1/completions", "/v1/chat/completions", "/v1/messages"]
EITHER = {"prompt": "Say", "messages": replies.HELLO}


def async_client(server):
    headers = server.http.headers
    return httpx.AsyncClient(base_url=server.url, headers=headers, timeout=None)


def start_stream(server, route, **fields):
    """A stream whose first event has arrived."""
    request = server.http.build_request(
        "POST", route, json=EITHER | fields | {"stream": True}
    )
    events = sse_events(
        server.http.send(request, stream=True).raise_for_status().iter_lines()
    )
    return next(events), events


def test_500_disconnects_leave_no_request_in_the_engine(fragile):
    body = EITHER | fragile.say("a", repeat=True, pause=0.02)

    async def come_and_go(client, index, crowd):
        async with crowd:
            try:
                # Leave at every stage: before the resolver, in the queue, and
                # mid-stream.
                async with asyncio.timeout(0.002 * (index % 150)):
                    await client.post(
                        ROUTES[index % 4],
                        json=body
                        | {"stream": index % 3 > 0, "n": 1 + (index % 8 == 1)},
                    )
            except TimeoutError:
                return 1
        return 0

    async def storm():
        crowd = asyncio.Semaphore(12)
        async with async_client(fragile) as client:
            return sum(
                await asyncio.gather(
                    *(come_and_go(client, index, crowd) for index in range(520))
                )
            )

    assert asyncio.run(storm()) >= 500
    fragile.wait_until_idle()
    assert replies.completion(fragile, True, **fragile.say("fine"))["content"] == "fine"


def test_overload_gets_429_with_retry_after_and_the_rest_complete(fragile):
    body = EITHER | fragile.say("a" * 20, pause=0.1)
    with ThreadPoolExecutor(64) as pool:
        responses = list(
            pool.map(
                lambda _: fragile.http.post("/v1/completions", json=body), range(64)
            )
        )
    refused = [response for response in responses if response.status_code != 200]
    assert 0 < len(refused) <= 64 - 16
    assert {
        (each.status_code, each.headers["retry-after"], each.json()["error"]["type"])
        for each in refused
    } == {(429, "1", "rate_limit_error")}
    assert {
        each.json()["choices"][0]["text"]
        for each in responses
        if each.status_code == 200
    } == {"a" * 20}


def test_a_reply_that_goes_back_is_not_starved_by_a_full_queue(fragile):
    """Its rewind gives its place away.

    Only one other place ever comes free, and new requests keep coming.
    """
    goes_back = {"banned_strings": ["b"], "logit_bias": [[fragile.model.id("a"), 100]]}
    first, events = start_stream(
        fragile, "/completion", **goes_back, **fragile.say("a" * 40, "b", pause=0.1)
    )
    _, ends_later = start_stream(
        fragile, "/completion", **fragile.say("a" * 70, pause=0.1)
    )
    endless = EITHER | fragile.say("a", repeat=True, pause=0.1)

    async def read_beside_a_crowd():
        async with async_client(fragile) as client:
            reading, crowd = asyncio.create_task(asyncio.to_thread(list, events)), []
            while not reading.done() and len(crowd) < 1000:
                crowd.append(
                    asyncio.create_task(client.post("/v1/completions", json=endless))
                )
                await asyncio.sleep(0.04)
            statuses = {
                request.result().status_code for request in crowd if request.done()
            }
            for request in crowd:
                request.cancel()
            assert reading.done()
            assert statuses == {429}
            return reading.result()

    assert (
        "".join(
            event["content"] for event in [first, *asyncio.run(read_beside_a_crowd())]
        )
        == "a" * 41
    )
    assert list(ends_later)[-1]["stop"]
    fragile.wait_until_idle()


def test_killing_the_resolver_harms_no_stream(fragile):
    first, events = start_stream(
        fragile, "/completion", **fragile.say("a" * 60, pause=0.05)
    )
    (resolver,) = fragile.descendants("drystream:resolver")
    resolver.kill()
    assert (
        replies.completion(fragile, False, **fragile.say("waited"))["content"]
        == "waited"
    )
    assert "".join(event["content"] for event in [first, *events]) == "a" * 60


@pytest.mark.parametrize("victim", ["VLLM::EngineCore", "drystream:model"])
def test_every_kind_of_reply_outlives_a_killed_model_unchanged(fragile, victim):
    moves = fragile.metric("ray_drystream_moves_total")
    (engine,) = fragile.descendants("VLLM::EngineCore")
    requests = sampled_requests(fragile) | scripted_requests(fragile)
    route, greedy = requests["greedy"]
    requests["with an adapter"] = (route, greedy | {"model": "tuned"})
    calm = {
        name: Stream(fragile, *request).result() for name, request in requests.items()
    }
    long_call, city = streamed_call(fragile)
    calling = Stream(fragile, *long_call)
    eventually(lambda: calling.events_read > 2, 60, pause=0.02)
    assert calm["in a call"][0]["tool_calls"]
    assert calm["in a thought"][0]["reasoning_content"]
    assert calm["in a loop"][0]["content"]
    assert len({str(reply) for reply in calm.values()}) == len(calm)

    with ThreadPoolExecutor(1) as pool, slowed(fragile, 0.1):
        whole = pool.submit(
            replies.completion, fragile, False, **fragile.say("b" * 100)
        )
        streams = {
            name: Stream(fragile, *request) for name, request in requests.items()
        }
        eventually(lambda: streams["greedy"].events_read > 25, pause=0.02)
        fragile.descendants(victim)[0].kill()
    for name, stream in streams.items():
        assert_alike(stream.result(), calm[name], name)
        assert stream.longest_keep_alive_run >= 3, f"{name} was not interrupted"
    pieces = [piece["arguments"] for piece in calling.result()[0]["tool_calls"]]
    assert json.loads("".join(pieces)) == {"city": city}
    assert calling.longest_keep_alive_run >= 3
    assert whole.result() == {"content": "b" * 100, "finish_reason": "stop"}
    eventually(
        lambda: fragile.metric("ray_drystream_moves_total") >= moves + len(streams) + 2
    )
    eventually(lambda: not is_alive(engine))


def test_a_request_that_brings_engines_down_gets_two_and_then_an_error(fragile):
    say = fragile.say("a", repeat=True, pause=0.05, crash_at=40)
    *earlier, last = fragile.stream("/v1/completions", **EITHER, **say)
    assert last["error"]["message"] == "the engine died"
    assert "".join(event["choices"][0]["text"] for event in earlier) == "a" * 40
    assert not any(event["choices"][0]["finish_reason"] for event in earlier)
    assert (
        replies.completion(fragile, False, **fragile.say("fine"))["content"] == "fine"
    )
    assert (fragile.folder / "crashes").read_text() == "xx"


@pytest.mark.stops_its_server
def test_sigterm_drains(fragile, servers):
    # The last phrase comes seconds into the drain, and its rewind needs the replica
    # that is draining.
    goes_back = {"banned_strings": ["b"], "logit_bias": [[fragile.model.id("a"), 100]]}
    first, events = start_stream(
        fragile,
        "/completion",
        **goes_back,
        **fragile.say("a" * 90, "b", "a" * 9, pause=0.1),
    )
    # Nine of these are still in the queue. The last needs the resolver when it ends,
    # which is long after that has gone idle.
    crowd = [Stream(fragile, TEXT, EITHER | fragile.say("c" * 40)) for _ in range(23)]
    checked = {"json_schema": {"const": 7}, "priority": 1} | fragile.say("7")
    last_in_line = Stream(fragile, TEXT, EITHER | checked)
    eventually(lambda: queued_for_the_model(fragile) >= 8)
    processes = fragile.descendants()
    fragile.process.send_signal(signal.SIGTERM)
    eventually(lambda: fragile.health() != 200)
    kinds = {
        "/completion": "unavailable_error",
        "/v1/completions": "server_error",
        "/v1/messages": "overloaded_error",
    }
    for route, kind in kinds.items():
        reply = fragile.http.post(route, json=EITHER, headers={"x-request-id": "late"})
        assert (reply.status_code, reply.json()["error"]["type"]) == (503, kind)
        assert (reply.headers["retry-after"], reply.headers["x-request-id"]) == (
            "5",
            "late",
        )
    assert fragile.health() == 503
    *chunks, last = [first, *events]
    assert ("".join(chunk["content"] for chunk in chunks), last["stop_type"]) == (
        "a" * 100,
        "eos",
    )
    assert {"".join(each.result()[0]["text"]) for each in crowd} == {"c" * 40}
    assert last_in_line.result()[0]["text"] == ["7"]
    assert fragile.process.wait(60) == 0
    assert not any(map(is_alive, processes))
    servers.stop()
