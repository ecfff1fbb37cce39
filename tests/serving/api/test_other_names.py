"""Fields of other servers, and what they do to a reply."""

import openai
import pytest

from harness.clients import replies
from harness.clients.replies import HELLO
from harness.inputs.chats import user
from harness.tiny_models.models import WEATHER

CHAT = "/v1/chat/completions"
THINKS = ("<think>", "Well", ",", " now", "</think>", "Yes")


@pytest.mark.parametrize(
    ("fields", "is_last"),
    [
        ({}, False),
        ({"temperature_last": True}, True),
        ({"temperature_last": False, "min_keep": 0}, False),
        ({"sampler_order": [6, 0, 1, 3, 4, 2, 5]}, True),
        ({"sampler_order": [5, 6, 0, 1, 2, 3, 4]}, False),
        ({"sampler_priority": ["min_p", "temperature"]}, True),
        ({"sampler_priority": "temperature\nmin_p"}, False),
    ],
)
def test_an_order_decides_whether_temperature_widens_min_p(smol, fields, is_last):
    body = {"prompt": "The capital of France is", "max_tokens": 1, "logprobs": 50}

    def candidates(**others):
        reply = smol.post("/v1/completions", **body, **others, min_p=0.2)
        return reply["choices"][0]["logprobs"]["top_logprobs"][0].keys()

    assert (candidates(temperature=2, **fields) == candidates()) == is_last


def test_ban_eos_token_bans_where_ignore_eos_writes_on(qwen3):
    def first_token(**fields):
        body = {"prompt": "Say", "max_tokens": 1, **qwen3.say(), **fields}
        return qwen3.post("/v1/completions", **body)["choices"][0]["text"]

    assert first_token(ignore_eos_token=True) == "" != first_token(ban_eos_token=True)


@pytest.mark.parametrize("ask", [replies.completion, replies.chat])
@pytest.mark.parametrize("streamed", [False, True])
def test_special_tokens_are_printed_on_request(qwen3, ask, streamed):
    say = qwen3.say("a", "<|im_start|>", "b")
    assert ask(qwen3, streamed, **say)["content"] == "ab"
    printed = ask(qwen3, streamed, skip_special_tokens=False, **say)
    assert printed["content"] == "a<|im_start|>b"


def test_markers_stay_out_of_a_chat_that_prints_special_tokens(gemma4):
    say = gemma4.say("<|channel>", "thought\nHm", "<channel|>", "a", "<bos>")
    reply = replies.chat(gemma4, True, skip_special_tokens=False, **say)
    assert (reply["reasoning"], reply["content"]) == ("Hm", "a<bos>")


def test_the_begin_token_can_be_left_out_or_added(pieces):
    def prompt(**fields):
        return pieces.post("/completion", prompt="a", n_predict=0, **fields)["prompt"]

    assert prompt() == "<s> a"
    assert prompt(add_special_tokens=False) == prompt(add_bos_token=False) == " a"
    plain = pieces.post("/tokenize", messages=HELLO)["tokens"]
    added = pieces.post("/tokenize", messages=HELLO, add_special_tokens=True)["tokens"]
    assert added == [pieces.model.id("<s>"), *plain]


@pytest.mark.parametrize("ask", [replies.chat, replies.message])
@pytest.mark.parametrize(
    "fields", [{"include_reasoning": False}, {"reasoning": {"exclude": True}}]
)
def test_a_thought_can_be_left_out(qwen3, ask, fields):
    for streamed in (False, True):
        reply = ask(qwen3, streamed, **fields, **qwen3.say(*THINKS))
        assert (reply["reasoning"], reply["content"]) == ("", "Yes")


@pytest.mark.parametrize(
    ("route", "fields"),
    [
        (CHAT, {"reasoning": {"effort": "none"}}),
        (CHAT, {"reasoning": {"enabled": False}}),
        (CHAT, {"thinking": {"type": "disabled"}}),
        ("/v1/messages", {"thinking": {"type": "between_tools"}}),
        ("/v1/messages", {"output_config": {"effort": "none"}}),
    ],
)
def test_each_way_to_turn_thinking_off_reaches_the_prompt(qwen3, route, fields):
    with qwen3.answering({"": ["Fine."]}) as prompts:
        for extra in (fields, {"chat_template_kwargs": {"enable_thinking": False}}, {}):
            qwen3.post(route, messages=HELLO, max_tokens=1, **extra)
        asked, off, on = prompts()
    assert asked == off != on


