"""The histories, errors and smaller forms that agents and front ends count on."""

import re

import anthropic
import openai
import pytest

from drystream.gateway.output.warning import DRY_RANGE_HINT
from harness.clients.replies import HELLO, chat, completion
from harness.data import cases
from harness.servers.server import eventually
from harness.tiny_models.models import SMOL

SERVER_OF = {"qwen3": "qwen3", "qwen3.5": "pieces", "gemma4": "gemma4"}
LONG = "word " * 8000
LONG_CHAT = [{"role": "user", "content": LONG}]


@pytest.mark.parametrize(
    ("server", "case"),
    [
        pytest.param(SERVER_OF[case["model"]], case, id=case["name"])
        for case in cases("requests")
    ],
    indirect=["server"],
)
def test_histories_as_agents_send_them(server, case):
    with server.answering({"": ["Fine."]}) as prompts:
        response = server.http.post(
            case["route"], json={"max_tokens": 4} | case["request"]
        )
        assert response.status_code == case["expect"]["status"], response.text
        (prompt,) = prompts()
    assert [
        text for text in case["expect"].get("prompt_contains", []) if text not in prompt
    ] == []
    assert [
        text for text in case["expect"].get("prompt_lacks", []) if text in prompt
    ] == []


def test_an_image_from_a_tool_gets_a_warning_and_one_from_the_user_is_refused(qwen3):
    image = {
        "type": "image",
        "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"},
    }
    use = {
        "role": "assistant",
        "content": [{"type": "tool_use", "id": "1", "name": "Read", "input": {}}],
    }
    result = {
        "role": "user",
        "content": [{"type": "tool_result", "tool_use_id": "1", "content": [image]}],
    }
    (warning,) = qwen3.post(
        "/v1/messages", messages=[*HELLO, use, result], max_tokens=1
    )["warnings"]
    assert warning.startswith('messages: a part of type "image"')
    assert (
        qwen3.http.post(
            "/v1/messages", json={"messages": [{"role": "user", "content": [image]}]}
        ).status_code
        == 400
    )


@pytest.mark.parametrize("stream", [False, True])
def test_an_overflow_comes_in_each_dialects_words(qwen3, stream):
    def error(route, **body):
        response = qwen3.http.post(route, json=body | {"stream": stream})
        assert response.status_code == 400
        return response.json()["error"]

    chat_tokens = qwen3.post("/v1/messages/count_tokens", messages=LONG_CHAT)[
        "input_tokens"
    ]
    assert error("/v1/messages", messages=LONG_CHAT) == {
        "type": "invalid_request_error",
        "message": f"prompt is too long: {chat_tokens} tokens > 4095 maximum",
    }
    for route, field, value in [
        ("/v1/chat/completions", "messages", LONG_CHAT),
        ("/chat/completions", "messages", LONG_CHAT),
        ("/v1/completions", "prompt", LONG),
        ("/v1/completions", "prompt", [1] * 300_000),
        ("/v1/responses", "input", LONG),
    ]:
        found = error(route, **{field: value})
        assert (found["code"], found["param"]) == ("context_length_exceeded", field)
    for route, body, count in [
        ("/completion", {"prompt": [1] * 5000}, 5000),
        ("/chat/completions", {"messages": LONG_CHAT}, chat_tokens),
    ]:
        found = error(route, **body)
        assert (found["type"], found["n_prompt_tokens"], found["n_ctx"]) == (
            "exceed_context_size_error",
            count,
            4096,
        )


def test_an_sdk_needs_no_v1_and_finds_a_model_with_a_slash(smol):
    client = openai.OpenAI(base_url=smol.url, api_key="unused")
    assert (
        [model.id for model in client.models.list()]
        == [client.models.retrieve(SMOL).id]
        == [SMOL]
    )
    assert smol.http.get(f"/v1/models/{SMOL}").json()["id"] == SMOL
    with pytest.raises(openai.NotFoundError, match=SMOL):
        client.models.retrieve("some/other")
    ask = {"model": SMOL, "temperature": 0}
    reply = (
        client.chat.completions.create(**ask, messages=HELLO, max_tokens=3)
        .choices[0]
        .message.content
    )
    assert (
        client.responses.create(**ask, input="Hello", max_output_tokens=3).output_text
        == reply
    )
    assert (
        smol.post("/messages", **ask, messages=HELLO, max_tokens=3)["content"][0][
            "text"
        ]
        == reply
    )


