"""`/v1/responses` through the real engine.

`tests/unit/gateway/dialects/test_responses.py` has how its input becomes a chat.
"""

import json

import openai
import pytest
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import BaseModel, TypeAdapter

from harness.tiny_models.models import WEATHER

ROUTE = "/v1/responses"
FORECAST = {"type": "function"} | WEATHER["function"]
THOUGHT = ["<think>", "\nLook it up.\n", "</think>", "\n\n"]
TEXT_EVENTS = ["content_part.added", "{}.delta", "{}.done", "content_part.done"]


def call(name, **arguments):
    return [
        "<tool_call>",
        f"\n{json.dumps({'name': name, 'arguments': arguments})}\n",
        "</tool_call>",
    ]


def without_ids(output):
    return [
        {key: value for key, value in item.items() if key not in ("id", "call_id")}
        for item in output
    ]


def both_ways(server, *pieces, **body):
    """The whole response, once it and the stream have been checked.

    They are checked against OpenAI's types and against each other.
    """
    body = {"input": "Hello"} | body | server.say(*pieces)
    whole, events = server.post(ROUTE, **body), server.stream(ROUTE, **body)
    Response.model_validate(whole)
    TypeAdapter(list[ResponseStreamEvent]).validate_python(events)
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    streamed = events[-1]["response"]
    assert streamed["output"] == [
        event["item"]
        for event in events
        if event["type"] == "response.output_item.done"
    ]
    assert without_ids(streamed["output"]) == without_ids(whole["output"])
    assert (streamed["status"], events[-1].get("warnings")) == (
        whole["status"],
        whole.get("warnings"),
    )
    return whole, events


def test_a_thought_a_text_and_a_call_come_in_openais_order(qwen3):
    pieces = [*THOUGHT, "One moment.", *call("weather", city="Tromsø")]
    whole, events = both_ways(
        qwen3, *pieces, tools=[FORECAST], instructions="Be brief."
    )
    thought, message, function = whole["output"]
    assert thought["content"][0]["text"].strip() == "Look it up."
    assert message["content"][0]["text"] == "One moment."
    assert (function["name"], json.loads(function["arguments"])) == (
        "weather",
        {"city": "Tromsø"},
    )
    assert "warnings" not in whole

    kinds = [event["type"].removeprefix("response.") for event in events]
    kinds[2:] = [kind for kind in kinds[2:] if kind != "in_progress"]  # keep-alives
    assert [kind for index, kind in enumerate(kinds) if kind != kinds[index - 1]] == [
        *("created", "in_progress"),
        *(
            "output_item.added",
            *(kind.format("reasoning_text") for kind in TEXT_EVENTS),
            "output_item.done",
        ),
        *(
            "output_item.added",
            *(kind.format("output_text") for kind in TEXT_EVENTS),
            "output_item.done",
        ),
        *(
            "output_item.added",
            "function_call_arguments.delta",
            "function_call_arguments.done",
            "output_item.done",
        ),
        "completed",
    ]
    assert (
        "".join(
            event["delta"]
            for event in events
            if event["type"] == "response.output_text.delta"
        )
        == "One moment."
    )

    usage = whole["usage"]
    assert usage["output_tokens"] == len(qwen3.model.tokens(pieces)) + 1
    assert usage["output_tokens_details"]["reasoning_tokens"] == len(
        qwen3.model.tokens(THOUGHT[1:2])
    )
    assert usage["total_tokens"] == usage["input_tokens"] + usage["output_tokens"]
    assert events[-1]["response"]["usage"]["input_tokens_details"]["cached_tokens"] > 0


def test_namespaces_and_custom_tools_reach_the_model_and_hosted_ones_do_not(qwen3):
    tools = [
        {
            "type": "namespace",
            "name": "sky",
            "description": "Above.",
            "tools": [FORECAST],
        },
        {"type": "custom", "name": "patch"},
        {"type": "web_search"},
    ]
    whole, _ = both_ways(
        qwen3, *call("weather"), *call("patch", input='a\n"b"'), tools=tools, store=True
    )
    function, custom = without_ids(whole["output"])
    done = {"status": "completed"}
    assert (
        function
        == {
            "type": "function_call",
            "namespace": "sky",
            "name": "weather",
            "arguments": "{}",
        }
        | done
    )
    assert (
        custom
        == {"type": "custom_tool_call", "name": "patch", "input": 'a\n"b"'} | done
    )
    assert [warning.partition(":")[0] for warning in whole["warnings"]] == [
        "tools",
        "store",
    ]


@pytest.mark.parametrize("limit", [0, 2])
def test_a_reply_that_is_cut_off_is_incomplete(qwen3, limit):
    whole, events = both_ways(qwen3, "One two three four", max_output_tokens=limit)
    assert (events[-1]["type"], whole["incomplete_details"]) == (
        "response.incomplete",
        {"reason": "max_output_tokens"},
    )
    assert [item["status"] for item in whole["output"]] == ["incomplete"] * bool(limit)
    assert whole["usage"]["output_tokens"] == limit


def test_a_stream_that_breaks_ends_with_a_failed_response(qwen3):
    too_slow = {"grammar": "root ::= root root | [^\\n]", "max_output_tokens": 200}
    events = qwen3.stream(
        ROUTE, input="Hello", **too_slow, **qwen3.say("a", repeat=True)
    )
    TypeAdapter(list[ResponseStreamEvent]).validate_python(events)
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    assert [event["type"] for event in events[-2:]] == ["error", "response.failed"]
    assert "fast enough" in events[-1]["response"]["error"]["message"]


def test_the_sdk_runs_a_tool_loop_with_a_typed_answer(qwen3):
    class Answer(BaseModel):
        wet: bool

    client = openai.OpenAI(base_url=f"{qwen3.url}/v1", api_key="unused")
    question = {"role": "user", "content": "Is it wet?"}
    script = {
        "Is it wet?": [*THOUGHT, *call("weather", city="Lima")],
        "drizzle": ['{"wet":true', "Oh, and"],
    }
    with qwen3.answering(script) as prompts:
        with client.responses.stream(
            model="any", input=[question], tools=[FORECAST]
        ) as stream:
            output = stream.get_final_response().output
        result = {
            "type": "function_call_output",
            "call_id": output[-1].call_id,
            "output": "drizzle",
        }
        history = [question, *output, result]
        answer = client.responses.parse(
            model="any",
            input=history,
            tools=[FORECAST],
            text_format=Answer,
            temperature=0,
        )
        assert "Look it up." in prompts()[-1]
    assert answer.output_parsed == Answer(wet=True)


@pytest.mark.parametrize(
    ("field", "body"),
    [
        ("previous_response_id", {"previous_response_id": "resp_1"}),
        ("input[0]", {"input": [{"type": "item_reference", "id": "msg_1"}]}),
        (
            "input[0].content[0]",
            {
                "input": [
                    {
                        "role": "user",
                        "content": [{"type": "input_image", "image_url": "a"}],
                    }
                ]
            },
        ),
        ("input", {"input": [{"role": "user", "content": "a"}] * 2049}),
        (
            "text.format",
            {
                "text": {
                    "format": {"type": "json_schema", "schema": {"type": "mystery"}}
                }
            },
        ),
    ],
)
def test_a_refusal_names_this_routes_field(qwen3, field, body):
    response = qwen3.http.post(ROUTE, json={"input": "Hello", "stream": True} | body)
    error = response.json()["error"]
    assert (response.status_code, error["param"]) == (400, field)
    assert error["message"].startswith(f"{field}: ")
