"""Long calls through the real engine, on each route and in the official clients."""

import json

import anthropic
import openai
import pytest

import drystream
from harness.clients import replies
from harness.tiny_models.models import WEATHER
from tests.serving.api.test_responses import FORECAST, both_ways, call

CITY = "".join(f'{number} "é"\n' for number in range(36))
LONG_CALL = call("weather", city=CITY)
ARGUMENTS = json.dumps({"city": CITY}, ensure_ascii=False)
CUT_OFF = 300
UNREADABLE = [part.replace('"}}', '", "city": "b"}}') for part in LONG_CALL]
CHAT = "/v1/chat/completions"
ANTHROPIC_TOOL = {"name": "weather", "input_schema": WEATHER["function"]["parameters"]}


def deltas_of(events, kind):
    return [event["delta"] for event in events if event["type"].endswith(kind)]


def test_openais_client_gets_a_long_call_in_pieces_and_a_short_one_whole(qwen3):
    client = openai.OpenAI(base_url=f"{qwen3.url}/v1", api_key="none")
    say = qwen3.say(*LONG_CALL, *call("weather", days=2))
    with client.chat.completions.stream(
        model="any", messages=replies.HELLO, tools=[WEATHER], **say
    ) as stream:
        indices = [x.index for x in stream if x.type.endswith("arguments.delta")]
        (choice,) = stream.get_final_completion().choices
    assert (indices.count(0) > 4, indices.count(1)) == (True, 1)
    arguments = [each.function.arguments for each in choice.message.tool_calls]
    assert (arguments, choice.finish_reason) == (
        [ARGUMENTS, '{"days": 2}'],
        "tool_calls",
    )


@pytest.mark.full
def test_anthropics_client_gets_a_long_call_in_pieces(qwen3):
    client = anthropic.Anthropic(base_url=qwen3.url, api_key="none")
    with client.messages.stream(
        model="any",
        messages=replies.HELLO,
        max_tokens=2000,
        tools=[ANTHROPIC_TOOL],
        extra_body=qwen3.say(*LONG_CALL),
    ) as stream:
        pieces = [event.partial_json for event in stream if event.type == "input_json"]
        message = stream.get_final_message()
    assert (len(pieces) > 4, "".join(pieces)) == (True, ARGUMENTS)
    assert (message.content[0].input, message.stop_reason) == (
        {"city": CITY},
        "tool_use",
    )


@pytest.mark.full
def test_responses_streams_a_functions_arguments_and_a_custom_tools_text(qwen3):
    tools = [FORECAST, {"type": "custom", "name": "patch"}]
    pieces = [*LONG_CALL, *call("patch", input=CITY)]
    whole, events = both_ways(qwen3, *pieces, tools=tools)
    function, custom = whole["output"]
    for text, expected, kind in (
        (function["arguments"], ARGUMENTS, "arguments.delta"),
        (custom["input"], CITY, "input.delta"),
    ):
        deltas = deltas_of(events, kind)
        assert (text, "".join(deltas), len(deltas) > 4) == (expected, expected, True)


@pytest.mark.full
def test_our_client_gives_whole_calls_only(qwen3):
    with drystream.Client(qwen3.url) as client:
        say = qwen3.say(*LONG_CALL, *UNREADABLE)
        made, finish = client.chat(replies.HELLO, tools=[WEATHER], **say)
    assert (made.name, made.arguments) == ("weather", {"city": CITY})
    assert finish.reason == "length"
    assert "cannot be read, and a part of that call had been sent" in finish.warnings[0]


@pytest.mark.full
@pytest.mark.parametrize(
    ("pieces", "limit"),
    [(LONG_CALL, CUT_OFF), (UNREADABLE, 2000)],
    ids=["cut", "spoilt"],
)
def test_a_long_call_that_goes_wrong_can_be_run_on_no_route(qwen3, pieces, limit):
    body = {"tools": [WEATHER], "max_tokens": limit} | qwen3.say(*pieces)
    reply = replies.chat(qwen3, True, **body)
    ((_, sent),) = reply["tool_calls"]
    assert ARGUMENTS.removesuffix("}").startswith(sent)
    assert (reply["finish_reason"], reply["content"]) == ("length", "")
    assert reply == replies.chat(qwen3, False, **body)
    assert reply == replies.message(qwen3, True, **body)
    assert replies.message(qwen3, False, **body) == reply | {"tool_calls": []}

    whole, _ = both_ways(qwen3, *pieces, tools=[FORECAST], max_output_tokens=limit)
    (item,) = whole["output"]
    assert (whole["status"], item["status"]) == ("incomplete", "incomplete")
    assert item["arguments"] == sent


@pytest.mark.full
def test_a_part_of_a_custom_tools_text_is_never_a_call(qwen3):
    pieces = call("patch", input=CITY)
    tools = [{"type": "custom", "name": "patch"}]
    whole, events = both_ways(qwen3, *pieces, tools=tools, max_output_tokens=CUT_OFF)
    assert (whole["output"], whole["status"]) == ([], "incomplete")
    assert deltas_of(events, "input.delta")

    tools = [{"type": "custom", "custom": {"name": "patch"}}]
    reply = replies.chat(
        qwen3, True, tools=tools, max_tokens=CUT_OFF, **qwen3.say(*pieces)
    )
    assert (reply["tool_calls"], reply["finish_reason"]) == ([], "length")


@pytest.mark.full
def test_a_long_call_that_breaks_a_strict_schema_is_left_open(qwen3):
    days = {"type": "array", "items": {"type": "integer"}, "uniqueItems": True}
    schema = {
        "type": "object",
        "properties": {"city": {"type": "string"}, "days": days},
    }
    function = {"name": "weather", "parameters": schema, "strict": True}
    body = {
        "messages": replies.HELLO,
        "tools": [{"type": "function", "function": function}],
    }
    arguments = json.dumps({"city": "Oslo " * 350, "days": [1, 1]})
    body |= qwen3.say(*call("weather", **json.loads(arguments)))
    reply = replies.chat(qwen3, True, **body)
    ((_, sent),) = reply["tool_calls"]
    assert (arguments[:-1].startswith(sent), reply["finish_reason"]) == (True, "length")
    whole = qwen3.post(CHAT, **body)
    assert replies.joined_calls([whole["choices"][0]["message"]]) == [["weather", sent]]
    assert "breaks uniqueItems" in whole["warnings"][0]


@pytest.mark.full
def test_a_banned_phrase_does_not_hold_a_long_call_back(qwen3):
    body = {"messages": replies.HELLO, "tools": [WEATHER], "banned_strings": ['7 \\"']}
    chunks = qwen3.stream(CHAT, **body, max_tokens=CUT_OFF, **qwen3.say(*LONG_CALL))
    parts = [chunk["choices"][0]["delta"] for chunk in chunks]
    ((_, sent),) = replies.joined_calls(parts)
    assert ARGUMENTS.startswith(sent)
    assert sum("tool_calls" in part for part in parts) > 1


def test_a_call_to_an_unknown_tool_comes_back_with_a_warning(qwen3):
    pieces = call("clock", zone="CET")
    for ask in (replies.chat, replies.message):
        reply = ask(qwen3, True, tools=[WEATHER], **qwen3.say(*pieces))
        assert reply["tool_calls"] == [["clock", {"zone": "CET"}]]
    whole, _ = both_ways(qwen3, *pieces, tools=[FORECAST])
    assert whole["output"][0]["name"] == "clock"
    assert whole["warnings"] == [
        'tools: the model called "clock", which is not among them'
    ]