def test_chat_replies_have_a_fingerprint_and_timings(qwen3):
    body = {"messages": HELLO, "max_tokens": 3, "ignore_eos": True}
    whole = qwen3.post("/v1/chat/completions", **body)
    chunks = qwen3.stream("/v1/chat/completions", **body)
    with_usage = qwen3.stream(
        "/v1/chat/completions", **body, stream_options={"include_usage": True}
    )
    assert re.fullmatch(r"drystream-[\d.]+-\w{8}", whole["system_fingerprint"])
    assert {chunk["system_fingerprint"] for chunk in chunks} == {
        whole["system_fingerprint"]
    }
    for timings in (whole["timings"], chunks[-1]["timings"], with_usage[-1]["timings"]):
        assert (
            timings["prompt_n"] + timings["cache_n"] == whole["usage"]["prompt_tokens"]
        )
        assert timings["predicted_n"] == 3


def test_anthropics_usage_divides_the_prompt_into_cached_and_new(qwen3):
    client = anthropic.Anthropic(base_url=qwen3.url, api_key="unused")
    ask = {"model": "any", "system": "Mind the cache. " * 100, "messages": HELLO}
    total = client.messages.count_tokens(**ask).input_tokens
    first, second = (
        client.messages.create(**ask, max_tokens=1).usage for _ in range(2)
    )
    assert (first.input_tokens, first.cache_read_input_tokens) == (total, 0)
    assert second.input_tokens + second.cache_read_input_tokens == total
    assert second.cache_read_input_tokens > total / 2
    start, *_, ending, _ = qwen3.stream("/v1/messages", **ask, max_tokens=1)
    for usage in (start["message"]["usage"], ending["usage"]):
        assert (usage["input_tokens"], usage["cache_read_input_tokens"]) == (
            second.input_tokens,
            second.cache_read_input_tokens,
        )


def test_other_servers_names_for_a_text(qwen3):
    assert qwen3.post("/tokenize", prompt="Hello world") == qwen3.post(
        "/tokenize", content="Hello world"
    )
    assert (
        qwen3.post("/completion", prompt={"prompt_string": "Say"}, n_predict=0)[
            "prompt"
        ]
        == "Say"
    )
    results = qwen3.post(
        "/completion",
        prompt=[{"prompt_string": "a", "multimodal_data": []}, "b"],
        n_predict=0,
    )
    assert [result["prompt"] for result in results] == ["a", "b"]
    with_image = {"prompt": {"prompt_string": "a", "multimodal_data": ["AAAA"]}}
    assert (
        "multimodal_data"
        in qwen3.http.post("/completion", json=with_image).json()["error"]["message"]
    )


@pytest.mark.parametrize("form", ["{},7", " 7, {} ,", "[{}]"])
def test_custom_token_bans_as_people_type_them(qwen3, form):
    (yes,) = qwen3.model.tokens(["Yes"])
    bans = {"custom_token_bans": form.format(yes), "max_tokens": 1}
    assert completion(qwen3, False, **bans, **qwen3.say("Yes"))["content"] != "Yes"


def test_grammar_string_is_enforced_or_refused(qwen3):
    reply = chat(qwen3, False, grammar_string='root ::= "No"', **qwen3.say("Yes"))
    assert reply["content"] == "No"
    body = {"prompt": "Say", "grammar_string": "root ::= missing"}
    error = qwen3.http.post("/v1/completions", json=body).json()["error"]
    assert (error["param"], "missing" in error["message"]) == ("grammar_string", True)


def test_a_dry_range_of_0_is_explained_once_in_the_log_and_the_terminal(qwen3):
    for _ in range(2):
        assert qwen3.post(
            "/completion",
            prompt="Say",
            n_predict=1,
            dry_multiplier=1,
            dry_penalty_last_n=0,
        )["warnings"]
    eventually(lambda: " ".join(qwen3.output.split()).count(DRY_RANGE_HINT) == 1)
    assert qwen3.logs("replica_*gateway*.log").count(DRY_RANGE_HINT) == 1
