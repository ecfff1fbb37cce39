"""Keys and priorities on one engine. A flood here never ends, so no test needs a clock.

`fragile` has 16 places and a queue of 16, and `pieces` a cache of nine blocks.
"""

import json
import random
from concurrent.futures import ThreadPoolExecutor, as_completed

import pytest

from harness.clients import replies
from harness.clients.floods import answered, endless, queued_for_the_model, sending
from harness.clients.moves import Stream, assert_alike, sampled_requests, slowed
from harness.servers.server import eventually, sse_events


def text_of(request):
    assert request.response.status == 200, request.json()
    return request.json()["choices"][0]["text"]


def in_order_of_reading(read, requests):
    with ThreadPoolExecutor(len(requests)) as pool:
        names = {pool.submit(read, request): name for name, request in requests.items()}
        return [names[done] for done in as_completed(names) if done.result()]


def test_a_light_key_gets_past_a_flood_whose_newest_choice_is_refused(fragile):
    with sending(fragile) as send:
        assert send("heavy", **endless(fragile, n=16)).response.status == 200
        waiting = [send("heavy", **endless(fragile)) for _ in range(17)]
        eventually(lambda: answered(waiting))
        assert text_of(send("light", **fragile.say("fine"))) == "fine"
        eventually(lambda: len(answered(waiting)) == 2)
        assert [each.response.status for each in answered(waiting)] == [429, 429]
        # It gets half of the seats, and not just one.
        assert text_of(send("light", **fragile.say("more", n=6))) == "more"
    fragile.wait_until_idle()
    eventually(lambda: fragile.metric("ray_drystream_wait_seconds_count", key="light"))


@pytest.mark.parametrize("server", ["speculating"], indirect=True)
def test_the_gpu_build_frees_a_seat_too_and_the_preempted_reply_goes_on(server):
    long = "abcdefgh" * 3
    with sending(server) as send:
        heavy = send("heavy", stream=True, **server.say(long, n=4))
        lines = map(bytes.decode, heavy.response)
        first = next(sse_events(lines))
        reading = {"light": send("light", **server.say("b")).json}
        reading["heavy"] = lambda: events.extend(sse_events(lines)) or events
        events = [first]
        assert in_order_of_reading(lambda read: read(), reading) == ["light", "heavy"]
    choices = [event["choices"][0] for event in events]
    for index in range(4):
        texts = [choice["text"] for choice in choices if choice["index"] == index]
        assert "".join(texts) == long


def test_a_light_key_gets_room_in_a_full_cache(pieces):
    before = pieces.metric("ray_vllm_num_preemptions_total")
    with sending(pieces) as send:
        flood = endless(pieces, pause=0.2)
        heavy = send("heavy", prompt=[300] * 900, **flood)
        assert heavy.response.readline()
        assert text_of(send("light", max_tokens=1, **pieces.say("b"))) == "b"
        eventually(lambda: pieces.metric("ray_vllm_num_preemptions_total") > before)


def test_a_light_key_gets_a_slot_for_its_adapter(fragile):
    with sending(fragile) as send:
        heavy = send("heavy", model="tuned", **endless(fragile, n=4))
        assert heavy.response.readline()
        assert text_of(send("light", model="other", **fragile.say("b"))) == "b"


def test_preempted_replies_of_every_kind_are_unchanged(fragile):
    requests = sampled_requests(fragile, length=40)
    calm = {name: Stream(fragile, *each).result() for name, each in requests.items()}
    before = fragile.metric("ray_vllm_num_preemptions_total")
    with slowed(fragile, 0.03), sending(fragile) as send:
        streams = {name: Stream(fragile, *each) for name, each in requests.items()}
        eventually(
            lambda: all(each.events_read for each in streams.values()), pause=0.02
        )
        for _ in range(2):
            assert text_of(send("urgent", **fragile.say("bbb", n=16))) == "bbb"
    for name, stream in streams.items():
        assert_alike(stream.result(), calm[name], name)
    eventually(lambda: fragile.metric("ray_vllm_num_preemptions_total") > before)


@pytest.mark.parametrize("key", ["light", "heavy"])
def test_a_short_request_ends_before_a_long_prompt_has_been_read(fragile, key):
    prompt = random.choices(range(300, 330), k=8000)
    with slowed(fragile, 0.05), sending(fragile) as send:
        long = send("heavy", prompt=prompt, max_tokens=1, stream=True)
        assert long.response.status == 200
        short = send(key, **fragile.say("fine"))
        reading = {"long": long.response.readline, "short": short.json}
        assert in_order_of_reading(lambda read: read(), reading) == ["short", "long"]


def test_waiting_requests_go_by_priority_and_flex_goes_last(fragile):
    order = {
        "flex": ("urgent", {"service_tier": "flex"}),
        "lowered": ("urgent", {"priority": 2}),
        "raised in vain": ("light", {"priority": -5}),
        "later": ("heavy", {"priority": 1}),
        "its key's own": ("urgent", {}),
    }
    with sending(fragile) as send:
        last_place = send("urgent", **endless(fragile))
        for request in (last_place, send("urgent", **endless(fragile, n=15))):
            assert request.response.status == 200
        waiting = {
            name: send(key, **fields, **fragile.say("a" * 8))
            for name, (key, fields) in order.items()
        }
        eventually(lambda: queued_for_the_model(fragile) == 5)
        last_place.close()
        assert in_order_of_reading(lambda each: each.response, waiting) == [
            "its key's own",
            "raised in vain",
            "later",
            "lowered",
            "flex",
        ]
        (warning,) = waiting["raised in vain"].json()["warnings"]
        assert warning.startswith("priority: it had no effect")
        assert "warnings" not in waiting["lowered"].json()


def test_without_named_keys_a_sooner_priority_gets_a_seat(qwen3):
    with sending(qwen3) as send:
        for _ in range(4):
            assert send(None, **endless(qwen3, n=64, pause=0.1)).response.status == 200
        urgent = send(None, priority=-1, **qwen3.say("b"))
        assert text_of(urgent) == "b"
    qwen3.wait_until_idle()


def test_an_unread_stream_stops_the_engine_and_then_goes_on_whole(fragile):
    fields = {"max_tokens": 900, "logprobs": True, "top_logprobs": 100}
    last_step = fragile.folder / "last-step"
    with sending(fragile) as send:
        chat = {"messages": replies.HELLO, "enable_thinking": False}
        fields |= endless(fragile, n=8, pause=0)
        stream = send("heavy", "/v1/chat/completions", **chat, **fields).response
        assert stream.readline()
        fragile.wait_until_idle(60)
        stopped_at = last_step.stat().st_mtime
        counts = [0] * 8
        for line in stream:
            if b'"logprobs":{' in line:
                (choice,) = json.loads(line.removeprefix(b"data: "))["choices"]
                entries = choice["logprobs"]["content"]
                assert choice["delta"].get("content", "") == "a" * len(entries)
                counts[choice["index"]] += len(entries)
    assert last_step.stat().st_mtime > stopped_at
    assert counts == [900] * 8


def test_a_whole_reply_with_too_many_logprobs_is_refused_at_once(fragile):
    body = {"messages": replies.HELLO, "n": 64, "top_logprobs": 100}
    reply = fragile.http.post("/v1/chat/completions", json=body)
    assert reply.status_code == 400
    assert "(max_reply_logprobs); ask for 324 or fewer" in reply.text
