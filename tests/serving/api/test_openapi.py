"""`/openapi.json` describes the replies as they are."""

import re

import pytest
from jsonschema import Draft202012Validator

from harness.clients.replies import ASKING, HELLO
from harness.tiny_models.models import WEATHER

CALL = ("<tool_call>", '{"name": "weather", "arguments": {}}', "</tool_call>")
RICHEST = {
    "/completion": {"n_probs": 1, "return_tokens": True},
    "/v1/completions": {"logprobs": 1, "echo": True},
    "/v1/chat/completions": {
        "tools": [WEATHER],
        "top_logprobs": 1,
        "stream_options": {"include_usage": True},
    },
    "/v1/messages": {"tools": [{"name": "weather"}]},
    "/v1/responses": {"tools": [{"type": "function", "name": "weather"}]},
}
OTHER_POSTS = {
    "/tokenize": {"content": "é🦀", "with_pieces": True},
    "/detokenize": {"tokens": [1000]},
    "/apply-template": {"messages": HELLO},
    "/breakers": {"dry_sequence_breakers": [1000, "a b"]},
    "/v1/messages/count_tokens": {"messages": HELLO},
}


def check(server, route, method, reply, media_type="application/json", status="200"):
    """A member that the document does not have is a fault too."""
    document = server.http.get("/openapi.json").json()
    for schema in document["components"]["schemas"].values():
        schema.setdefault("additionalProperties", False)
    described = document["paths"][route][method]["responses"][status]
    schema = described["content"][media_type]["schema"]
    assert schema
    validator = Draft202012Validator(schema | {"components": document["components"]})
    for each in reply if media_type == "text/event-stream" else [reply]:
        validator.validate(each)


def test_every_reference_has_its_schema(qwen3):
    response = qwen3.http.get("/openapi.json")
    named = set(re.findall(r'"#/components/schemas/([^"]+)"', response.text))
    assert named <= response.json()["components"]["schemas"].keys()
    assert "HTTPValidationError" not in response.text


@pytest.mark.parametrize("route", ASKING)
def test_generated_replies_and_errors_have_their_shapes(qwen3, route):
    say = qwen3.say("<think>", "Hm.", "</think>", "a b c a b c a b", *CALL)
    body = ASKING[route] | RICHEST[route] | say
    body |= {"dry_multiplier": 0.8, "dry_trace": True, "unknown": 1}
    check(qwen3, route, "post", qwen3.post(route, **body))
    check(qwen3, route, "post", qwen3.stream(route, **body), "text/event-stream")
    error = qwen3.http.post(route, json=body | {"top_p": 2}).json()
    check(qwen3, route, "post", error, status="default")


@pytest.mark.parametrize("route", ["/v1/completions", "/v1/chat/completions"])
def test_a_prompts_scores_have_their_shape(qwen3, route):
    reply = qwen3.post(route, **ASKING[route], prompt_logprobs=1, max_tokens=0)
    check(qwen3, route, "post", reply)


def test_the_other_replies_have_their_shapes(qwen3):
    for route, body in OTHER_POSTS.items():
        check(qwen3, route, "post", qwen3.post(route, **body, unknown=1))
    for route in ("/health", "/replicas", "/props", "/v1/models"):
        check(qwen3, route, "get", qwen3.http.get(route).json())
