"""A finished reply fits its schema, from HTTP through the real engine."""

import json
import random

import jsonschema
import openai
import pytest

from harness.clients import replies
from harness.data import cases
from harness.inputs.random_grammars import PATCH, PATCH_GRAMMAR, members, random_object
from harness.servers.server import NamedModel, eventually
from harness.tiny_models.models import WEATHER
from tests.conftest import RELEASES
from tests.serving.api.test_bad_input import refusal
from tests.serving.output.test_streams import both_ways
from tests.serving.output.test_tools import SWITCH, is_switch

CHAT = "/v1/chat/completions"
BITS = {"type": "array", "items": {"enum": [0, 1]}, "minItems": 2, "maxItems": 2}
SET = BITS | {"uniqueItems": True}
STRICT_SWITCH = {"function": SWITCH["function"] | {"strict": True}}
SET_TOOL = {"name": "save", "parameters": members(a=SET), "strict": True}


def call_of(name, arguments):
    text = json.dumps({"name": name, "arguments": arguments}, ensure_ascii=False)
    return ["<tool_call>", f"\n{text}\n", "</tool_call>"]


def finished(server, text, **fields):
    """What comes of a model that wants to say this, or None if that does not finish."""
    limit = len(server.model.tokens([text])) + 2
    body = {"prompt": "Say", "max_tokens": limit} | fields | server.say(text)
    choices = server.http.post("/v1/completions", json=body).json().get("choices")
    if choices and choices[0]["finish_reason"] == "stop":
        return choices[0]["text"]
    return None


def error_of(server, route, streamed, **body):
    response = server.http.post(route, json=body | {"stream": streamed})
    assert response.status_code == (200 if streamed else 400)
    for finish in ('"stop"', '"tool_calls"', '"end_turn"', '"tool_use"', '"completed"'):
        assert f":{finish}," not in response.text.replace('"type":', "")
    return response.text.replace('\\"', '"')


@pytest.mark.parametrize("case", cases("schemas"), ids=lambda case: case["name"])
def test_recorded_case(qwen3, case):
    def spelt(values):
        return [json.dumps(value, ensure_ascii=False) for value in values]

    for text in spelt(case["valid"]):
        assert finished(qwen3, text, json_schema=case["schema"]) == text
    for text in spelt(case["invalid"]) + case.get("invalid_text", []):
        assert finished(qwen3, text, json_schema=case["schema"]) != text


@both_ways
@pytest.mark.parametrize("route", replies.ASKING)
def test_an_invalid_answer_ends_in_an_error_that_names_it(qwen3, route, streamed):
    body = replies.ASKING[route] | {"json_schema": SET, "max_tokens": 20}
    error = error_of(qwen3, route, streamed, **body, **qwen3.say("[1, 1]"))
    assert 'json_schema: the model\'s answer is not valid: "#" breaks unique' in error


@both_ways
@pytest.mark.parametrize("first_piece", [0, 1], ids=["marked", "bare"])
def test_an_invalid_call_is_never_sent(qwen3, streamed, first_piece):
    say = qwen3.say(*call_of("save", {"a": [1, 1]})[first_piece:])
    body = {"messages": replies.HELLO, "tools": [{"function": SET_TOOL}]} | say
    error = error_of(qwen3, CHAT, streamed, **body)
    assert 'call to "save" is not valid: "#/a" breaks uniqueItems' in error
    assert "arguments" not in error


def test_a_strict_call_that_cannot_be_read_is_no_answer(qwen3):
    tool = {"name": "f", "parameters": {"type": "object"}, "strict": True}
    call = '\n{"name": "f", "arguments": {"a": 1, "a": 2}}\n'
    say = qwen3.say("<tool_call>", call, "</tool_call>")
    body = {"messages": replies.HELLO, "tools": [{"function": tool}]} | say
    assert "cannot be read" in error_of(qwen3, CHAT, False, **body)


def test_an_unsplit_reply_is_checked_without_its_thought(qwen3):
    body = {"messages": replies.HELLO, "json_schema": SET, "reasoning_format": "none"}
    thought = ("<think>", "hm", "</think>")
    reply = replies.chat(qwen3, False, **body, **qwen3.say(*thought, "[0, 1]"))
    assert reply["content"] == "<think>hm</think>[0, 1]"
    assert "unique" in error_of(
        qwen3, CHAT, False, **body, **qwen3.say(*thought, "[1, 1]")
    )


def test_a_stop_string_does_not_finish_half_a_value(qwen3):
    body = {"prompt": "Say", "json_schema": BITS, "stop": ","} | qwen3.say("[0, 1]")
    assert "not JSON" in error_of(qwen3, "/v1/completions", False, **body)


