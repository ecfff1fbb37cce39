"""`on_loop` and `repetition_detection`, from HTTP through the real engine."""

import json

import pytest

from harness.clients import replies
from harness.inputs.chats import assistant, call, result, user
from harness.servers.server import eventually
from harness.tiny_models.models import WEATHER
from tests.serving.output.test_restrictions import otherwise

CHAT = "/v1/chat/completions"
LINE = "The ferry waits by the river until the lamps come on.\n"
COPIES = LINE * 5
"""These pass, and a sixth is a loop."""


def asked(server, **body):
    """The reply and its warnings. They must be the same streamed and whole."""
    body = {"messages": replies.HELLO} | body
    whole = server.post(CHAT, **body)
    chunks = server.stream(CHAT, **body)
    assert replies.joined_chat(chunks) == replies.joined_chat([whole])
    assert chunks[-1].get("warnings") == whole.get("warnings")
    return replies.joined_chat([whole]), whole.get("warnings", [])


def calling(city):
    arguments = json.dumps({"name": "weather", "arguments": {"city": city}})
    return "<tool_call>", arguments, "</tool_call>"


def test_a_loop_is_ignored_by_default(qwen3):
    assert qwen3.props()["default_generation_settings"]["params"]["on_loop"] == "ignore"
    assert replies.chat(qwen3, False, **qwen3.say(LINE * 9))["content"] == LINE * 9


def test_stop_ends_a_thought_and_says_where(qwen3):
    say = qwen3.say("<think>", LINE * 9, "</think>", "Yes")
    reply, warnings = asked(qwen3, on_loop="stop", **say)
    assert (reply["reasoning"].strip(), reply["content"]) == (COPIES.strip(), "")
    assert reply["finish_reason"] == "length"
    position = 1 + len(qwen3.model.tokens([COPIES]))
    assert warnings == [
        f"on_loop: a thought looped at token {position}, after "
        f"{len(COPIES) - 1} characters of reasoning, so the reply ends there"
    ]


def test_recover_closes_a_thought_so_that_the_answer_follows(qwen3):
    def closed():
        return qwen3.metric("ray_drystream_loops_total", action="closed")

    before = closed()
    say = qwen3.say("<think>", LINE * 6, "It is four.")
    reply, (warning,) = asked(qwen3, on_loop="recover", **say)
    assert reply["reasoning"].strip() == COPIES.strip()
    assert reply["content"].endswith("come on.\nIt is four.")
    assert reply["finish_reason"] == "stop"
    assert warning.endswith("so the thought was closed")
    eventually(lambda: closed() == before + 2)


@pytest.mark.parametrize(
    ("route", "ending"),
    [
        ("/completion", '"stop_type": "limit"'),
        ("/v1/completions", '"finish_reason": "length"'),
        (CHAT, '"finish_reason": "length"'),
        ("/v1/messages", '"stop_reason": "max_tokens"'),
        ("/v1/responses", '"reason": "max_output_tokens"'),
    ],
)
def test_stop_ends_an_answer_as_a_length_limit_would(qwen3, route, ending):
    body = replies.ASKING[route] | qwen3.say(LINE, repeat=True) | {"on_loop": "stop"}
    whole = json.dumps(qwen3.post(route, **body))
    assert json.dumps(COPIES) in whole
    for reply in (whole, json.dumps(qwen3.stream(route, **body))):
        assert ending in reply
        assert "on_loop: the answer looped at token" in reply


@pytest.mark.parametrize("dry", [{}, {"dry_multiplier": 0.8, "dry_base": 1}])
def test_recover_bans_the_next_copy_of_an_answer(qwen3, dry):
    say = qwen3.say(LINE * 6, "Goodbye.") | otherwise(qwen3, "No")
    reply, (warning,) = asked(qwen3, on_loop="recover", **dry, **say)
    assert reply["content"] == COPIES + LINE.replace("The", "No") + "Goodbye."
    assert reply["finish_reason"] == "stop"
    assert f"after {len(COPIES)} characters of text, so the model had to" in warning


def test_recover_ends_an_answer_that_keeps_looping(qwen3):
    say = qwen3.say(LINE, repeat=True) | otherwise(qwen3, "No")
    reply, warnings = asked(qwen3, on_loop="recover", **say)
    assert reply["finish_reason"] == "length"
    assert [warning.rpartition(", ")[2] for warning in warnings] == [
        *["so the model had to go on differently"] * 3,
        "so the reply ends there",
    ]


def test_recover_keeps_to_a_grammar(qwen3):
    grammar = 'root ::= (("The" | "One") " ferry" [a-z ]+ ".\\n")+'
    say = qwen3.say(LINE * 6)
    say["logit_bias"] = {qwen3.model.id("No"): 100, qwen3.model.id("One"): 50}
    reply, _ = asked(qwen3, on_loop="recover", grammar=grammar, **say)
    assert reply["content"] == COPIES + LINE.replace("The", "One")


