"""Tool calls and structured output, through the real engine and official clients."""

import json

import anthropic
import openai
import pytest

from harness.clients import replies
from harness.tiny_models.models import WEATHER

QUOTE = '<|"|>'
CALLS = {
    "gemma4": [
        "<|tool_call>",
        "call:weather{city:",
        QUOTE,
        "Oslo",
        QUOTE,
        ",days:2}",
        "<tool_call|>",
    ],
    "qwen3": [
        "<tool_call>",
        '\n{"name": "weather", "arguments": {"city": "Oslo", "days": 2}}\n',
        "</tool_call>",
    ],
    "qwen3.5": [
        "<tool_call>",
        (
            "\n<function=weather>\n<parameter=city>\nOslo\n</parameter>\n"
            "<parameter=days>\n2\n</parameter>\n</function>\n"
        ),
        "</tool_call>",
    ],
}
THOUGHTS = {
    "gemma4": ["<|channel>", "thought\nplan", "<channel|>"],
    "qwen3": ["<think>", "plan", "</think>"],
}
THOUGHTS["qwen3.5"] = ["plan", "</think>"]
THINKING = {"chat_template_kwargs": {"enable_thinking": True}}
OSLO = ["weather", {"city": "Oslo", "days": 2}]
# Every value is one of a few, so that a random model under the grammar has to come to
# an end.
SWITCH_SCHEMA = {
    "type": "object",
    "properties": {
        "on": {"type": "boolean"},
        "room": {"type": "string", "enum": ["hall", "attic"]},
    },
    "required": ["on", "room"],
    "additionalProperties": False,
}
SWITCH = {
    "type": "function",
    "function": {
        "name": "switch",
        "description": "Lights",
        "parameters": SWITCH_SCHEMA,
    },
}

each_family = pytest.mark.parametrize(
    "server", ["gemma4", "qwen3", "pieces"], indirect=True
)


def family(server):
    return server.props()["family"]


def is_switch(arguments):
    return arguments in [
        {"on": on, "room": room} for on in (True, False) for room in ("hall", "attic")
    ]


@each_family
def test_openai_client_completes_a_tool_loop(server):
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="correct horse")
    name, messages = family(server), list(replies.HELLO)
    ask = {"model": "any", "tools": [WEATHER], "extra_body": THINKING}
    with client.chat.completions.stream(
        messages=messages, **ask, **server.say(*THOUGHTS[name], *CALLS[name] * 2)
    ) as stream:
        first = stream.get_final_completion().choices[0]
    calls = first.message.tool_calls
    assert [
        [call.function.name, json.loads(call.function.arguments)] for call in calls
    ] == [OSLO, OSLO]
    assert (
        first.finish_reason,
        first.message.reasoning_content,
        len({call.id for call in calls}),
    ) == (
        "tool_calls",
        "plan",
        2,
    )

    messages += [
        first.message,
        *(
            {"role": "tool", "tool_call_id": call.id, "content": "sleet"}
            for call in calls
        ),
    ]
    second = client.chat.completions.create(
        messages=messages, **ask, **server.say(*THOUGHTS[name], "Take a coat.")
    )
    assert (second.choices[0].message.content, second.choices[0].finish_reason) == (
        "Take a coat.",
        "stop",
    )


@each_family
def test_anthropic_client_completes_a_tool_loop(server):
    client = anthropic.Anthropic(base_url=server.url, api_key="correct horse")
    name, messages = family(server), list(replies.HELLO)
    ask = {
        "model": "any",
        "system": "Be brief.",
        "tools": [
            {"name": "weather", "input_schema": WEATHER["function"]["parameters"]}
        ],
        "thinking": {"type": "enabled", "budget_tokens": 1024},
    }
    say = server.say(*THOUGHTS[name], "Looking.", *CALLS[name])
    with client.messages.stream(
        messages=messages, max_tokens=300, extra_body=say, **ask
    ) as stream:
        first = stream.get_final_message()
    thought, text, use = first.content
    assert (thought.thinking, text.text, [use.name, use.input], first.stop_reason) == (
        "plan",
        "Looking.",
        OSLO,
        "tool_use",
    )

    result = {
        "type": "tool_result",
        "tool_use_id": use.id,
        "content": [{"type": "text", "text": "sleet"}],
    }
    messages += [
        {"role": "assistant", "content": first.content},
        {"role": "user", "content": [result]},
    ]
    second = client.messages.create(
        messages=messages,
        max_tokens=99,
        extra_body=server.say(*THOUGHTS[name], "A coat."),
        **ask,
    )
    assert (second.content[-1].text, second.stop_reason) == ("A coat.", "end_turn")
    prompt_tokens = second.usage.input_tokens + second.usage.cache_read_input_tokens
    assert (
        client.messages.count_tokens(messages=messages, **ask).input_tokens
        == prompt_tokens
    )