@both_ways
def test_what_was_not_sent_is_drawn_again(qwen3, streamed):
    """The first draw follows its seed's script. The next has another seed, and none."""
    schema = members(a={"enum": [0, 1], "not": {"const": 1}}) | {"required": ["a"]}
    tool = {"function": {"name": "save", "parameters": schema}}
    (zero,) = qwen3.model.tokens(["0"])
    body = {
        "tools": [tool],
        "tool_choice": tool | {"function": {"name": "save"}},
        "logit_bias": {zero: 100},
        "chat_template_kwargs": {"enable_thinking": False},
    }
    before = qwen3.metric("ray_drystream_redraws_total")
    say = qwen3.say(*call_of("save", {"a": 1})) | {"temperature": 1}
    reply = replies.chat(qwen3, streamed, **body, **say)
    assert reply["tool_calls"] == [["save", {"a": 0}]]
    eventually(lambda: qwen3.metric("ray_drystream_redraws_total") > before)


def test_the_draws_are_bounded(qwen3):
    hopeless = {"const": 1, "not": {"type": "integer"}}
    body = {"prompt": "Say", "json_schema": hopeless, "temperature": 1}
    assert "breaks not" in error_of(qwen3, "/completion", False, **body)


def test_a_strict_tool_leaves_the_model_free_until_it_opens_a_call(qwen3):
    def reply(*pieces):
        body = {"tools": [STRICT_SWITCH, WEATHER], "parallel_tool_calls": False}
        return replies.chat(qwen3, True, **body, max_tokens=200, **qwen3.say(*pieces))

    thought = ("<think>", "No ", "<tool_call>", " is needed.", "</think>")
    assert reply(*thought, "No {call}.")["content"] == "No {call}."
    _, held = reply(*thought, *call_of("switch", {"on": 1}))["tool_calls"][0]
    assert is_switch(held)
    loose = reply("So: ", *call_of("weather", {"town": 1}))
    assert (loose["content"], loose["tool_calls"]) == (
        "So: ",
        [["weather", {"town": 1}]],
    )
    ((name, arguments),) = reply(*call_of("switch", {"on": "yes"}))["tool_calls"]
    assert (name, is_switch(arguments)) == ("switch", True)


@pytest.mark.parametrize(
    ("route", "tool"),
    [
        ("/v1/responses", SET_TOOL | {"type": "function"}),
        (
            "/v1/messages",
            {"name": "save", "input_schema": members(a=SET), "strict": True},
        ),
    ],
)
def test_every_dialect_has_strict_tools(qwen3, route, tool):
    body = replies.ASKING[route] | qwen3.say(*call_of("save", {"a": [1, 1]}))
    assert "uniqueItems" in error_of(qwen3, route, False, tools=[tool], **body)
    loose = qwen3.post(route, tools=[tool | {"strict": False}], **body)
    assert "warnings" not in loose


@pytest.mark.parametrize("server", ["llama3.1"], indirect=True)
def test_the_setting_makes_every_tool_strict(server):
    """One of this model's adapters has it."""
    say = server.say('{"name": "switch", "parameters": {"on": "yes"}}')
    body = {"tools": [SWITCH], "parallel_tool_calls": False, "max_tokens": 200} | say
    strict = NamedModel(server.server, "strict", server.model)
    for model, is_held in ((server, False), (strict, True)):
        ((_, arguments),) = replies.chat(model, False, **body)["tool_calls"]
        assert (arguments["on"] != "yes") == is_held


def test_json_mode_leaves_room_for_a_call(qwen3):
    body = {"tools": [WEATHER], "response_format": {"type": "json_object"}}
    call = replies.chat(
        qwen3, False, **body, **qwen3.say(*call_of("weather", {"city": "Oslo"}))
    )
    answer = replies.chat(qwen3, False, **body, **qwen3.say('{"a": [1]}'))
    assert call["tool_calls"] == [["weather", {"city": "Oslo"}]]
    assert answer["content"] == '{"a": [1]}'


def test_a_faulty_strict_tool_is_refused_by_name_and_place(qwen3):
    tool = SET_TOOL | {"parameters": members(a={"$ref": "other.json"})}
    body = {"messages": replies.HELLO, "tools": [{"function": tool}]}
    assert 'tools: in "save", at "#/properties/a/$ref"' in refusal(qwen3, CHAT, body)


