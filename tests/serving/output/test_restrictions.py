"""Banned phrases and the reasoning budget, from HTTP through the real engine."""

import json
import time

import pytest

from harness.clients import replies
from harness.servers.server import eventually
from harness.tiny_models.models import WEATHER
from tests.serving.conftest import on_both_runners

STORY = {
    "prompt": "Once upon a time, there was a",
    "temperature": 0,
    "dry_multiplier": 0,
    "return_tokens": True,
}
ON_EVERY_CHAT_ROUTE = pytest.mark.parametrize(
    ("ask", "streamed"),
    [(replies.chat, False), (replies.chat, True), (replies.message, True)],
)


def otherwise(server, piece):
    """What the model says where its script's token is banned."""
    return {"logit_bias": {server.model.tokens([piece])[0]: 100}}


@on_both_runners
def test_the_model_goes_back_and_takes_its_next_best_token(server):
    free = server.post("/completion", **STORY, n_predict=5)["tokens"]
    phrase = server.post("/detokenize", tokens=free[1:3])["content"][2:].upper()
    banned = server.post(
        "/completion", **STORY, n_predict=5, banned_strings=json.dumps([phrase])
    )

    def go_on(kept, **fields):
        return (
            kept
            + server.post(
                "/completion", **STORY | {"prompt": [STORY["prompt"], *kept]}, **fields
            )["tokens"]
        )

    second_best = go_on(free[:1], n_predict=1, logit_bias=[[free[1], False]])
    assert banned["tokens"] == go_on(second_best, n_predict=3)
    assert banned["tokens_predicted"] == 5
    assert phrase not in banned["content"].upper()


@pytest.mark.full
def test_a_seeded_story_without_common_words_is_the_same_streamed_and_whole(smol):
    phrases = [" the ", " and ", " was", "she", "little"]
    body = {
        "prompt": STORY["prompt"],
        "seed": 3,
        "max_tokens": 30,
        "bad_words": phrases,
        "logprobs": 1,
    }
    whole = smol.post("/v1/completions", **body)
    (choice,) = whole["choices"]
    assert not any(phrase in choice["text"].lower() for phrase in phrases)
    assert (
        "".join(choice["logprobs"]["tokens"])
        == choice["text"]
        == replies.completion(smol, True, **body)["content"]
    )
    assert whole["usage"]["completion_tokens"] == 30
    assert (
        choice["text"]
        != replies.completion(smol, False, **body | {"bad_words": []})["content"]
    )


@ON_EVERY_CHAT_ROUTE
def test_phrases_are_banned_in_the_answer_alone(qwen3, ask, streamed):
    call = [
        "<tool_call>",
        '{"name": "weather", "arguments": {"city": "Old Town"}}',
        "</tool_call>",
    ]
    say = qwen3.say(
        "<think>", "Old Town", "</think>", "An", " old", " town", ", old", *call
    )
    reply = ask(
        qwen3,
        streamed,
        tools=[WEATHER],
        banned_strings=["LD TOW"],
        **otherwise(qwen3, " ancient"),
        **say,
    )
    assert (reply["reasoning"], reply["content"]) == (
        "Old Town",
        "An ancient town, old",
    )
    assert reply["tool_calls"] == [["weather", {"city": "Old Town"}]]


@pytest.mark.parametrize(
    "sampling",
    [{"temperature": 0}, {"seed": 1}, {"top_k": 1, "top_p": 0.5, "logprobs": 2}],
)
def test_a_position_without_candidates_ends_the_reply_with_a_warning(pieces, sampling):
    allowed = pieces.model.tokens(["ab"])
    only_two = {
        "logit_bias": [
            [token, False]
            for token in range(pieces.props()["n_vocab"])
            if token not in allowed
        ]
    }
    for limit, text in (({"grammar": 'root ::= "xy" [ab] "z"'}, "xy"), (only_two, "")):
        body = (
            {"prompt": "Say", "banned_strings": ["A", "b"], "max_tokens": 9}
            | sampling
            | limit
        )
        reply = pieces.post("/v1/completions", **body)
        assert (reply["choices"][0]["text"], reply["choices"][0]["finish_reason"]) == (
            text,
            "length",
        )
        assert (
            "banned_strings: the reply ends early, because no other token can come next"
            in reply["warnings"]
        )