@each_family
def test_a_required_call_is_enforced_after_the_thought(server):
    name = family(server)
    named = {"type": "function", "function": {"name": "switch"}}
    for choice, tools in (("required", [SWITCH]), (named, [WEATHER, SWITCH])):
        say = server.say(*THOUGHTS[name], "I would rather not.")
        reply = replies.chat(
            server,
            True,
            tools=tools,
            tool_choice=choice,
            parallel_tool_calls=False,
            **THINKING,
            **say,
        )
        ((called, arguments),) = reply["tool_calls"]
        assert (
            reply["reasoning"],
            reply["content"],
            reply["finish_reason"],
            called,
        ) == (
            "plan",
            "",
            "tool_calls",
            "switch",
        )
        assert is_switch(arguments)


@each_family
def test_the_grammar_lets_through_what_the_model_would_write(server):
    name = family(server)
    say = server.say(*THOUGHTS[name], *CALLS[name], *CALLS[name])
    reply = replies.chat(
        server,
        False,
        tools=[SWITCH, WEATHER],
        tool_choice="required",
        max_tokens=300,
        **THINKING,
        **say,
    )
    assert reply["tool_calls"] == [OSLO, OSLO]


def test_a_marker_spelt_in_ordinary_tokens_does_not_satisfy_required(qwen3):
    say = qwen3.say("<", "tool", "_", "call", ">")
    off = {"chat_template_kwargs": {"enable_thinking": False}}
    reply = replies.chat(
        qwen3,
        False,
        tools=[SWITCH],
        tool_choice="required",
        parallel_tool_calls=False,
        **off,
        **say,
    )
    assert (reply["content"], reply["finish_reason"]) == ("", "tool_calls")


@each_family
def test_tool_choice_none_bans_the_call(server):
    say = server.say(*CALLS[family(server)])
    body = {
        "messages": replies.HELLO,
        "tools": [WEATHER],
        "tool_choice": "none",
        "max_tokens": 1,
    } | say
    reply = replies.chat(server, False, **body, reasoning_format="none")
    assert "tool_call" not in reply["content"]
    assert (
        "tool_call"
        in replies.chat(
            server, False, **body | {"tool_choice": "auto"}, reasoning_format="none"
        )["content"]
    )


@each_family
def test_response_format_applies_after_the_thought_with_dry(server):
    wanted = {
        "type": "json_schema",
        "json_schema": {"name": "switch", "schema": SWITCH_SCHEMA},
    }
    say = server.say(*THOUGHTS[family(server)], "Not JSON.")
    reply = replies.chat(
        server,
        True,
        response_format=wanted,
        dry_multiplier=5,
        dry_allowed_length=1,
        **THINKING,
        **say,
    )
    assert reply["reasoning"] == "plan"
    assert is_switch(json.loads(reply["content"]))


def test_grammar_with_dry_and_a_stop(gemma4):
    body = {
        "prompt": "ab ab ab ab",
        "grammar": 'root ::= (" ab"){8} " end more"',
        "stop": " end",
        "dry_multiplier": 100,
    }
    assert gemma4.post("/completion", **body)["content"] == " ab" * 8


@each_family
def test_a_call_that_is_cut_off_is_text(server):
    call = CALLS[family(server)]
    length = len(server.model.tokens(call)) - 1
    reply = replies.chat(
        server, True, tools=[WEATHER], max_tokens=length, **server.say(*call)
    )
    assert (reply["tool_calls"], reply["finish_reason"]) == ([], "length")
    assert reply["content"] == "".join(call[1:-1]).replace(QUOTE, '"').strip(
        "\n"
    ) + "\n" * call[-2].endswith("\n")


def test_tools_on_a_template_without_them_are_refused(smol):
    response = smol.http.post(
        "/v1/chat/completions", json={"messages": replies.HELLO, "tools": [WEATHER]}
    )
    assert (response.status_code, response.json()["error"]["param"]) == (400, "tools")
