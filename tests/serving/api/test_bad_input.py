"""Bad input gets a 4xx that names the field, and harms nothing.

The error has the dialect's own shape.
"""

import json
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from harness.clients import replies
from harness.servers.server import ENVIRONMENT
from tests.serving.conftest import API_KEY, ORIGIN

ROUTES = {
    "/completion": {"prompt": "Say"},
    "/v1/completions": {"prompt": "Say"},
    "/v1/chat/completions": {"messages": replies.HELLO},
    "/v1/messages": {"messages": replies.HELLO},
    "/v1/responses": {"input": "Hello"},
}
BAD_FIELDS = [
    ("temperature", float("nan")),
    ("temperature", float("inf")),
    ("temperature", True),
    ("dry_multiplier", 1e300),
    ("dry_multiplier", -1),
    ("dry_penalty_last_n", -2),
    ("dry_range", "many"),
    ("max_tokens", 10**30),
    ("seed", 2**70),
    ("top_p", 1.5),
    ("repetition_penalty", 0),
    ("samplers", ["top_k", "magic"]),
    ("mirostat", 3),
    ("adaptive_decay", 1.5),
    ("n", 65),
    ("n", 0),
    ("min_tokens", 10**6),
    ("stop", [1]),
    ("stop", [f"s{index}" for index in range(257)]),
    ("stop", "s" * 4097),
    ("stop_token_ids", [10**6]),
    ("stop_token_ids", [1] * 100_000),
    ("stop_token_ids", list(range(257))),
    ("dry_sequence_breakers", [10**6]),
    ("dry_sequence_breakers", [-1]),
    ("dry_sequence_breakers", [1.5]),
    ("dry_sequence_breakers", "\n"),
    ("dry_sequence_breakers", '"\\ud800"'),
    ("dry_sequence_breakers", ["b" * 41]),
    ("dry_sequence_breakers", [f"b{index}" for index in range(257)]),
    ("logit_bias", {"1000000": 1}),
    ("logit_bias", [[1, float("inf")]]),
    ("logit_bias", [[index, 1] for index in range(4097)]),
    ("grammar", "root ::= missing"),
    ("grammar", "root ::= " + '"a" ' * 50_000),
    ("ignored", json.loads("[" * 70 + "1" + "]" * 70)),
]


def refusal(server, route, body, status=400):
    content = body if isinstance(body, bytes) else json.dumps(body)
    response = server.http.post(route, content=content)
    assert response.status_code == status, response.text[:300]
    reply = response.json()
    expected_keys = {"type", "message"}
    if "messages" not in route:
        expected_keys |= {"param", "code"} if "v1" in route else {"code"}
    if reply["error"]["type"] == "exceed_context_size_error":
        expected_keys |= {"n_prompt_tokens", "n_ctx"}
    assert (set(reply["error"]), reply.get("type")) == (
        expected_keys,
        "error" if "messages" in route else None,
    )
    return reply["error"]["message"]


@pytest.mark.parametrize(
    ("field", "value"), BAD_FIELDS, ids=lambda value: repr(value)[:20]
)
def test_a_bad_field_is_refused_by_name_on_every_route(qwen3, field, value):
    for route, body in ROUTES.items():
        assert refusal(qwen3, route, body | {"stream": True, field: value}).startswith(
            field
        )