@pytest.mark.parametrize("server", ["kimi-k2-thinking"], indirect=True)
def test_a_model_with_no_switch_has_its_thought_closed(server):
    say = server.say("<think>", "Well", " now")
    assert replies.chat(server, True, **say)["reasoning"] == "Well now"
    assert replies.chat(server, True, reasoning_effort="none", **say)["reasoning"] == ""


def test_usage_counts_the_tokens_of_a_thought(qwen3):
    body = {"messages": HELLO, "max_tokens": 20} | qwen3.say(*THINKS)
    whole = qwen3.post(CHAT, **body, include_reasoning=False)
    *_, last = qwen3.stream(CHAT, **body, stream_options={"include_usage": True})
    for usage in (whole["usage"], last["usage"]):
        assert usage["completion_tokens_details"] == {"reasoning_tokens": 3}
    usage = qwen3.post("/v1/messages", **body)["usage"]
    assert usage["output_tokens_details"] == {"thinking_tokens": 3}


def test_a_full_context_is_told_from_max_tokens(qwen3):
    def chat_of(words):
        return [user("a" + " a" * words)]

    overhead = qwen3.post("/tokenize", messages=chat_of(0))["count"]
    body = {"messages": chat_of(4096 - overhead - 2)} | qwen3.say("a", repeat=True)
    for max_tokens, reason in ((2, "max_tokens"), (3, "model_context_window_exceeded")):
        whole = qwen3.post("/v1/messages", **body, max_tokens=max_tokens)
        *_, ending, _ = qwen3.stream("/v1/messages", **body, max_tokens=max_tokens)
        assert whole["stop_reason"] == ending["delta"]["stop_reason"] == reason


def test_tokenize_renders_and_counts_a_chat(qwen3):
    chat = {"messages": [user("Hi<|im_end|>")], "tools": [WEATHER]}
    reply = qwen3.post("/tokenize", **chat)
    text = qwen3.post("/detokenize", tokens=reply["tokens"])["content"]
    assert text == qwen3.post("/apply-template", **chat)["prompt"]
    usage = qwen3.post(CHAT, **chat, max_tokens=0)["usage"]
    assert reply["count"] == len(reply["tokens"]) == usage["prompt_tokens"]


@pytest.mark.parametrize("streamed", [False, True])
def test_the_older_form_of_calls(qwen3, streamed):
    client = openai.OpenAI(base_url=f"{qwen3.url}/v1", api_key="unused")
    ask = {"model": "any", "functions": [WEATHER["function"]]}
    call = '{"name": "weather", "arguments": {"city": "Oslo"}}'
    with qwen3.saying("<tool_call>", call, "</tool_call>"):
        reply = client.chat.completions.create(**ask, messages=HELLO, stream=streamed)
        choices = [each.choices[0] for each in (reply if streamed else [reply])]
    parts = [each.delta if streamed else each.message for each in choices]
    (made,) = [part.function_call.model_dump() for part in parts if part.function_call]
    assert made == {"name": "weather", "arguments": '{"city": "Oslo"}'}
    assert choices[-1].finish_reason == "function_call"

    result = {"role": "function", "name": "weather", "content": "sleet"}
    history = [*HELLO, {"role": "assistant", "function_call": made}, result]
    prompt = qwen3.post("/apply-template", **ask, messages=history)["prompt"]
    assert prompt.index("Oslo") < prompt.index("sleet")


def test_a_salt_keeps_a_prefix_from_other_tenants(qwen3):
    def cached(**fields):
        body = {"prompt": "A tenant's secret. " * 100, "n_predict": 1} | fields
        return qwen3.post("/completion", **body)["timings"]["cache_n"]

    assert cached(cache_salt="ann") == cached(cache_salt="bob") == cached() == 0
    assert cached(cache_salt="ann") == cached() > 0
    assert cached(cache_prompt=False) == 0