def test_the_servers_defaults_and_its_bound_on_rewinds(gemma4):
    params = gemma4.props()["default_generation_settings"]["params"]
    assert (params["banned_strings"], params["reasoning_budget"]) == (
        ["a tapestry, woven"],
        300,
    )
    say = gemma4.say("A", " tapestry, woven") | otherwise(gemma4, "One")
    for own in (None, [], ["another phrase"]):
        reply = replies.chat(gemma4, True, banned_strings=own, **say)
        assert reply["content"] == "One tapestry, woven"

    *_, last = events = gemma4.stream(
        "/completion",
        prompt="Say",
        banned_strings=list("abcdefghijklmnopqrstuvwxyz"),
        seed=1,
    )
    assert "gone back 8 times (max_rewinds)" in last["warnings"][0]
    assert not any(
        letter.isascii() and letter.isalpha()
        for event in events
        for letter in event["content"]
    )


@ON_EVERY_CHAT_ROUTE
def test_a_spent_budget_closes_the_thought(gemma4, ask, streamed):
    say = gemma4.say("<|channel>", "thought\n", "one two three", "Done.")
    reply = ask(gemma4, streamed, reasoning_budget=2, **say)
    assert (reply["reasoning"], reply["content"], reply["finish_reason"]) == (
        "one two",
        "Done.",
        "stop",
    )


def test_the_budget_under_its_other_names_and_where_nothing_is_split(qwen3):
    say = qwen3.say("<think>", "one two three", "Done.")
    thinking = {"type": "enabled", "budget_tokens": 2}
    assert (
        replies.message(qwen3, False, thinking=thinking, **say)["reasoning"]
        == "one two"
    )
    assert (
        replies.chat(qwen3, False, thinking_token_budget=2, **say)["reasoning"]
        == "one two"
    )
    assert (
        replies.chat(qwen3, False, reasoning_budget=-1, **say)["reasoning"]
        == "one two threeDone."
    )
    unsplit = replies.chat(
        qwen3, True, reasoning_budget=2, reasoning_format="none", **say
    )
    assert unsplit["content"] == "<think>one two</think>Done."

    batch = qwen3.post(
        "/v1/completions",
        prompt=["<think>", "Say"],
        reasoning_budget=1,
        **qwen3.say("one two", "!"),
    )
    assert [choice["text"] for choice in batch["choices"]] == [
        "one</think>!",
        "one two!",
    ]
    assert batch["usage"]["completion_tokens"] == 8


def test_a_budget_of_zero_is_no_thought_even_for_a_model_that_insists(qwen3):
    say = qwen3.say("<think>", "one", "<think>", " there") | otherwise(qwen3, "Hello")
    reply = replies.chat(qwen3, True, reasoning_budget=0, **say)
    assert (reply["reasoning"], reply["content"]) == ("", "Hello there")
    assert qwen3.post("/apply-template", messages=replies.HELLO, reasoning_budget=0)[
        "prompt"
    ].endswith("</think>\n\n")


def test_a_grammar_begins_where_the_budget_closes_the_thought(qwen3):
    say = qwen3.say("<think>", "one two three four five six seven eight nine ten")
    schema = {
        "type": "json_schema",
        "json_schema": {"schema": {"enum": ["red", "green"]}},
    }
    reply = replies.chat(qwen3, True, reasoning_budget=2, response_format=schema, **say)
    assert reply["reasoning"] == "one two"
    assert json.loads(reply["content"]) in ("red", "green")


def test_a_long_call_is_pinged_although_tokens_arrive(qwen3):
    say = qwen3.say(
        "<tool_call>",
        '{"name": "weather", "arguments": {"city": "Old Town"}}',
        "</tool_call>",
        pause=0.06,
    )
    body = {"messages": replies.HELLO, "tools": [WEATHER], "stream": True} | say
    assert ": keep-alive" in qwen3.http.post("/v1/chat/completions", json=body).text


@pytest.mark.full
@pytest.mark.parametrize(
    ("server", "block"), [("gemma4", 128), ("windowed", 32)], indirect=["server"]
)
def test_a_rewind_under_a_sliding_window_does_not_read_the_reply_again(server, block):
    def counted():
        names = ("queries", "hits")
        return [server.metric(f"ray_vllm_prefix_cache_{name}_total") for name in names]

    def settled():
        """An earlier test's counts may not have been exported yet."""
        before = counted()
        time.sleep(3)
        return before == counted() and before

    asked_before, found_before = eventually(settled)
    kept = 3 * block + 5
    say = server.say(*["a"] * kept, "END")
    body = {"prompt": "one two", "banned_strings": ["end"], "max_tokens": kept + 4}
    reply = server.post("/completion", **body, **otherwise(server, "x"), **say)
    assert reply["content"].startswith("a" * kept + "x")
    eventually(lambda: counted()[0] > asked_before + kept)
    assert counted()[1] - found_before == 3 * block
