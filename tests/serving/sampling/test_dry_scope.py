"""`dry_scope` from HTTP through the real engine."""

import re

import pytest

from harness.clients import replies
from harness.data import cases, first_of_each_model
from harness.tiny_models.models import WEATHER

CHAT = "/v1/chat/completions"
PATH = "/srv/app/services/invoices/total_invoice_loader.py"
LINE = "The old ferry waits by the river until the lamps come on.\n"
# Any repeat of three tokens now outweighs the puppet.
FIERCE = {"dry_multiplier": 1e6, "dry_allowed_length": 3, "dry_sequence_breakers": []}


def complete(server, prompt, **fields):
    return server.post("/completion", prompt=prompt, temperature=0, **fields)["content"]


def test_a_real_model_copies_a_path_under_reply_and_spoils_it_under_all(smol):
    prompt = f"The file is {PATH}. To delete it, run: rm /srv"
    rest = PATH.removeprefix("/srv")
    assert complete(smol, prompt, n_predict=20, dry_scope="reply").startswith(rest)
    assert not complete(smol, prompt, n_predict=20, dry_scope="all").startswith(rest)


@pytest.mark.full
def test_a_real_model_stops_going_round_on_a_line_of_its_prompt(smol):
    assert complete(smol, LINE * 3, n_predict=70, dry_multiplier=0).startswith(LINE * 5)
    reply = complete(smol, LINE * 3, n_predict=70, dry_scope="reply")
    assert reply.startswith(LINE * 3)
    assert not reply.startswith(LINE * 4)


def test_props_show_the_setting_and_replies_the_scope_that_ran(smol):
    assert smol.props()["default_generation_settings"]["params"]["dry_scope"] == "auto"
    plain = smol.post("/completion", prompt="a", n_predict=1)
    assert plain["generation_settings"]["dry_scope"] == plain["dry_scope"] == "all"
    for route, body in replies.ASKING.items():
        body = body | {"max_tokens": 1, "json_schema": {"type": "string"}}
        streamed = [event.get("dry_scope") for event in smol.stream(route, **body)]
        assert [smol.post(route, **body)["dry_scope"]] == list(filter(None, streamed))
        assert "reply" in streamed


def test_by_default_a_path_is_copied_into_a_schema(smol):
    prompt = f'The file is "{PATH}". Again, the file is '
    fields = {"n_predict": 30, "json_schema": {"type": "string"}}
    assert PATH in complete(smol, prompt, **fields)
    assert PATH not in complete(smol, prompt, **fields, dry_scope="all")


def test_the_answer_may_quote_the_thought_but_not_itself(qwen3):
    idea = "seven green bottles on a wall"

    def answer(text, scope):
        say = qwen3.say("<think>", idea, "</think>", text)
        return replies.chat(
            qwen3, True, **FIERCE, dry_scope=scope, max_tokens=40, **say
        )["content"]

    assert answer(idea, "reply") == idea != answer(idea, "all")
    loop = " ten brown jugs by a door" * 2
    assert answer(loop, "reply") != loop.strip()


def _first_call_of_each_model():
    calling = [
        case
        for case in cases("families") + cases("calls")
        if case["expect"]["tool_calls"]
    ]
    return first_of_each_model(calling)


@pytest.mark.parametrize(
    ("server", "case"),
    [
        pytest.param(
            {"qwen3.5": "pieces"}.get(case["model"], case["model"]),
            case,
            id=case["model"],
        )
        for case in _first_call_of_each_model()
    ],
    indirect=["server"],
)
def test_nothing_is_penalised_inside_a_familys_call(server, case):
    def acts_at_the_end_of_the_call(scope):
        body = (
            {"messages": replies.HELLO}
            | replies.case_request(case)
            | server.say(*case["say"])
        )
        dry = {
            "dry_multiplier": 1,
            "dry_allowed_length": 0,
            "dry_scope": scope,
            "dry_trace": True,
        }
        reply = server.post(CHAT, **body, **dry, max_tokens=400)
        # The last two tokens are the end of the turn and, at most, the call's closer.
        # DeepSeek's closers take more.
        closers = re.findall("</｜DSML｜invoke>[^=]*$", case["say"][-1])
        inside = reply["usage"]["total_tokens"] - 3 - len(server.model.tokens(closers))
        return inside in [
            entry["position"] for entry in reply["choices"][0]["dry_trace"]
        ]

    assert acts_at_the_end_of_the_call("all")
    assert not acts_at_the_end_of_the_call("reply")


def test_a_file_of_repeats_comes_through_a_call_and_all_is_warned_of(qwen3):
    city = "la " * 12
    say = qwen3.say(
        "<tool_call>",
        f'{{"name": "weather", "arguments": {{"city": "{city}"}}}}',
        "</tool_call>",
    )
    body = (
        {"messages": replies.HELLO, "tools": [WEATHER], "max_tokens": 40} | FIERCE | say
    )
    assert replies.chat(qwen3, True, **body)["tool_calls"] == [
        ["weather", {"city": city}]
    ]
    assert "warnings" not in qwen3.post(CHAT, **body)

    spoilt = qwen3.post(CHAT, **body, dry_scope="all")
    assert "tool_calls" not in spoilt["choices"][0]["message"]
    (warning,) = spoilt["warnings"]
    assert warning.startswith("dry_scope: ")
    assert '"auto"' in warning
    assert "warnings" not in qwen3.post(
        CHAT,
        **body
        | {"dry_multiplier": 0, "dry_allowed_length": 2, "dry_sequence_breakers": None},
    )
