"""`dry_trace` from HTTP through the real engine."""

import re

import pytest

from drystream import Client
from harness.clients import replies
from harness.references import plain_dry
from harness.tiny_models.models import WEATHER
from tests.serving.conftest import on_both_runners

CHAT = "/v1/chat/completions"
DRY = {
    "dry_multiplier": 0.8,
    "dry_allowed_length": 2,
    "dry_sequence_breakers": [],
    "dry_trace": True,
}


def trace_of(server, route, streamed, **body):
    chunks = server.stream(route, **body) if streamed else [server.post(route, **body)]
    holders = [chunk["choices"][0] if "choices" in chunk else chunk for chunk in chunks]
    return [entry for holder in holders for entry in holder.get("dry_trace", [])]


def text_at(text, entry):
    return text[entry["text_offset"] :][: entry["text_length"]]


@on_both_runners
def test_the_penalties_are_what_the_engine_took_from_the_logits(server):
    body = {
        "prompt": "up down left, up down right, go up down left, go up down",
        "max_tokens": 1,
        "temperature": 1,
    }

    def first_token(**dry):
        choice = server.post("/v1/completions", **body, **DRY | dry, logprobs=20)[
            "choices"
        ][0]
        return choice["logprobs"]["top_logprobs"][0], choice["dry_trace"]

    (before, no_trace), (after, (entry,)) = (
        first_token(dry_multiplier=0),
        first_token(dry_multiplier=0.1),
    )
    penalties = {
        candidate["token"]: candidate["penalty"] for candidate in entry["candidates"]
    }
    assert (no_trace, list(penalties)) == ([], [" left", " right"])
    # The logprobs also move together, as they are normalised again.
    moves = {
        token: after[token] - before[token] + penalties.get(token, 0)
        for token in before.keys() & after.keys()
    }
    assert moves.keys() > penalties.keys()
    assert max(moves.values()) - min(moves.values()) < 1e-3


@pytest.mark.parametrize("scope", ["all", "reply"])
@pytest.mark.parametrize("banned", [[], ["abc", "fed"]], ids=["straight", "rewound"])
def test_every_token_has_the_entry_that_the_plain_rule_gives(pieces, scope, banned):
    prompt = pieces.model.tokens(["abcabd" * 3])
    body = {
        "prompt": prompt,
        "n_predict": 60,
        "temperature": 1.5,
        "seed": 7,
        "ignore_eos": True,
        "return_tokens": True,
    }
    body |= {
        "logit_bias": {pieces.model.id(letter): 9 for letter in "abcdef"},
        "banned_strings": banned,
    }
    body |= DRY | {"dry_allowed_length": 1, "dry_scope": scope}
    reply = pieces.post("/completion", **body)
    assert trace_of(pieces, "/completion", True, **body) == reply["dry_trace"]
    assert (
        pieces.post("/completion", **body | {"dry_trace": False})["tokens"]
        == reply["tokens"]
    )

    history = prompt + reply["tokens"]
    entries = {entry["position"]: entry for entry in reply["dry_trace"]}
    assert len(entries) > 20
    for position in range(len(prompt), len(history)):
        expected = plain_dry.penalties(
            history[:position], body | {"dry_reply_start": len(prompt)}
        )
        candidates = (
            entries[position]["candidates"] if expected else entries.get(position, [])
        )
        ranked = sorted(expected, key=lambda each: (-expected[each], each))
        listed = [
            token
            for rank, token in enumerate(ranked)
            if rank < 5 or token == history[position]
        ]
        assert [each["id"] for each in candidates] == listed
        for each in candidates:
            length, earlier = each["match_length"], each["position"]
            assert each["penalty"] == pytest.approx(expected[each["id"]])
            assert each["penalty"] == pytest.approx(
                0.8 * 1.75 ** (length - each["quoted_length"] - 1)
            )
            assert history[earlier - length : earlier + 1] == [
                *history[position - length : position],
                each["id"],
            ]


