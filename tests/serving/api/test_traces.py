"""A request's trace, as a collector gets it."""

import secrets

import pytest

from harness.clients.replies import ASKING, HELLO
from harness.servers.server import eventually

CHAT = "/v1/chat/completions"
PARENT_ID = "00f067aa0ba902b7"
PREPARE = "resolver prepare"
ENGINE = "llm_request"


def send(server, route, body, **headers):
    response = server.http.post(route, json=body, headers=headers)
    return response, response.headers["x-request-id"]


def traceparent(trace_id, flags="01"):
    return f"00-{trace_id}-{PARENT_ID}-{flags}"


def test_a_traceparent_continues_over_the_three_deployments(qwen3):
    trace_id = secrets.token_hex(16)
    say = qwen3.say("<think>", "Hm.", "</think>", "Hi there.", n=2)
    body = {"messages": HELLO, "max_tokens": 50, "top_p": 0.5} | say
    response, request_id = send(
        qwen3, CHAT, body, traceparent=traceparent(trace_id), tracestate="a=1,b=2"
    )
    root, others = qwen3.collector.trace(request_id, PREPARE, ENGINE, ENGINE)

    assert (root.name, root.trace_id) == ("chat tiny", trace_id)
    assert root.parent_id == PARENT_ID
    assert {span.parent_id for span in others} == {root.id}
    spans = [root, *others]
    assert {span.trace_state for span in spans} == {"a=1,b=2"}
    assert {span.resource["service.name"] for span in spans} == {"drystream"}
    assert len({span.resource["service.instance.id"] for span in spans}) == 3
    assert not any(span.has_failed for span in spans)
    assert {headers["x-tenant"] for headers, _ in qwen3.collector.exports} == {"tests"}

    usage = response.json()["usage"]
    expected = {
        "http.route": CHAT,
        "http.response.status_code": 200,
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "tiny",
        "gen_ai.request.max_tokens": 50,
        "gen_ai.request.temperature": 0,
        "gen_ai.request.top_p": 0.5,
        "gen_ai.request.seed": say["seed"],
        "gen_ai.request.choice.count": 2,
        "gen_ai.response.model": "tiny",
        "gen_ai.response.finish_reasons": ["stop", "stop"],
        "gen_ai.usage.input_tokens": usage["prompt_tokens"],
        "gen_ai.usage.output_tokens": usage["completion_tokens"],
    }
    assert {name: root.attributes.get(name) for name in expected} == expected
    for engine in (span.attributes for span in others if span.name == ENGINE):
        assert engine["gen_ai.usage.prompt_tokens"] == usage["prompt_tokens"]
        assert (
            engine["gen_ai.usage.completion_tokens"] * 2 == usage["completion_tokens"]
        )
        assert engine["gen_ai.latency.time_to_first_token"] > 0


@pytest.mark.parametrize("route", ASKING)
def test_a_stream_without_a_traceparent_starts_a_trace(qwen3, route):
    body = ASKING[route] | {"stream": True} | qwen3.say("Hi.")
    _, request_id = send(qwen3, route, body)
    root, _ = qwen3.collector.trace(request_id, PREPARE, ENGINE)
    assert root.parent_id == ""
    assert root.attributes["gen_ai.response.finish_reasons"] == ["stop"]
    is_raw = "prompt" in body
    assert root.name == ("text_completion tiny" if is_raw else "chat tiny")


@pytest.mark.parametrize("header", [b"", b"00-1-2-01", b"\xff", traceparent("0" * 32)])
def test_a_malformed_traceparent_starts_a_trace(qwen3, header):
    response, request_id = send(
        qwen3, "/tokenize", {"content": "a"}, traceparent=header
    )
    assert response.status_code == 200
    root, _ = qwen3.collector.trace(request_id, "resolver tokenize")
    assert (root.name, root.parent_id) == ("POST /tokenize", "")


