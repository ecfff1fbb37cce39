"""Where `warnings` goes in each dialect.

`tests/unit/gateway/dialects/test_warnings.py` has which fields get one.
"""

import anthropic
import openai
import pytest

from harness.clients.clients import ROUTINE_FIELDS
from harness.clients.replies import ASKING, HELLO

ROUTES = ["/completion", "/v1/completions", "/v1/chat/completions", "/v1/messages"]
PLAIN = {"prompt": "Say", "max_tokens": 2}
IDLE = {"dry_multiplier": 0.8, "dry_penalty_last_n": 0, "dry_multipler": 0.8}
WARNINGS = [
    (
        "dry_multiplier: it had no effect, because dry_penalty_last_n is 0, "
        "which turns DRY off; -1 looks at every token"
    ),
    (
        '"dry_multipler": it had no effect, because this route has no such field; '
        "did you mean dry_multiplier?"
    ),
]


def streamed_warnings(events):
    return [event["warnings"] for event in events if "warnings" in event]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("max_tokens", [0, 2])
def test_warnings_come_once_whole_and_streamed(qwen3, route, max_tokens):
    body = ASKING[route] | IDLE | {"max_tokens": max_tokens}
    assert qwen3.post(route, **body)["warnings"] == WARNINGS
    assert streamed_warnings(qwen3.stream(route, **body)) == [WARNINGS]


@pytest.mark.parametrize("route", ROUTES)
def test_a_plain_request_has_no_list(qwen3, route):
    body = ASKING[route] | {"max_tokens": 2}
    assert "warnings" not in qwen3.post(route, **body)
    assert streamed_warnings(qwen3.stream(route, **body)) == []


@pytest.mark.parametrize(
    ("route", "body"),
    [
        ("/tokenize", {}),
        ("/detokenize", {}),
        ("/breakers", {}),
        ("/apply-template", {"messages": HELLO}),
        ("/v1/messages/count_tokens", {"messages": HELLO}),
    ],
)
def test_routes_that_generate_nothing_name_an_unknown_key(qwen3, route, body):
    assert "warnings" not in qwen3.post(route, **body)
    (warning,) = qwen3.post(route, **body, text="Hello")["warnings"]
    assert warning.startswith('"text": it had no effect')


@pytest.mark.parametrize("route", ROUTES[:3])
def test_of_several_choices_the_last_to_end_carries_them(qwen3, route):
    *earlier, last = qwen3.stream(route, **ASKING[route], **IDLE, max_tokens=2, n=3)
    assert (streamed_warnings(earlier), last["warnings"]) == ([], WARNINGS)


def test_each_result_in_llamas_list_carries_them(qwen3):
    assert [
        result["warnings"] for result in qwen3.post("/completion", **PLAIN | IDLE, n=2)
    ] == [WARNINGS] * 2


def test_the_sdks_read_a_stream_with_warnings(qwen3):
    ask = {"model": "any", "messages": HELLO, "max_tokens": 9, "extra_body": IDLE}
    with qwen3.saying("Hi."):
        client = openai.OpenAI(base_url=f"{qwen3.url}/v1", api_key="unused")
        with client.chat.completions.stream(**ask) as stream:
            chunks = [event.chunk for event in stream if event.type == "chunk"]
            assert (
                stream.get_final_completion().choices[0].message.content,
                chunks[-1].warnings,
            ) == ("Hi.", WARNINGS)
        with anthropic.Anthropic(base_url=qwen3.url, api_key="unused").messages.stream(
            **ask
        ) as stream:
            (ending,) = [event for event in stream if event.type == "message_delta"]
            assert (stream.get_final_text(), ending.warnings) == ("Hi.", WARNINGS)


def test_routine_fields_and_settings_sent_back_get_none(qwen3):
    settings = qwen3.post("/completion", **PLAIN)["generation_settings"]
    for fields in (settings, *ROUTINE_FIELDS.values()):
        assert qwen3.post("/completion", **PLAIN | fields).get("warnings") is None


def test_a_flood_of_unknown_keys_gets_a_short_list(qwen3):
    reply = qwen3.post(
        "/completion", **PLAIN, **dict.fromkeys(map(str, range(200_000)), 1)
    )
    assert len(reply["warnings"]) == 21
