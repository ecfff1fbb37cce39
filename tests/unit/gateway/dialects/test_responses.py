"""How a request of the Responses API becomes a chat."""

import pytest

from drystream.errors import RequestError
from drystream.gateway.dialects.responses.request import ResponsesRequest
from drystream.gateway.http.validation import validate_body
from harness.inputs.chats import assistant, call, result, user

FIND = {"type": "function", "name": "find"}
PATCH = {
    "type": "custom",
    "name": "patch",
    "format": {"type": "grammar", "syntax": "lark", "definition": "start: X"},
}


def namespace(name, *tools):
    return {
        "type": "namespace",
        "name": name,
        "description": f"All about {name}.",
        "tools": list(tools),
    }


def read(**body):
    """The chat, and the warnings."""
    fields = validate_body({"input": "Go"} | body, ResponsesRequest)
    return fields.to_request().source, [warning.text for warning in fields.warnings({})]


def names(chat):
    return [tool["function"]["name"] for tool in chat.tools]


def test_the_items_of_one_reply_become_one_message():
    chat, warnings = read(
        instructions="Be brief.",
        tools=[FIND, {"type": "custom", "name": "patch"}],
        input=[
            {
                "role": "developer",
                "content": [{"type": "input_text", "text": "Use metric."}],
            },
            user("Go"),
            {
                "type": "reasoning",
                "summary": [{"text": "Short."}],
                "content": [{"text": "Long."}],
            },
            {
                "type": "message",
                "role": "assistant",
                "content": [{"type": "output_text", "text": "Wait."}],
            },
            {
                "type": "function_call",
                "call_id": "a",
                "name": "find",
                "arguments": '{"n": 1}',
            },
            {
                "type": "reasoning",
                "summary": [{"text": "More."}],
                "content": None,
                "encrypted_content": None,
            },
            {
                "type": "custom_tool_call",
                "call_id": "b",
                "name": "patch",
                "input": "+x",
            },
            {"type": "function_call_output", "call_id": "a", "output": "one"},
            {
                "type": "custom_tool_call_output",
                "call_id": "b",
                "output": [{"type": "input_text", "text": "two"}],
            },
            assistant("Done."),
            assistant("Really."),
            {"type": "reasoning", "summary": []},
            user("Again"),
        ],
    )
    assert chat.messages == [
        {"role": "system", "content": "Be brief."},
        {"role": "developer", "content": "Use metric."},
        user("Go"),
        assistant(
            "Wait.",
            call("a", "find", {"n": 1}),
            call("b", "patch", {"input": "+x"}),
            thought="Long.\n\nMore.",
        ),
        result("a", "one"),
        result("b", "two"),
        assistant("Done."),
        assistant("Really."),
        user("Again"),
    ]
    assert warnings == []


def test_a_namespace_shows_in_a_name_only_where_two_would_clash():
    tools = [FIND, namespace("mcp__web__", FIND, {"type": "function", "name": "open"})]
    past = {"type": "function_call", "namespace": "mcp__web__", "name": "find"}
    chat, _ = read(
        tools=tools, input=[past], tool_choice={"type": "function", "name": "open"}
    )
    assert names(chat) == ["find", "mcp__web__find", "open"]
    assert chat.messages[0]["tool_calls"][0]["function"]["name"] == "mcp__web__find"
    assert (chat.tool_choice, chat.required_tool) == ("required", "open")
    descriptions = [tool["function"]["description"] for tool in chat.tools[1:]]
    assert descriptions == [
        "Namespace: mcp__web__. All about mcp__web__.",
        "Namespace: mcp__web__.",
    ]


def test_allowed_tools_narrow_the_list_and_items_add_to_it():
    added = {
        "type": "additional_tools",
        "role": "developer",
        "tools": [namespace("files", PATCH)],
    }
    choice = {
        "type": "allowed_tools",
        "mode": "required",
        "tools": [{"type": "namespace", "name": "files"}],
    }
    chat, _ = read(tools=[FIND], input=[added, user("Go")], tool_choice=choice)
    assert (names(chat), chat.tool_choice) == (["patch"], "required")
    assert "start: X" in chat.tools[0]["function"]["description"]


@pytest.mark.parametrize(
    ("body", "fields"),
    [
        (
            {
                "store": False,
                "include": ["reasoning.encrypted_content"],
                "text": {"verbosity": "medium"},
            },
            [],
        ),
        ({"store": True, "truncation": "auto"}, ["store", "truncation"]),
        ({"include": ["message.output_text.logprobs"]}, ["include"]),
        (
            {
                "tools": [FIND],
                "input": [{"type": "additional_tools", "tools": [FIND]}, user("Go")],
            },
            [],
        ),
        ({"tools": [PATCH]}, []),
        (
            {"tools": [{"type": "web_search"}], "tool_choice": "required"},
            ["tools", "tool_choice"],
        ),
        ({"tools": [FIND], "tool_choice": {"type": "file_search"}}, ["tool_choice"]),
        (
            {"input": [{"type": "mcp_call", "name": 1, "output": {}}, user("Go")]},
            ["input"],
        ),
        (
            {
                "input": [
                    {
                        "type": "function_call_output",
                        "output": [{"type": "input_file"}],
                    }
                ]
            },
            ["input"],
        ),
        (
            {"input": [{"type": "function_call", "name": "find", "arguments": "{"}]},
            ["input"],
        ),
    ],
)
def test_what_has_no_effect_is_named(body, fields):
    assert [warning.partition(":")[0] for warning in read(**body)[1]] == fields


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({"conversation": "conv_1"}, "conversation"),
        ({"background": True}, "background"),
        ({"input": []}, "input"),
        ({"input": [{"content": "a"}]}, "input[0]"),
        ({"input": [{"type": ["message"]}]}, "input[0].type"),
        ({"max_output_tokens": -5}, "max_output_tokens"),
        ({"n": 2}, "n"),
        ({"tools": [FIND, FIND]}, "tools"),
        ({"tools": [{"type": "function", "function": {"name": "find"}}]}, "tools[0]"),
        ({"tools": [FIND | {"name": "a b"}]}, "tools"),
        ({"tools": [FIND | {"parameters": 3}]}, "tools[0].parameters"),
        ({"tools": [{"type": "namespace", "name": "a", "tools": 3}]}, "tools[0].tools"),
        ({"tools": [namespace("n" * 129, FIND)]}, "tools[0].name"),
        ({"tool_choice": "sometimes"}, "tool_choice"),
        ({"tool_choice": {"type": "function", "name": "absent"}}, "tool_choice"),
        ({"text": {"format": {"type": "json_schema"}}}, "text.format"),
    ],
)
def test_bad_input_is_refused_by_name(body, field):
    with pytest.raises(RequestError) as raised:
        read(**body)
    assert raised.value.field == field
