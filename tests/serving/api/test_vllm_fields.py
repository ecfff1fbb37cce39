"""The fields of requests and replies that vLLM's clients expect."""

import json

import pytest

from harness.clients import replies
from harness.clients.replies import ASKING, HELLO
from harness.inputs.chats import user
from harness.tiny_models.models import WEATHER

CHAT, TEXT = "/v1/chat/completions", "/v1/completions"
IDS = list(range(300, 340))
KEEP_STOP = {"include_stop_str_in_output": True}
THINKING = ("<think>", "Wet", " grass.", "</think>", "Rain.")
both_ways = pytest.mark.parametrize("streamed", [False, True])


def choices_of(server, route, streamed, **body):
    """The one choice of a whole reply, or those of a stream's chunks."""
    chunks = server.stream(route, **body) if streamed else [server.post(route, **body)]
    return [chunk["choices"][0] for chunk in chunks]


def scored_tokens(entries):
    return [int(next(iter(entry))) for entry in entries[1:]]


@pytest.mark.parametrize("server", ["qwen3", "speculating"], indirect=True)
def test_each_choice_has_its_prompts_scores_even_if_that_was_cached(server):
    prompts = [IDS * 4, IDS[:5], IDS[:1]]
    body = {"prompt": prompts, "max_tokens": 1, "temperature": 0}
    echoed = server.post(TEXT, **body, echo=True, logprobs=3)["choices"]
    choices = server.post(TEXT, **body, prompt_logprobs=3, n=2)["choices"]

    assert len(choices) == 6
    for index, choice in enumerate(choices):
        prompt, entries = prompts[index // 2], choice["prompt_logprobs"]
        assert (entries[0], choice["logprobs"]) == (None, None)
        assert scored_tokens(entries) == prompt[1:]
        expected = echoed[index // 2]["logprobs"]["token_logprobs"][1:-1]
        for entry, value in zip(entries[1:], expected, strict=True):
            own, *_ = entry.values()
            assert own["logprob"] == pytest.approx(value, abs=1e-3)
            best_first = sorted(entry.values(), key=lambda each: -each["logprob"])
            ranks = [each["rank"] for each in best_first]
            assert ranks == sorted({1, 2, 3, own["rank"]})


def test_echo_and_prompt_logprobs_each_get_their_own_number_of_candidates(qwen3):
    for echoed, apart in ((1, 4), (4, 0)):
        body = {"echo": True, "logprobs": echoed, "prompt_logprobs": apart}
        (choice,) = qwen3.post(TEXT, prompt=IDS[:2], max_tokens=0, **body)["choices"]
        assert len(choice["logprobs"]["top_logprobs"][1]) == echoed
        own, *others = choice["prompt_logprobs"][1].values()
        assert len(others) + (own["rank"] <= apart) == apart


def test_a_chats_scores_spell_its_prompt(qwen3):
    messages = [user("Déjà 東京 🦀")]
    reply = qwen3.post(CHAT, messages=messages, prompt_logprobs=0, max_tokens=0, n=2)
    entries = reply["prompt_logprobs"]
    tokens = qwen3.post("/tokenize", messages=messages)["tokens"]
    assert scored_tokens(entries) == tokens[1:]
    texts = [each["decoded_token"] for entry in entries[1:] for each in entry.values()]
    assert "" in texts
    assert "".join(texts) == qwen3.post("/detokenize", tokens=tokens[1:])["prompt"]


def test_a_prompt_that_begins_inside_a_character_spells_the_next_one(qwen3):
    crab = qwen3.post("/tokenize", content="🦀")["tokens"]
    reply = qwen3.post(TEXT, prompt=crab[-1:] + crab, prompt_logprobs=0, max_tokens=0)
    (last,) = reply["choices"][0]["prompt_logprobs"][-1].values()
    assert (len(crab) > 1, last["decoded_token"]) == (True, "🦀")


@pytest.mark.parametrize(
    ("route", "body", "expected"),
    [
        (CHAT, {"prompt_logprobs": 1, "stream": True}, "stream"),
        (TEXT, {"prompt_logprobs": -1}, "whole vocabulary"),
        (TEXT, {"prompt_logprobs": 101}, "100"),
        (TEXT, {"prompt_logprobs": 100, "prompt": IDS * 99, "n": 3}, "max_prompt_"),
        ("/completion", {"prompt_logprobs": 1}, "not supported"),
        (TEXT, {"truncate_prompt_tokens": 0}, "no prompt"),
        (CHAT, {"truncate_prompt_tokens": -2}, "-1"),
        (CHAT, {"truncation_side": "middle"}, "left"),
    ],
)
def test_refusals_name_the_field(qwen3, route, body, expected):
    response = qwen3.http.post(route, json=ASKING[route] | body)
    assert response.status_code == 400
    message = response.json()["error"]["message"]
    assert message.startswith(f"{next(iter(body))}: ")
    assert expected in message


def test_what_cannot_act_is_named(qwen3):
    short = {"max_tokens": 1}
    cut = {"truncate_prompt_tokens": 1}
    for field, reply in (
        (
            "prompt_logprobs",
            qwen3.stream(TEXT, prompt="a", prompt_logprobs=0, **short)[-1],
        ),
        (
            "truncation_side",
            qwen3.post(TEXT, prompt="a", truncation_side="right", **short),
        ),
        ("truncate_prompt_tokens", qwen3.post("/tokenize", prompt="a b", **cut)),
        (
            "truncate_prompt_tokens",
            qwen3.post("/apply-template", messages=HELLO, **cut),
        ),
    ):
        (warning,) = reply["warnings"]
        assert warning.startswith(f"{field}: it had no effect")


@pytest.mark.parametrize(("side", "kept"), [(None, IDS[-6:]), ("right", IDS[:6])])
def test_a_cut_prompt_is_all_that_the_model_dry_and_the_reply_know(qwen3, side, kept):
    # DRY would see a repeat of the kept tokens, if it saw the others.
    body = {"max_tokens": 4, "temperature": 0, "echo": True}
    body |= {"dry_multiplier": 0.8, "dry_trace": True}
    cut = {"truncate_prompt_tokens": 6, "truncation_side": side}
    reply = qwen3.post(TEXT, prompt=[IDS * 2, IDS[:3]], **body | cut)
    assert (
        reply["choices"] == qwen3.post(TEXT, prompt=[kept, IDS[:3]], **body)["choices"]
    )
    assert reply["usage"]["prompt_tokens"] == 6 + 3
    results = qwen3.post("/completion", prompt=[IDS, IDS[:6]], n_predict=0, **cut)
    assert [each["truncated"] for each in results] == [True, False]


def test_a_chat_that_is_too_long_is_cut_to_fit_and_counted_alike(qwen3):
    context = qwen3.props()["default_generation_settings"]["n_ctx"]
    chat = {"messages": [user("one two " * context)]}
    whole = qwen3.post("/tokenize", **chat)["tokens"]
    fitting = chat | {"truncate_prompt_tokens": -1, "max_tokens": 0}
    assert qwen3.post(CHAT, **fitting)["usage"]["prompt_tokens"] == context - 1
    assert qwen3.post("/tokenize", **fitting)["tokens"] == whole[1 - context :]

    reply = qwen3.post(
        CHAT, **chat, truncate_prompt_tokens=9, prompt_logprobs=0, max_tokens=1
    )
    assert scored_tokens(reply["prompt_logprobs"]) == whole[-8:]
    response = qwen3.http.post(CHAT, json=chat | {"truncate_prompt_tokens": context})
    assert response.json()["error"]["code"] == "context_length_exceeded"


@both_ways
def test_a_kept_stop_ends_the_text_and_its_logprobs(qwen3, streamed):
    body = {"stop": ["one t"], "logprobs": 1} | KEEP_STOP
    say = qwen3.say(" one", " and", " one", " two", " three")
    choices = choices_of(qwen3, TEXT, streamed, prompt="Say", **body | say)
    tokens = [token for choice in choices for token in choice["logprobs"]["tokens"]]
    assert "".join(choice["text"] for choice in choices) == " one and one t"
    assert "".join(tokens) == " one and one t"
    assert choices[-1]["stop_reason"] == "one t"


@both_ways
def test_a_kept_stop_token_is_printed_like_any_other(qwen3, streamed):
    def text(*pieces, **fields):
        body = KEEP_STOP | qwen3.say(*pieces) | fields
        return replies.completion(qwen3, streamed, **body)["content"]

    two = qwen3.model.tokens([" two"])
    assert text(" one", " two", " three", stop_token_ids=two) == " one two"
    assert text(" one") == " one"
    assert text(" one", skip_special_tokens=False) == " one<|im_end|>"
    assert text("7", skip_special_tokens=False, json_schema={"type": "integer"}) == "7"


@both_ways
def test_a_kept_stop_stays_in_its_channel_and_shows_no_marker(qwen3, streamed):
    def ask(*pieces, until, **fields):
        ends = {"stop_token_ids": qwen3.model.tokens([until])[:1]}
        body = KEEP_STOP | ends | qwen3.say(*pieces) | fields
        reply = replies.chat(qwen3, streamed, **body)
        return reply["reasoning"], reply["content"], reply["tool_calls"]

    assert ask("<think>", "a", " two", "b", until=" two") == ("a two", "", [])
    assert ask(*THINKING, until="</think>") == ("Wet grass.", "", [])
    assert ask(*THINKING, until="~", stop="ai") == ("Wet grass.", "Rai", [])

    call = ("<tool_call>", '{"name": "weather", "arguments": {}}', "</tool_call>")
    printing = {"tools": [WEATHER], "skip_special_tokens": False}
    assert ask("So", *call, until="<tool_call>", **printing) == ("", "So", [])
    assert ask(*call[:2], until="~", **printing) == ("", "", [["weather", {}]])


@both_ways
def test_the_thought_has_both_names(qwen3, streamed):
    choices = choices_of(qwen3, CHAT, streamed, messages=HELLO, **qwen3.say(*THINKING))
    parts = [choice.get("message") or choice["delta"] for choice in choices]
    thoughts = [part.get("reasoning") for part in parts]
    assert thoughts == [part.get("reasoning_content") for part in parts]
    assert "".join(filter(None, thoughts)) == "Wet grass."


def test_a_reply_that_is_sent_back_shows_its_thought_once(qwen3):
    reply = qwen3.post(CHAT, messages=HELLO, **qwen3.say(*THINKING))
    message = reply["choices"][0]["message"]
    rendered = qwen3.post("/apply-template", messages=[*HELLO, message])
    assert rendered["prompt"].count("Wet grass.") == 1

    for thought, warned in (("Wet grass.", False), ("Dry grass.", True)):
        messages = [*HELLO, message | {"reasoning": thought}]
        reply = qwen3.post(CHAT, messages=messages, max_tokens=0)
        assert ("reasoning" in json.dumps(reply.get("warnings"))) == warned


def test_a_keep_alive_does_not_pass_for_the_first_token(qwen3):
    """A benchmark times the first event that has a choice."""
    say = qwen3.say("Hi", pause=1)
    response = qwen3.http.post(CHAT, json={"messages": HELLO, "stream": True} | say)
    lines = response.text.split("\n\n")
    role = next(index for index, line in enumerate(lines) if '"role"' in line)
    assert lines[0] == ": keep-alive"
    assert '"content":"H' in lines[role + 1]
