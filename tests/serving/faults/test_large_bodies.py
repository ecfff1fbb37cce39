"""Large bodies keep their answers and take little memory.

`benchmarks/bodies.py` has the times, and more kinds.
"""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from benchmarks.bodies import (
    CALL,
    CHAT,
    PROCESSES,
    TOOL,
    array,
    in_background,
    keys,
    peak_memory,
    text,
)
from benchmarks.common import PROSE
from tests.serving.api.test_bad_input import refusal

MIB = 2**20


@contextmanager
def memory_grows_less_than(server, most):
    processes = [server.descendants(title)[0] for title in PROCESSES.values()]
    levels = [process.memory_info().rss for process in processes]
    with in_background(lambda done: peak_memory(processes, done)) as peaks:
        yield
    growth = {
        name: peak - level
        for name, peak, level in zip(PROCESSES, peaks.result(), levels, strict=True)
    }
    assert max(growth.values()) < most, growth


@pytest.mark.parametrize("server", ["qwen3", "pieces"], indirect=True)
def test_a_long_text_has_the_tokens_of_the_whole(server):
    content = PROSE[:70_000] + "a" * 40_001 + "猫🦀" * 9000
    expected = server.model.tokenizer.encode(content).ids
    assert server.post("/tokenize", content=content, add_special=True) == {
        "tokens": expected,
        "count": len(expected),
    }
    entries = server.post(
        "/tokenize",
        content=content,
        add_special=True,
        parse_special=False,
        with_pieces=True,
    )
    assert [entry["id"] for entry in entries["tokens"]] == expected


@pytest.mark.parametrize("server", ["qwen3", "pieces"], indirect=True)
def test_encoding_takes_little_memory_on_every_route(server):
    # 1 MB, for which the tokenizer by itself takes over 150 MB.
    content = "天地玄黃" * 80_000
    with memory_grows_less_than(server, 80 * MIB), ThreadPoolExecutor(3) as pool:
        tokens = pool.submit(server.post, "/tokenize", content=content)
        count = pool.submit(
            server.post,
            "/v1/messages/count_tokens",
            messages=[{"role": "user", "content": content}],
        )
        bias = pool.submit(
            refusal,
            server,
            "/completion",
            {"prompt": "a", "logit_bias": [[content, 1]]},
        )
    assert 0 < count.result()["input_tokens"] - len(tokens.result()["tokens"]) < 100
    assert "max_logit_bias" in bias.result()


@pytest.mark.full
def test_a_reply_of_200_mb_is_never_held_whole(qwen3):
    body = f'{{"content":{text("🦀")},"with_pieces":true}}'.encode()
    with (
        memory_grows_less_than(qwen3, 190 * MIB),
        qwen3.http.stream("POST", "/tokenize", content=body) as reply,
    ):
        entries = sum(part.count(b"}") for part in reply.iter_raw()) - 1
    assert entries == body.count("🦀".encode()) * len(
        qwen3.model.tokenizer.encode("🦀")
    )


@pytest.mark.parametrize(
    ("route", "frame", "make", "start"),
    [
        ("/v1/messages", CHAT, lambda: array('{"type":"text"}'), "the request"),
        ("/v1/chat/completions", TOOL, lambda: array("0"), "the request"),
        (
            "/v1/chat/completions",
            CALL,
            lambda: array("{}"),
            "messages[0].tool_calls[0].function.arguments: ",
        ),
        ("/completion", '{"prompt":[%s]}', lambda: array("[]"), "the request"),
        ("/v1/completions", '{"prompt":%s}', lambda: array("300"), "the request"),
        ("/tokenize", '{"foreign":%s}', lambda: array("{}"), "the request"),
        ("/completion", '{%s,"prompt":"a"}', keys, "the request"),
        (
            "/completion",
            '{"prompt":"a","dry_sequence_breakers":"%s"}',
            lambda: array("[]"),
            "dry_sequence_breakers: ",
        ),
        (
            "/tokenize",
            "{%s}",
            lambda: ",".join(f'"{key}":[{"{}," * 99}0]' for key in range(9000)),
            "the request",
        ),
    ],
    ids=[
        "parts",
        "schema",
        "arguments",
        "prompt",
        "IDs",
        "foreign",
        "keys",
        "breakers",
        "spread",
    ],
)
def test_millions_of_tiny_values_are_refused_unparsed(qwen3, route, frame, make, start):
    body = (frame % make()).encode()
    with memory_grows_less_than(qwen3, 80 * MIB):
        message = refusal(qwen3, route, body)
    assert message.startswith(start)
    assert "262144 JSON keys and values (max_json_values)" in message


def test_a_million_prompt_ids_are_refused_as_too_long(qwen3):
    with memory_grows_less_than(qwen3, 120 * MIB):
        message = refusal(qwen3, "/v1/completions", {"prompt": [300] * 10**6})
    assert message.startswith("prompt: ")
    assert "4096" in message


def test_thousands_of_foreign_keys_get_few_warnings(qwen3):
    foreign = {f"key{number}": 0 for number in range(100_000)}
    reply = qwen3.http.post(
        "/completion", json=foreign | {"prompt": "a", "max_tokens": 1}
    )
    assert (reply.status_code, len(reply.json()["warnings"]) <= 21) == (200, True)


def test_token_ids_count_little_and_punctuation_in_text_not_at_all(qwen3):
    assert qwen3.post("/detokenize", tokens=qwen3.model.tokens(["a"]) * 300_000) == {
        "content": "a" * 300_000,
        "prompt": "a" * 300_000,
    }
    content = json.dumps([{"a": "\\"}] * 100_000)
    assert (
        content
        in qwen3.post(
            "/apply-template", messages=[{"role": "user", "content": content}]
        )["prompt"]
    )
