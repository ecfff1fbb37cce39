"""Stops and channels, from HTTP through the real engine."""

import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from harness.clients import replies
from harness.data import cases
from harness.servers.server import eventually, sse_events

both_ways = pytest.mark.parametrize(
    "streamed", [False, True], ids=["whole", "streamed"]
)


@both_ways
@pytest.mark.parametrize(
    ("server", "case"),
    [pytest.param(case["model"], case, id=case["name"]) for case in cases("streams")],
    indirect=["server"],
)
def test_recorded_case(server, case, streamed):
    routes = (
        [replies.completion]
        if case["route"] == "/v1/completions"
        else [replies.chat, replies.message]
    )
    for ask in routes:
        reply = ask(
            server, streamed, **replies.case_request(case) | server.say(*case["say"])
        )
        if ask is not replies.completion:
            reply["content"] = reply["content"].strip()
        assert reply == case["expect"], ask.__name__


@both_ways
def test_sentencepiece_spaces_and_byte_fallback(pieces, streamed):
    say = pieces.say(" Hello", " world", "\n", " é🦀", " the", " two")
    assert (
        replies.completion(pieces, streamed, **say, stop="the t")["content"]
        == " Hello world\n é🦀 "
    )
    assert (
        replies.chat(pieces, streamed, **say, stop=["🦀"])["content"]
        == "Hello world\n é"
    )


@both_ways
def test_llama_route_reports_how_it_ended(gemma4, streamed):
    def ask(**fields):
        body = (
            {"prompt": "Say", "return_tokens": True}
            | gemma4.say("one", " two\n", "<|turn>", "three")
            | fields
        )
        chunks = (
            gemma4.stream("/completion", **body)
            if streamed
            else [gemma4.post("/completion", **body)]
        )
        last = chunks[-1]
        assert [chunk["stop"] for chunk in chunks] == [False] * (len(chunks) - 1) + [
            True
        ]
        assert (
            sum(len(chunk["tokens"]) for chunk in chunks)
            == last["tokens_predicted"]
            == last["timings"]["predicted_n"]
        )
        return (
            "".join(chunk["content"] for chunk in chunks),
            last["stop_type"],
            last["stopping_word"],
            last["tokens_predicted"],
        )

    assert ask() == ("one two\nthree", "eos", "", 6)
    assert ask(n_predict=2) == ("one two", "limit", "", 2)
    assert ask(n_predict=0) == ("", "limit", "", 0)
    assert ask(stop=["tw"]) == ("one ", "word", "tw", 2)
    assert ask(stop=["<|turn>"]) == ("one two\n", "word", "<|turn>", 4)


def test_ignore_eos_replaces_the_end_tokens(gemma4):
    say = gemma4.say("one", "<turn|>", " two", " three")
    stop_ids = gemma4.model.tokens([" three"])
    reply = replies.completion(
        gemma4, False, **say, ignore_eos=True, additional_stop_token_ids=stop_ids
    )
    assert reply == {"content": "one two", "finish_reason": "stop"}


def test_logprobs_leak_neither_a_stop_nor_a_marker(gemma4):
    say = gemma4.say(
        "<|channel>", "thought\nplan", "<channel|>", "a", " something", " else"
    )
    body = {
        "messages": replies.HELLO,
        "stop": ["thing el"],
        "logprobs": True,
        "top_logprobs": 2,
    } | say
    chunks = gemma4.stream("/v1/chat/completions", **body)
    streamed = [
        entry
        for chunk in chunks[1:]
        for entry in chunk["choices"][0]["logprobs"]["content"]
    ]
    assert [entry["token"] for entry in streamed] == ["a", " some"]
    assert (
        streamed
        == gemma4.post("/v1/chat/completions", **body)["choices"][0]["logprobs"][
            "content"
        ]
    )


def test_reasoning_format_none_prints_the_markers(gemma4):
    say = gemma4.say("<|channel>", "thought\nplan", "<channel|>", "Done.")
    reply = replies.chat(gemma4, True, **say, reasoning_format="none")
    assert (reply["content"], reply["reasoning"]) == (
        "<|channel>thought\nplan<channel|>Done.",
        "",
    )


