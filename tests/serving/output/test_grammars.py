"""Grammars through the real engine.

They are the costly, the hostile, and those that llguidance reads differently.
"""

import json
import re

import pytest

from harness.clients import replies
from tests.serving.api.test_bad_input import refusal
from tests.serving.output.test_tools import THOUGHTS, each_family, family

WORDS = {"type": "string", "pattern": r"^(\w+\s?){1,100}$"}
ONE_KEY = {"type": "object", "properties": {"a": {"type": "integer"}}}


def said(server, text, **fields):
    """What comes of a model that wants to say this."""
    return server.post(
        "/completion", prompt="Say", max_tokens=150, **fields, **server.say(text)
    )["content"]


@pytest.mark.parametrize(
    ("fields", "allowed", "forbidden"),
    [
        ({"json_schema": WORDS}, '"one two"', '"one, two"'),
        (
            {"json_schema": {"type": "string", "pattern": "^.{0,5000}$"}},
            '"a, b"',
            '"a\nb"',
        ),
        (
            {"json_schema": {"type": "string", "pattern": "^.{0,200}$"}},
            f'"{"ab " * 66}"',
            f'"{"ab " * 67}"',
        ),
        (
            {"json_schema": {"type": "string", "maxLength": 100}},
            f'"{"ab " * 33}"',
            f'"{"ab " * 34}"',
        ),
        ({"json_schema": ONE_KEY}, '{"a": 1}', '{"a": 1, "b": 2}'),
        ({"json_schema": ONE_KEY}, "{" + " " * 64 + "}", "{" + " " * 65 + "}"),
        (
            {"json_schema": {"oneOf": [{"type": "null"}, {"type": "integer"}]}},
            "12",
            '"12"',
        ),
        (
            {"json_schema": {"type": "object", "propertyNames": {"pattern": "^a+$"}}},
            '{"aa": []}',
            '{"ab": []}',
        ),
        (
            {"json_schema": {"type": "string", "format": "uri-reference"}},
            '"../a?b"',
            '"a b"',
        ),
        (
            {"grammar": 'root ::= word "ing" | "(" root ")"\nword ::= [a-z]+'},
            "((singing))",
            "((sung))",
        ),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_what_a_grammar_allows_and_forbids(qwen3, fields, allowed, forbidden):
    assert said(qwen3, allowed, **fields) == allowed
    assert said(qwen3, forbidden, **fields) != forbidden


def test_a_stop_token_ends_a_grammar_only_where_it_is_complete(qwen3):
    fields = {
        "grammar": 'root ::= "one" " two"*',
        "stop_token_ids": qwen3.model.tokens(["!"]),
    }
    assert said(qwen3, "one two! two", **fields) == "one two"
    assert said(qwen3, "! two", **fields).startswith("o")


def test_a_grammar_may_spell_out_the_thought(qwen3):
    grammar = 'root ::= "<think>" [a-z]* "</think>" ("yes" | "no")'
    reply = replies.chat(
        qwen3,
        False,
        grammar=grammar,
        max_tokens=20,
        **qwen3.say("<think>", "hm", "</think>", "yes"),
    )
    assert (reply["reasoning"], reply["content"], reply["finish_reason"]) == (
        "hm",
        "yes",
        "stop",
    )


def test_a_pattern_nested_beyond_any_stack_is_refused_before_the_model(qwen3):
    replica = qwen3.descendants("drystream:model")
    schema = {"type": "string", "pattern": "(" * 50_000 + "a" + ")" * 50_000}
    tool = {"function": {"name": "f", "parameters": {"properties": {"a": schema}}}}
    chat = {
        "messages": replies.HELLO,
        "response_format": {"type": "json_schema", "json_schema": {"schema": schema}},
    }
    assert refusal(
        qwen3, "/completion", {"prompt": "Say", "json_schema": schema}
    ).startswith("json_schema")
    assert refusal(qwen3, "/v1/chat/completions", chat | {"stream": True}).startswith(
        "response_format"
    )
    assert refusal(
        qwen3,
        "/v1/chat/completions",
        {"messages": replies.HELLO, "tools": [tool], "tool_choice": "required"},
    )
    assert refusal(
        qwen3,
        "/completion",
        {"prompt": "Say", "grammar": f'root ::= {"(" * 30_000}"a"{".)" * 30_000}'},
    )
    assert said(qwen3, '"fine"', json_schema=WORDS) == '"fine"'
    assert qwen3.descendants("drystream:model") == replica != []


@each_family
def test_a_required_call_may_have_costly_parameters(server):
    properties = {
        "a": {"type": "string", "pattern": "^[a-c]{1,200}$"},
        "b": {"type": "string", "maxLength": 5000},
    }
    tool = {
        "function": {
            "name": "note",
            "parameters": {"properties": properties, "required": ["a"]},
        }
    }
    quote = '<|"|>'
    call = {
        "gemma4": [
            "<|tool_call>",
            "call:note{a:",
            quote,
            "abc",
            quote,
            ",b:",
            quote,
            "x y",
            quote,
            "}",
            "<tool_call|>",
        ],
        "qwen3": [
            "<tool_call>",
            '\n{"name": "note", "arguments": {"a": "abc", "b": "x y"}}\n',
            "</tool_call>",
        ],
        "qwen3.5": [
            "<tool_call>",
            (
                "\n<function=note>\n<parameter=a>\nabc\n</parameter>\n"
                "<parameter=b>\nx y\n</parameter>\n</function>\n"
            ),
            "</tool_call>",
        ],
    }[family(server)]
    say = server.say(*THOUGHTS[family(server)], *call)
    thinking = {"chat_template_kwargs": {"enable_thinking": True}}
    reply = replies.chat(
        server,
        True,
        tools=[tool],
        tool_choice="required",
        max_tokens=200,
        **thinking,
        **say,
    )
    assert reply["tool_calls"] == [["note", {"a": "abc", "b": "x y"}]]


def test_a_real_model_keeps_to_a_pattern_and_a_length(smol):
    properties = {
        "code": {"type": "string", "pattern": r"^[A-Z]{2}\d{3}$"},
        "why": {"type": "string", "maxLength": 20},
    }
    schema = {"type": "object", "properties": properties, "required": ["code", "why"]}
    reply = smol.post(
        "/completion",
        prompt="A flight, as JSON: ",
        json_schema=schema,
        temperature=0,
        max_tokens=100,
    )
    flight = json.loads(reply["content"])
    assert re.fullmatch(r"[A-Z]{2}\d{3}", flight["code"])
    assert len(flight["why"]) <= 20


def test_a_grammar_holds_under_speculation(speculating):
    text = "one two " * 6
    assert said(speculating, text, grammar='root ::= "one two "+') == text
    assert (
        said(speculating, text, grammar='root ::= ("one two "){4} "."')
        == "one two " * 4 + "."
    )