@pytest.mark.parametrize("streamed", [True, False])
def test_entries_point_into_the_reasoning_and_the_answer(qwen3, streamed):
    call = [
        "<tool_call>",
        '{"name": "weather", "arguments": {"city": "a b c a b c"}}',
        "</tool_call>",
    ]
    say = qwen3.say(
        "<think>",
        "\n🦀 red fox runs, red fox runs\n",
        "</think>",
        "\n\nÉ old hen sits, old hen sits",
        *call,
    )
    body = {"messages": replies.HELLO, "tools": [WEATHER], "max_tokens": 99} | DRY | say
    body["dry_scope"] = "all"
    reply = replies.chat(qwen3, False, **body)
    trace = trace_of(qwen3, CHAT, streamed, **body)
    assert trace == trace_of(
        qwen3, "/v1/messages", streamed, **replies.to_anthropic(body)
    )

    texts = {"reasoning": reply["reasoning"], "answer": reply["content"]}
    written = [
        (
            entry["part"],
            entry["part"] and text_at(texts[entry["part"]], entry),
            candidate["repeat"],
        )
        for entry in trace
        for candidate in entry["candidates"]
        if candidate["id"] == entry["id"]
    ]
    assert {("reasoning", " runs", " red fox"), ("answer", " sits", " old hen")} < set(
        written
    )
    assert written[-1][0] is None


def test_a_forced_token_has_no_entry_and_nothing_follows_a_stop(qwen3):
    say = qwen3.say("<think>", " a" * 5, " b" * 4, " END", " b" * 4)
    body = (
        {"messages": replies.HELLO, "reasoning_budget": 4, "stop": "END"}
        | DRY
        | {"dry_allowed_length": 1}
        | say
    )
    reply = qwen3.post(CHAT, **body)
    trace, usage = reply["choices"][0]["dry_trace"], reply["usage"]
    assert qwen3.model.id("</think>") not in [entry["id"] for entry in trace]
    assert trace[-1]["position"] == usage["total_tokens"] - 2
    assert trace == trace_of(qwen3, CHAT, True, **body)


@pytest.mark.parametrize("streamed", [True, False])
def test_a_trace_shows_no_marker_stop_or_banned_phrase(gemma4, streamed):
    """The model leads up to each, and the server bans "a tapestry, woven"."""
    source = "See A Tapestry, woven here. Wait: THE END. Go on<channel|> after"
    pieces = ["See A Tapestry,", " sewn.", " Go on", " after", " Wait: THE END"]
    body = {"prompt": source, "stop": "THE END", "max_tokens": 40} | DRY
    body |= gemma4.say(*pieces)
    trace = trace_of(gemma4, "/completion", streamed, **body)
    shown = [x["repeat"] + x["token"] for entry in trace for x in entry["candidates"]]
    assert {"See A Tapestry,", ". Go on"} <= set(shown)
    assert not re.search("woven|channel|THE|END", " ".join(shown))


def test_the_generated_token_is_listed_even_if_five_were_penalised_more(qwen3):
    body = (
        {"prompt": " x a x b x c x d x e x z x", "max_tokens": 1}
        | DRY
        | {"dry_allowed_length": 1}
    )
    (entry,) = trace_of(qwen3, "/completion", False, **body, **qwen3.say(" z"))
    assert [each["token"] for each in entry["candidates"]][5:] == [" z"]


def test_each_choice_has_its_own_trace_and_others_have_none(qwen3):
    body = {"prompt": [" a b c a b", " x y z x y"], "max_tokens": 1} | DRY
    choices = qwen3.post("/v1/completions", **body)["choices"]
    assert [choice["dry_trace"][0]["candidates"][0]["token"] for choice in choices] == [
        " c",
        " z",
    ]
    assert (
        "dry_trace"
        not in qwen3.post("/v1/completions", **body | {"dry_trace": False})["choices"][
            0
        ]
    )


def test_the_python_client_gives_the_trace_with_the_finish(qwen3):
    body = DRY | qwen3.say("the red fox runs, red fox runs")
    with Client(qwen3.url) as client:
        *_, finish = client.chat(replies.HELLO, **body)
    assert (
        finish.dry_trace
        == trace_of(qwen3, CHAT, False, messages=replies.HELLO, **body)
        != []
    )