@pytest.mark.parametrize(
    ("options", "right", "wrong"),
    [
        ({"json": SET}, "[0, 1]", "[1, 1]"),
        ({"json": json.dumps(BITS), "regex": None}, "[1, 1]", "[2, 1]"),
        ({"json_object": True}, '{"a": 1}', "[1]"),
        ({"regex": r"\d{2}-[a-z]+"}, "12-ab", "1-ab"),
        ({"choice": ["a.b (c)", "No"]}, "a.b (c)", "axb c"),
        ({"grammar": 'root ::= "a"+ "b"'}, "aab", "b"),
        ({"grammar": PATCH_GRAMMAR}, PATCH, PATCH.lower()),
    ],
    ids=lambda value: str(value)[:20],
)
def test_vllms_structured_outputs(qwen3, options, right, wrong):
    assert finished(qwen3, right, structured_outputs=options) == right
    assert finished(qwen3, wrong, structured_outputs=options) != wrong


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"regex": "a", "choice": ["a", "b"]}, "structured_outputs.regex: it cannot"),
        ({"regex": "(a"}, "structured_outputs.regex: a parenthesis"),
        ({"json": "{"}, "structured_outputs.json"),
        ({"choice": []}, "structured_outputs.choice"),
        ({"structural_tag": "{}"}, "structured_outputs.structural_tag"),
    ],
    ids=str,
)
def test_structured_outputs_that_cannot_be_used_are_refused(qwen3, options, cause):
    body = {"prompt": "Say", "structured_outputs": options}
    assert refusal(qwen3, "/v1/completions", body).startswith(cause)


def test_a_custom_tool_on_chat_goes_there_and_back(qwen3):
    grammar = {"syntax": "lark", "definition": PATCH_GRAMMAR}
    form = {"type": "grammar", "grammar": grammar}
    tools = [{"type": "custom", "custom": {"name": "patch", "format": form}}, WEATHER]
    client = openai.OpenAI(base_url=f"{qwen3.url}/v1", api_key="none")

    def ask(text, **options):
        say = qwen3.say(*call_of("patch", {"input": text}))
        return client.chat.completions.create(
            model="tiny", messages=replies.HELLO, tools=tools, **options, **say
        ).choices[0]

    named = {"type": "custom", "custom": {"name": "patch"}}
    message = ask(PATCH, tool_choice=named).message
    assert [call.custom.input for call in message.tool_calls] == [PATCH]
    assert ask("No patch", max_tokens=20).finish_reason == "length"

    result = {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "ok"}
    history = [*replies.HELLO, message.model_dump(), result]
    rendered = qwen3.post("/apply-template", messages=history, tools=tools)
    assert json.dumps({"input": PATCH}, ensure_ascii=False) in rendered["prompt"]
    assert "warnings" not in rendered


def test_allowed_tools_on_chat(qwen3):
    def allowing(name):
        tools = [{"type": "function", "function": {"name": name}}]
        subset = {"mode": "required", "tools": tools}
        choice = {"type": "allowed_tools", "allowed_tools": subset}
        return {
            "messages": replies.HELLO,
            "tools": [WEATHER, SWITCH],
            "tool_choice": choice,
        }

    say = qwen3.say(*call_of("weather", {"city": "Oslo"}))
    reply = replies.chat(
        qwen3, False, **allowing("switch"), parallel_tool_calls=False, **say
    )
    assert [name for name, _ in reply["tool_calls"]] == ["switch"]
    assert '"other" is not among' in refusal(qwen3, CHAT, allowing("other"))
    empty = allowing("switch") | {"tool_choice": {"type": "allowed_tools"}}
    assert refusal(qwen3, CHAT, empty).startswith("tool_choice")


@pytest.mark.parametrize(
    "server", ["qwen3", "gemma4", "pieces", *RELEASES], indirect=True
)
def test_what_a_random_model_finishes_passes_a_second_validator(server):
    chance = random.Random(server.model.folder.name)
    checker = jsonschema.Draft202012Validator.FORMAT_CHECKER
    calls = 0
    for seed in range(10**6, 10**6 + 20):
        schema = random_object(chance)
        body = {
            "messages": replies.HELLO,
            "tools": [
                {"function": {"name": "f", "description": "F", "parameters": schema}}
            ],
            "tool_choice": {"function": {"name": "f"}},
            "model": server.name if isinstance(server, NamedModel) else None,
            "reasoning_budget": 0,
            "n": 4,
            "seed": 4 * seed,
            "temperature": 1,
            "max_tokens": 250,
        }
        reply = server.http.post(CHAT, json=body).json()
        if "error" in reply:
            assert "the model's" in reply["error"]["message"]
        for choice in reply.get("choices", []):
            made = choice["message"].get("tool_calls", [])
            assert made or choice["finish_reason"] == "length"
            for call in made:
                arguments = json.loads(call["function"]["arguments"])
                jsonschema.validate(arguments, schema, format_checker=checker)
                calls += 1
        if calls >= 6:
            return
    pytest.fail(f"only {calls} calls were finished")
