"""What the dialects make of the parts of a history that no template takes."""

import pytest

from drystream.errors import RequestError
from drystream.gateway.dialects.anthropic.request import MessagesRequest
from drystream.gateway.dialects.openai.chat import ChatRequest
from drystream.gateway.http.validation import validate_body
from harness.inputs.chats import assistant, call, result, user

BILLING = "x-anthropic-billing-header: cc_version=9.9.9; cch=12ab3;"


def read(schema, *messages, **body):
    fields = validate_body({"messages": list(messages)} | body, schema)
    return fields.to_chat(), [warning.text for warning in fields.warnings({})]


def text(words):
    return {"type": "text", "text": words}


@pytest.mark.parametrize(
    ("sent", "shown"),
    [
        ('{"query": ', '{"query": '),
        ("[1]", "[1]"),
        ('"a"', '"a"'),
        ("null", "null"),
        ([1], "[1]"),
        (3, "3"),
    ],
)
def test_arguments_that_are_no_object_stay_as_text(sent, shown):
    use = {"type": "tool_use", "id": "1", "name": "find", "input": sent}
    for schema, message in (
        (ChatRequest, assistant("", call("1", "find", sent))),
        (MessagesRequest, assistant([use])),
    ):
        chat, warnings = read(schema, message)
        assert chat.messages == [
            assistant("", call("1", "find", {"invalid_arguments": shown}))
        ]
        assert len(warnings) == 1


@pytest.mark.parametrize("kind", ["document", "search_result", "something_new"])
def test_any_other_part_of_a_result_becomes_a_note_in_its_place(kind):
    parts = [
        text("Before."),
        {"type": kind, "data": "AAAA"},
        {"type": kind},
        text("After."),
    ]
    block = {"type": "tool_result", "tool_use_id": "1", "content": parts}
    for schema, message in (
        (ChatRequest, result("1", parts)),
        (MessagesRequest, user([block])),
    ):
        chat, warnings = read(schema, message)
        before, note, _, after = chat.messages[0]["content"].split("\n")
        assert (before, after, kind in note, "AAAA" in note) == (
            "Before.",
            "After.",
            True,
            False,
        )
        assert len(warnings) == 1
        with pytest.raises(RequestError, match=kind):
            read(schema, user(parts))


@pytest.mark.parametrize(
    "system",
    [
        f"{BILLING}\nBe brief.",
        f"{BILLING}\r\n\nBe brief.",
        [text(BILLING), text("Be brief.")],
        [text("Be brief."), text(BILLING)],
    ],
)
def test_the_billing_line_leaves_a_system_message_and_no_other(system):
    expected = [{"role": "system", "content": "Be brief."}, user(BILLING)]
    assert read(MessagesRequest, user(BILLING), system=system)[0].messages == expected
    for schema in (MessagesRequest, ChatRequest):
        assert (
            read(schema, {"role": "system", "content": system}, user(BILLING))[
                0
            ].messages
            == expected
        )


def test_a_system_message_may_quote_the_billing_line():
    quoting = {"role": "system", "content": f"The log says:\n{BILLING}"}
    assert read(ChatRequest, quoting)[0].messages == [quoting]


def test_a_server_tools_blocks_are_left_out():
    searched = [
        {"type": "server_tool_use", "input": {}},
        {"type": "web_search_tool_result", "content": {"error": 1}},
    ]
    chat, warnings = read(MessagesRequest, assistant([*searched, text("Found.")]))
    assert (chat.messages, len(warnings)) == ([assistant("Found.")], 2)


def test_a_turn_can_add_and_remove_tools():
    defined = {
        "type": "tool_definition",
        "definition": {"name": "late", "input_schema": {"type": "object"}},
    }
    changes = [
        {"type": "tool_addition", "tool": defined},
        {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "early"}},
    ]
    chat, _ = read(
        MessagesRequest,
        user("Go"),
        {"role": "system", "content": changes},
        tools=[{"name": "early"}],
    )
    assert [tool["function"]["name"] for tool in chat.tools] == ["early", "late"]
    assert chat.messages[-1]["content"] == (
        '[The tool "late" is now available.]\n'
        '[The tool "early" is no longer available.]'
    )
