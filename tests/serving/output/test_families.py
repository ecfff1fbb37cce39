"""Every family's thoughts, calls and grammars, from HTTP through the real engine."""

import json

import pytest

from harness.clients import replies
from harness.data import cases, first_of_each_model
from harness.servers.server import eventually
from harness.tiny_models.models import WEATHER
from tests.conftest import MORE_RELEASES, RELEASES
from tests.serving.output.test_streams import both_ways
from tests.serving.output.test_tools import SWITCH, SWITCH_SCHEMA, THINKING, is_switch
from tests.unit.families.test_calls import SAID

FAMILIES = {
    "gpt-oss": "gpt-oss",
    "llama3.1": "llama3",
    "ministral3": "mistral",
    "mistral-nemo": "mistral",
    "glm4.6": "glm",
    "deepseek-v4": "deepseek",
    "kimi-k2-thinking": "kimi",
    "nemotron-nano-v2": "nemotron",
    "seed-oss": "seed-oss",
    "minimax-m2": "minimax",
    "minimax-m3": "minimax",
    "kimi-k3": "kimi",
    "hunyuan3": "hunyuan",
    "mimo": "mimo",
    "deepseek-v4.1": "deepseek",
    "only-tekken": "mistral",
}
THOUGHTS = {
    "gpt-oss": ["<|channel|>analysis<|message|>", "plan", "<|end|><|start|>assistant"],
    "ministral3": ["[THINK]", "plan", "[/THINK]"],
    "glm4.6": ["\n<think>", "plan", "</think>"],
    "deepseek-v4": ["", "plan", "</think>"],
    "kimi-k2-thinking": ["<think>", "plan", "</think>"],
    "nemotron-nano-v2": ["", "plan", "</think>"],
    "seed-oss": ["<seed:think>", "plan", "</seed:think>"],
    "minimax-m2": ["", "plan", "</think>"],
    "minimax-m3": ["", "plan", "</mm:think>"],
    "kimi-k3": ["", "plan", "<|close|>think<|sep|><|open|>response<|sep|>"],
    "hunyuan3": ["", "plan", "</think:tiny>"],
    "deepseek-v4.1": ["", "plan", "</think>"],
    "mimo": ["<think>", "plan", "</think>"],
}
BEFORE_THE_ANSWER = {"gpt-oss": "<|channel|>final<|message|>"}


def on_each(names):
    return pytest.mark.parametrize(
        ("server", "name"),
        [pytest.param(name, name, id=name) for name in names],
        indirect=["server"],
    )


# tests/unit/families/test_calls.py has all of the calls.
@both_ways
@pytest.mark.parametrize(
    ("server", "case"),
    [
        pytest.param(
            {"qwen3.5": "pieces"}.get(case["model"], case["model"]),
            case,
            id=case["name"],
        )
        for case in first_of_each_model(cases("calls")) + cases("families") + SAID
    ],
    indirect=["server"],
)
def test_recorded_case(server, case, streamed):
    for ask in (replies.chat, replies.message):
        reply = ask(
            server,
            streamed,
            **replies.case_request(case) | server.say(*case["say"]),
            max_tokens=400,
        )
        assert reply | {"content": reply["content"].strip()} == case["expect"], (
            ask.__name__
        )


@on_each(RELEASES + MORE_RELEASES)
def test_the_family_is_found_with_no_warning(server, name):
    props = server.props()
    assert (props["family"], props["chat_template_caps"]) == (
        FAMILIES[name],
        {"supports_tools": True},
    )
    assert "cannot be parsed" not in server.output


@on_each(RELEASES + MORE_RELEASES)
def test_a_required_call_is_enforced_after_the_thought(server, name):
    thought = THOUGHTS.get(name, [])
    say = server.say(*thought, "I would rather not.")
    named = {"type": "function", "function": {"name": "switch"}}
    for demand in (
        {"tools": [SWITCH], "tool_choice": "required"},
        {"tools": [WEATHER, SWITCH], "tool_choice": named},
    ):
        reply = replies.chat(
            server,
            True,
            **demand,
            parallel_tool_calls=False,
            max_tokens=300,
            **THINKING,
            **say,
        )
        ((called, arguments),) = reply["tool_calls"]
        assert (reply["reasoning"], reply["content"].strip(), called) == (
            "plan" * bool(thought),
            "",
            "switch",
        )
        assert is_switch(arguments)


@on_each(RELEASES + MORE_RELEASES)
def test_response_format_applies_after_the_thought(server, name):
    thought = THOUGHTS.get(name, [])
    wanted = {
        "type": "json_schema",
        "json_schema": {"name": "switch", "schema": SWITCH_SCHEMA},
    }
    say = server.say(*thought, "Not JSON.")
    reply = replies.chat(
        server, False, response_format=wanted, max_tokens=900, **THINKING, **say
    )
    assert reply["reasoning"] == "plan" * bool(thought)
    assert is_switch(json.loads(reply["content"]))


@on_each(THOUGHTS)
def test_a_spent_budget_closes_the_thought(server, name):
    opening, _, close = THOUGHTS[name]
    # Each forced token skips one of the script's, so this stands in for the first.
    rest = server.model.tokens([close, BEFORE_THE_ANSWER.get(name, "")])[1:]
    rest = [server.model.tokenizer.decode([token], False) for token in rest]
    say = server.say(opening, "one", " two", " one", *rest, "Done.")
    reply = replies.chat(server, True, reasoning_budget=2, **THINKING, **say)
    assert (reply["reasoning"], reply["content"]) == ("one two", "Done.")


@on_each(RELEASES + MORE_RELEASES)
def test_parallel_calls_go_back_in_the_history(server, name):
    calls = [
        {
            "id": f"call_{city}",
            "type": "function",
            "function": {"name": "weather", "arguments": f'{{"city": "{city}"}}'},
        }
        for city in ("Oslo", "Rome")
    ]
    results = [
        {"role": "tool", "tool_call_id": call["id"], "content": weather}
        for call, weather in zip(calls, ("sleet", "sunny"), strict=True)
    ]
    body = {
        "messages": [
            *replies.HELLO,
            {"role": "assistant", "tool_calls": calls},
            *results,
        ],
        "tools": [WEATHER],
    }
    prompt = server.post("/apply-template", **body)["prompt"]
    assert all(word in prompt for word in ("Oslo", "Rome", "sleet", "sunny"))
    for ask in (replies.chat, replies.message):
        opening = [*THOUGHTS.get(name, []), BEFORE_THE_ANSWER.get(name, "")]
        say = server.say(*opening, "Take a coat.")
        assert ask(server, True, **body, **THINKING, **say)["content"] == "Take a coat."


@both_ways
def test_a_repair_is_a_warning_and_is_counted(qwen3, streamed):
    say = qwen3.say(
        "<tool_call>", "{'name': 'weather', 'parameters': {'days': 2}}", "</tool_call>"
    )
    body = {"messages": replies.HELLO, "tools": [WEATHER]} | say
    before = qwen3.metric("ray_drystream_warnings_total", kind="repaired")
    route = "/v1/chat/completions"
    chunks = qwen3.stream(route, **body) if streamed else [qwen3.post(route, **body)]
    (warning,) = {warning for chunk in chunks for warning in chunk.get("warnings", [])}
    assert warning.startswith("tools: the model's call to")
    assert warning.endswith(
        "was repaired, because it had other quotes and it had parameters for arguments"
    )
    eventually(
        lambda: qwen3.metric("ray_drystream_warnings_total", kind="repaired") > before
    )