def test_anthropic_names_the_stop_that_fired(gemma4):
    body = {
        "messages": replies.HELLO,
        "max_tokens": 20,
        "stop_sequences": ["no", "END"],
    } | gemma4.say("Yes END")
    for reply in (
        gemma4.post("/v1/messages", **body),
        replies.collect_message(gemma4.stream("/v1/messages", **body)),
    ):
        assert (reply["stop_reason"], reply["stop_sequence"]) == (
            "stop_sequence",
            "END",
        )


# It would take over a minute to fill the context.
ENDLESS = {"repeat": True, "pause": 0.02}


def test_a_stop_frees_the_engines_request(gemma4):
    reply = gemma4.post(
        "/v1/completions",
        prompt="Say",
        stop="c",
        **gemma4.say("a", "b", "c", **ENDLESS),
    )
    assert (reply["choices"][0]["text"], reply["usage"]["completion_tokens"]) == (
        "ab",
        3,
    )
    gemma4.wait_until_idle()
    assert replies.completion(gemma4, False, **gemma4.say("next"))["content"] == "next"


@both_ways
def test_a_disconnect_frees_the_engines_request(gemma4, streamed):
    body = {"prompt": "Say", "stream": streamed} | gemma4.say("a", **ENDLESS)
    if streamed:
        with gemma4.http.stream("POST", "/completion", json=body) as response:
            assert next(sse_events(response.iter_lines()))["content"].startswith("a")
    else:
        with pytest.raises(httpx.ReadTimeout):
            gemma4.http.post("/completion", json=body, timeout=1)
    gemma4.wait_until_idle()
    assert replies.completion(gemma4, False, **gemma4.say("next"))["content"] == "next"


@pytest.mark.parametrize(
    ("route", "ping"),
    [("/v1/chat/completions", ": keep-alive"), ("/v1/messages", "event: ping")],
)
def test_a_quiet_stream_gets_keep_alives(qwen3, route, ping):
    body = {"messages": replies.HELLO, "stream": True} | qwen3.say("slow", pause=0.8)
    assert ping in qwen3.http.post(route, json=body).text


def test_a_held_call_gets_events_as_keep_alives_on_responses(qwen3):
    """Codex does not count a comment."""
    call = json.dumps({"name": "f", "arguments": {"text": " a" * 30}})
    say = qwen3.say("<tool_call>", call, "</tool_call>", pause=0.03)
    tools = [{"type": "function", "name": "f", "parameters": {}}]
    events = qwen3.stream("/v1/responses", input="Hi", tools=tools, **say)
    kinds = [event["type"] for event in events]
    assert kinds.count("response.in_progress") >= 3
    assert kinds[-1] == "response.completed"
    assert [event["sequence_number"] for event in events] == list(range(len(events)))


@pytest.mark.full
def test_a_client_that_stops_reading_is_dropped(qwen3):
    body = {"prompt": "Say", "stream": True, "n_probs": 100} | qwen3.say(
        "a", repeat=True, pause=0.005
    )
    qwen3.wait_until_idle()
    before = qwen3.metric("ray_drystream_finishes_total", reason="cancelled")
    with qwen3.http.stream("POST", "/completion", json=body) as response:
        eventually(
            lambda: (
                qwen3.metric("ray_drystream_finishes_total", reason="cancelled")
                > before
            ),
            60,
            pause=1,
        )
        qwen3.wait_until_idle()
        with pytest.raises(httpx.TransportError):
            response.read()


def test_many_fast_streams_stay_whole_and_apart(gemma4):
    """More chunks at once than the gateway's window.

    So the model replica holds some and merges them.
    """
    texts = [f" {index} one two three" * 20 for index in range(48)]
    with ThreadPoolExecutor(48) as pool:
        found = pool.map(
            lambda text: replies.completion(gemma4, True, **gemma4.say(text))[
                "content"
            ],
            texts,
        )
    assert list(found) == texts