def test_each_choice_has_its_own_warning(qwen3):
    say = qwen3.say(LINE, repeat=True, n=2)
    reply = qwen3.post("/v1/completions", prompt="Say", on_loop="stop", **say)
    assert [choice["text"] for choice in reply["choices"]] == [COPIES] * 2
    assert {each.split(" of ")[1][:8] for each in reply["warnings"]} == {
        "choice 0",
        "choice 1",
    }


def test_stop_never_makes_a_looping_call(qwen3):
    say = qwen3.say("Well.", *calling(LINE * 9))
    reply, (warning,) = asked(qwen3, on_loop="stop", tools=[WEATHER], **say)
    assert (reply["content"], reply["tool_calls"]) == ("Well.", [])
    assert reply["finish_reason"] == "length"
    assert warning.startswith("on_loop: a call looped")


def test_recover_draws_a_held_call_again(qwen3):
    """From where it began to repeat. The model's second choice there ends the call."""
    start = '{"name": "weather", "arguments": {"city": "It is dry. It is a cold night.'
    say = qwen3.say("<tool_call>", start, " It is a cold night." * 15)
    say["logit_bias"] = {
        qwen3.model.id('"}'): 100,
        qwen3.model.id("}"): 75,
        qwen3.model.id("</tool_call>"): 50,
        qwen3.model.end_token: 25,
    }
    reply, (warning,) = asked(
        qwen3, on_loop="recover", tools=[WEATHER], tool_choice="required", **say
    )
    assert reply["tool_calls"] == [
        ["weather", {"city": "It is dry. It is a cold night."}]
    ]
    assert warning.startswith("on_loop: a call looped")
    assert warning.endswith("so the model had to go on differently")


def test_recover_ends_a_call_that_is_partly_sent_and_leaves_it_unfinished(qwen3):
    long_start = " ".join(map(str, range(120)))
    say = qwen3.say(*calling(f"{long_start}. {LINE * 30}"))
    reply, warnings = asked(qwen3, on_loop="recover", tools=[WEATHER], **say)
    ((_, arguments),) = reply["tool_calls"]
    assert isinstance(arguments, str), "they must not be valid JSON"
    assert reply["finish_reason"] == "length"
    assert [each.rpartition(", ")[2] for each in warnings] == [
        "so the reply ends there"
    ]


@pytest.mark.parametrize(
    ("on_loop", "finish"), [("stop", "length"), ("recover", "tool_calls")]
)
def test_a_fourth_equal_call_is_not_made(qwen3, on_loop, finish):
    city = "Newcastle upon Tyne, England"
    say = qwen3.say(*calling(city) * 4)
    say["logit_bias"] = {qwen3.model.end_token: 100}
    reply, (warning,) = asked(qwen3, on_loop=on_loop, tools=[WEATHER], **say)
    assert reply["tool_calls"] == [["weather", {"city": city}]] * 3
    assert reply["finish_reason"] == finish
    assert warning.startswith("on_loop: a call looped")


def stuck_agent(turns):
    exchange = [
        assistant("", call("a", "weather", '{"city": "Oslo"}')),
        result("a", "The service is down."),
    ]
    return {"messages": [user("Is it cold?"), *exchange * turns], "tools": [WEATHER]}


def test_stop_warns_of_a_call_that_keeps_getting_the_same_result(qwen3):
    say = qwen3.say(*calling("Oslo"))
    reply, (warning,) = asked(qwen3, on_loop="stop", **stuck_agent(3), **say)
    assert reply["tool_calls"] == [["weather", {"city": "Oslo"}]]
    assert warning.endswith("and it was let through")
    assert asked(qwen3, on_loop="stop", **stuck_agent(2), **say) == (reply, [])


@pytest.mark.parametrize("ask", [replies.chat, replies.message])
def test_recover_keeps_the_model_from_making_that_call_once_more(qwen3, ask):
    def calls(city):
        say = qwen3.say("I will try.", *calling(city)) | otherwise(qwen3, " No")
        reply = ask(qwen3, True, on_loop="recover", **stuck_agent(3), **say)
        return reply["tool_calls"]

    assert calls("Oslo") == []
    assert calls("Rome") == [["weather", {"city": "Rome"}]]


def test_vllms_repetition_detection(qwen3):
    say = qwen3.say(" one", " two", repeat=True)
    limit = {"max_pattern_size": 4, "min_pattern_size": 2, "min_count": 3}
    reply, (warning,) = asked(qwen3, repetition_detection=limit, **say)
    assert (reply["content"], reply["finish_reason"]) == (" one two" * 3, "length")
    assert warning.startswith("repetition_detection: a pattern reached min_count")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"on_loop": "abort"}, '"abort"'),
        ({"repetition_detection": {"max_pattern_size": 4}}, "at least 2, not 0"),
        ({"repetition_detection": {"min_pattern_size": 4}}, "min_pattern_size is 4"),
    ],
)
def test_bad_values_are_named(qwen3, fields, message):
    response = qwen3.http.post("/completion", json={"prompt": "Say"} | fields)
    assert response.status_code == 400
    assert message in response.json()["error"]["message"]