def test_a_trace_that_the_client_does_not_sample_leaves_no_span(qwen3):
    trace_id = secrets.token_hex(16)
    body = {"messages": HELLO, "max_tokens": 1}
    send(qwen3, CHAT, body, traceparent=traceparent(trace_id, "00"))
    _, later_id = send(qwen3, CHAT, body)
    qwen3.collector.trace(later_id, PREPARE, ENGINE)
    assert trace_id not in {span.trace_id for span in qwen3.collector.spans}


def test_no_text_of_a_request_a_reply_or_a_refusal_is_exported(qwen3):
    secret = "xyzzy"
    chat = {"messages": [{"role": "user", "content": secret}], "model": secret}
    say = qwen3.say("<think>", "</think>", f"{secret} and {secret}!", repeat=True)
    response, request_id = send(qwen3, CHAT, chat | say | {"stop": f"{secret}!"})
    assert secret in response.text
    root, others = qwen3.collector.trace(request_id, PREPARE, ENGINE)
    assert root.attributes["gen_ai.response.finish_reasons"] == ["stop"]
    (engine,) = (span for span in others if span.name == ENGINE)
    assert engine.attributes["gen_ai.usage.completion_tokens"] > 0

    for route, body, awaited in [
        (CHAT, chat | {"top_p": secret}, []),
        (CHAT, chat | {"grammar": f"root ::= {secret}"}, [PREPARE]),
        (f"/{secret}?{secret}", chat, []),
    ]:
        response, request_id = send(qwen3, route, body)
        assert secret in response.text
        root, others = qwen3.collector.trace(request_id, *awaited)
        assert root.attributes["http.response.status_code"] in (400, 404)
        assert not root.has_failed
        assert all(span.attributes["error.type"] == "RequestError" for span in others)
    assert not any(secret.encode() in body for _, body in qwen3.collector.exports)


def test_a_stream_that_breaks_is_a_failure(qwen3):
    schema = {"type": "array", "items": {"type": "integer"}, "uniqueItems": True}
    body = {"prompt": "Say", "json_schema": schema, "stream": True}
    say = qwen3.say("[", "1", ",", "1", "]", pause=0.05)
    response, request_id = send(qwen3, "/v1/completions", body | say)
    assert "uniqueItems" in response.text
    root, _ = qwen3.collector.trace(request_id, "resolver validate")
    assert root.has_failed
    assert root.attributes["gen_ai.response.finish_reasons"] == ["error"]


def test_a_client_that_leaves_still_gets_its_spans(qwen3):
    body = {"prompt": "Say", "stream": True} | qwen3.say("a", repeat=True, pause=0.05)
    with qwen3.http.stream("POST", "/v1/completions", json=body) as response:
        next(response.iter_lines())
    root, _ = qwen3.collector.trace(response.headers["x-request-id"], ENGINE)
    assert root.attributes["gen_ai.response.finish_reasons"] == ["cancelled"]


def test_a_frozen_collector_holds_up_no_request(qwen3):
    collector = qwen3.collector
    body = {"messages": HELLO, "max_tokens": 1}
    with collector.frozen():
        exports = len(collector.exports)
        qwen3.post(CHAT, **body)
        eventually(lambda: len(collector.exports) >= exports + 3)
        assert qwen3.post(CHAT, **body)["usage"]["completion_tokens"] == 1


def test_embeddings_name_their_model_and_key(media):
    body = {"model": "embedder", "input": ["a cat", "a car"]}
    response, request_id = send(
        media, "/v1/embeddings", body, authorization="Bearer light"
    )
    root, _ = media.collector.trace(request_id, "resolver prepare_pooling", ENGINE)
    assert root.name == "embeddings embedder"
    assert root.resource["service.name"] == "media"
    assert root.attributes["drystream.key"] == "light"
    tokens = response.json()["usage"]["prompt_tokens"]
    assert root.attributes["gen_ai.usage.input_tokens"] == tokens