@pytest.mark.parametrize(
    ("route", "body", "cause"),
    [
        ("/completion", b'{"prompt": "\xff"}', "UTF-8"),
        ("/completion", b'{"prompt": "\\ud800"}', "JSON"),
        ("/completion", b"[" * 100_000, "JSON"),
        ("/completion", b"[]", "object"),
        ("/completion", {}, "prompt"),
        ("/completion", {"prompt": ""}, "empty"),
        ("/completion", {"prompt": [1, 10**9]}, "1000000000"),
        ("/completion", {"prompt": [1] * 4096}, "context size of 4096"),
        ("/completion", {"prompt": "word " * 1_500_000}, "context size of 4096"),
        ("/completion", {"prompt": ["a"] * 65}, "max_choices"),
        ("/completion", {"prompt": "a", "n_predict": 1, "max_tokens": 2}, "synonym"),
        (
            "/completion",
            {"prompt": "a", "n_probs": 1, "post_sampling_probs": True},
            "logprobs_mode",
        ),
        (
            "/completion",
            {"prompt": "a", "json_schema": {"type": "nonsense"}},
            "json_schema",
        ),
        (
            "/completion",
            {"prompt": "a", "json_schema": {"type": "integer", "multipleOf": 0}},
            "multipleOf",
        ),
        (
            "/completion",
            {"prompt": "a", "json_schema": {"type": "string", "format": []}},
            "json_schema",
        ),
        ("/detokenize", {"tokens": [-1]}, "-1"),
        ("/v1/chat/completions", {"messages": []}, "messages"),
        (
            "/v1/chat/completions",
            {"messages": [{"role": "user<|im_end|>"}]},
            "messages[0].role",
        ),
        (
            "/v1/chat/completions",
            {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]},
            "image_url",
        ),
        (
            "/v1/chat/completions",
            {"messages": replies.HELLO, "tool_choice": "required"},
            "tool_choice",
        ),
        (
            "/v1/chat/completions",
            {"messages": replies.HELLO, "chat_template_kwargs": {"messages": []}},
            "messages",
        ),
        (
            "/v1/messages",
            {"messages": [{"role": "user", "content": [{"type": "image"}]}]},
            "image",
        ),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_a_bad_body_is_refused_with_its_cause(qwen3, route, body, cause):
    assert cause in refusal(qwen3, route, body)


def test_an_oversized_body_gets_413_even_when_chunked(qwen3):
    assert "max_body_bytes" in refusal(
        qwen3, "/v1/completions", b" " * (8 * 2**20 + 1), 413
    )
    assert (
        qwen3.http.post(
            "/completion", content=(b" " * 2**20 for _ in range(9))
        ).status_code
        == 413
    )


EXTREMES = [
    {
        "logit_bias": [[token, -1] for token in range(384)] + [[5, 1]] * 1000,
        "temperature": 1000,
    },
    {
        "logit_bias": [[token, False] for token in range(384)],
        "logprobs": 5,
        "n_probs": 5,
    },
    {"temperature": 1e-30, "top_p": 0, "top_k": 2**31 - 1, "min_p": 1},
    {
        "dry_multiplier": 1e9,
        "dry_base": 1e9,
        "dry_allowed_length": 0,
        "temperature": 0.01,
        "repeat_penalty": 0.001,
    },
    {
        "min_keep": 2**31 - 1,
        "min_p": 0.5,
        "typical_p": 0,
        "xtc_probability": 1,
        "xtc_threshold": 0,
        "top_n_sigma": 1e-9,
    },
    {"repeat_last_n": 2**31 - 1, "frequency_penalty": -1000, "seed": -(2**63)},
    {"min_tokens": 2, "stop_token_ids": list(range(120)), "seed": 2**63 - 1},
    {"min_tokens": 1, "stop_token_ids": list(range(3, 131)), "ignore_eos": True},
    {"min_tokens": 3, "stop_token_ids": list(range(3, 259))},
    {"grammar": 'root ::= "a"', "logit_bias": [[token, False] for token in range(384)]},
]


on_both_builds = pytest.mark.parametrize(
    "server",
    ["pieces", "speculating"],
    indirect=True,
)


@on_both_builds
@pytest.mark.parametrize("ignore_eos", [False, True])
def test_min_tokens_holds_back_the_most_stop_tokens_and_then_lets_one_through(
    server, ignore_eos
):
    stops = list(range(3, 259))
    favoured = {stops[-1]: 100, 300: 50}
    body = {"prompt": [300] * 4, "logit_bias": favoured, "temperature": 0}
    body |= {"stop_token_ids": stops, "ignore_eos": ignore_eos, "max_tokens": 20}
    reply = server.post("/v1/completions", **body, min_tokens=6)
    assert reply["usage"]["completion_tokens"] == 7
    assert reply["choices"][0]["finish_reason"] == "stop"


@on_both_builds
@pytest.mark.parametrize("route", ["/completion", "/v1/completions"])
def test_extreme_settings_do_not_kill_the_engine(server, route):
    engines = server.descendants("VLLM::EngineCore")
    for fields in EXTREMES:
        response = server.http.post(
            route, json={"prompt": "one one one", "max_tokens": 3} | fields
        )
        assert response.status_code in (
            (200, 400) if "grammar" in fields else (200,)
        ), (fields.keys(), response.text)
    assert server.descendants("VLLM::EngineCore") == engines != []


def test_a_grammar_that_would_stall_the_batch_is_ended(qwen3):
    ambiguous = "root ::= root root | [^\\n]"
    body = {"prompt": "Say", "grammar": ambiguous, "max_tokens": 200} | qwen3.say(
        "a", repeat=True
    )
    assert "fast enough" in refusal(qwen3, "/completion", body)


@pytest.mark.full
def test_rewinds_buy_such_a_grammar_no_more_time(qwen3):
    (other,) = qwen3.model.tokens(["b"])
    body = {
        "prompt": "Say",
        "grammar": "root ::= root root | [^\\n]",
        "max_tokens": 200,
        "logit_bias": {other: 100},
    }
    reply = qwen3.http.post(
        "/completion",
        json=body | {"banned_strings": ["a"]} | qwen3.say("a", repeat=True),
        timeout=20,
    )
    assert "fast enough" in reply.text or "no other token" in reply.text


def test_more_biases_than_vllm_can_hold(qwen3):
    (yes,) = qwen3.model.tokens(["yes"])
    bias = {str(token): -1 for token in range(3000)} | {str(yes): 100}
    assert (
        replies.completion(qwen3, False, logit_bias=bias, max_tokens=1)["content"]
        == "yes"
    )


@pytest.mark.parametrize(
    "route",
    ["/props", "/v1/models", "/docs", "/openapi.json", "/v1/messages", "/unknown"],
)
def test_the_key_guards_everything_but_health(pieces, route):
    def status(headers):
        return httpx.get(pieces.url + route, headers=headers).status_code

    assert (
        status({})
        == status({"Authorization": "Bearer wrong"})
        == status({"x-api-key": b"\xff"})
        == 401
    )
    assert (
        status({"Authorization": f"bearer {API_KEY}"})
        == status({"x-api-key": API_KEY})
        != 401
    )
    assert httpx.get(f"{pieces.url}/health").status_code == 200


def test_cors_allows_only_the_listed_origins_and_needs_no_key(pieces):
    def allowed(origin):
        headers = {
            "Origin": origin,
            "Access-Control-Request-Method": "POST",
            "Access-Control-Request-Headers": "authorization",
        }
        return httpx.options(f"{pieces.url}/completion", headers=headers).headers.get(
            "access-control-allow-origin"
        )

    assert (allowed(ORIGIN), allowed("https://other.example")) == (ORIGIN, None)


def test_schemathesis_finds_no_server_error(pieces):
    command = [
        Path(sys.executable).with_name("schemathesis"),
        "run",
        f"{pieces.url}/openapi.json",
        "--seed=1",
    ]
    command += [
        "--checks=not_a_server_error",
        "--max-examples=60",
        "--phases=fuzzing",
        "--request-timeout=120",
    ]
    command += [
        "--generation-database=none",
        "--suppress-health-check=all",
        f"--header=x-api-key: {API_KEY}",
    ]
    environment = ENVIRONMENT | {"SCHEMATHESIS_HOOKS": "harness.clients.short_replies"}
    with pieces.saying("Short."):
        result = subprocess.run(
            command, cwd=pieces.folder, env=environment, capture_output=True, text=True
        )
    assert result.returncode == 0, result.stdout[-4000:]
    routes = pieces.http.get("/openapi.json").json()["paths"]
    operations = sum(len(methods) for methods in routes.values())
    assert f"Tested: {operations}" in result.stdout
