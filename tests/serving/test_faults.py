"""Faults on real processes. The tests share a server, which has to recover from each."""

import asyncio
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support import replies
from tests.support.server import eventually, is_alive, sse_events

pytestmark = pytest.mark.full

ROUTES = ["/completion", "/v1/completions", "/v1/chat/completions", "/v1/messages"]
EITHER = {"prompt": "Say", "messages": replies.HELLO}


def start_stream(server, route, **fields):
    """A stream whose first event has arrived."""
    request = server.http.build_request("POST", route, json=EITHER | fields | {"stream": True})
    events = sse_events(server.http.send(request, stream=True).raise_for_status().iter_lines())
    return next(events), events


def test_500_disconnects_leave_no_request_in_the_engine(fragile):
    body = EITHER | fragile.say("a", repeat=True, pause=0.02)

    async def come_and_go(client, index, crowd):
        async with crowd:
            try:
                # Leave at every stage: before the resolver, in the queue, and mid-stream.
                async with asyncio.timeout(0.002 * (index % 150)):
                    await client.post(
                        ROUTES[index % 4], json=body | {"stream": index % 3 > 0, "n": 1 + (index % 8 == 1)}
                    )
            except TimeoutError:
                return 1
        return 0

    async def storm():
        crowd = asyncio.Semaphore(12)
        async with httpx.AsyncClient(base_url=fragile.url) as client:
            return sum(await asyncio.gather(*(come_and_go(client, index, crowd) for index in range(520))))

    assert asyncio.run(storm()) >= 500
    fragile.wait_until_idle()
    assert replies.completion(fragile, True, **fragile.say("fine"))["content"] == "fine"


def test_overload_gets_429_with_retry_after_and_the_rest_complete(fragile):
    body = EITHER | fragile.say("a" * 20, pause=0.1)
    with ThreadPoolExecutor(64) as pool:
        responses = list(pool.map(lambda _: fragile.http.post("/v1/completions", json=body), range(64)))
    refused = [response for response in responses if response.status_code != 200]
    assert 0 < len(refused) <= 64 - 16
    assert {(each.status_code, each.headers["retry-after"], each.json()["error"]["type"]) for each in refused} == {
        (429, "1", "rate_limit_error")
    }
    assert {each.json()["choices"][0]["text"] for each in responses if each.status_code == 200} == {"a" * 20}


def test_killing_the_resolver_harms_no_stream(fragile):
    first, events = start_stream(fragile, "/completion", **fragile.say("a" * 60, pause=0.05))
    (resolver,) = fragile.descendants("drystream:resolver")
    resolver.kill()
    assert replies.completion(fragile, False, **fragile.say("waited"))["content"] == "waited"
    assert "".join(event["content"] for event in [first, *events]) == "a" * 60


@pytest.mark.parametrize("victim", ["VLLM::EngineCore", "drystream:model"])
def test_a_killed_model_breaks_streams_visibly_retries_the_rest_and_recovers(fragile, victim):
    streams = [start_stream(fragile, route, **fragile.say("a", repeat=True, pause=0.05))[1] for route in ROUTES]
    (engine,) = fragile.descendants("VLLM::EngineCore")
    with ThreadPoolExecutor(1) as pool:
        unsent = pool.submit(replies.completion, fragile, False, **fragile.say("b" * 100, pause=0.05))
        time.sleep(1)
        fragile.descendants(victim)[0].kill()
        for events in streams:
            *earlier, last = events
            assert "error" in last
            endings = [event.get("stop") or event.get("choices", [{}])[0].get("finish_reason") for event in earlier]
            assert not any(endings)
            assert "message_delta" not in [event.get("type") for event in earlier]
        assert fragile.health() == 200
        assert unsent.result() == {"content": "b" * 100, "finish_reason": "stop"}
    eventually(lambda: not is_alive(engine))


def test_sigterm_drains(fragile, servers):
    first, events = start_stream(fragile, "/completion", **fragile.say("a" * 100, pause=0.1))
    processes = fragile.descendants()
    fragile.process.send_signal(signal.SIGTERM)
    eventually(lambda: fragile.health() != 200)
    kinds = {"/completion": "unavailable_error", "/v1/completions": "server_error", "/v1/messages": "overloaded_error"}
    for route, kind in kinds.items():
        reply = fragile.http.post(route, json=EITHER, headers={"x-request-id": "late"})
        assert (reply.status_code, reply.json()["error"]["type"]) == (503, kind)
        assert (reply.headers["retry-after"], reply.headers["x-request-id"]) == ("5", "late")
    assert fragile.health() == 503
    *chunks, last = [first, *events]
    assert ("".join(chunk["content"] for chunk in chunks), last["stop_type"]) == ("a" * 100, "eos")
    assert fragile.process.wait(60) == 0
    assert not any(map(is_alive, processes))
    servers.stop()
