"""DRY from flag to output.

The `smol` server has --dry-multiplier 0.8 and a newline as its one breaker.
"""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.servers.server import eventually
from tests.serving.conftest import on_both_runners

LLAMA_BREAKERS = ["\n", ":", '"', "*"]
LINES = "the red fox\nthe red fox\nthe red fox\nthe red fox\nthe"


def tokens(server, **body):
    return server.post("/completion", return_tokens=True, **body)["tokens"]


@on_both_runners
def test_every_recorded_case_gives_llama_cpps_tokens_with_16_in_flight(
    server, recorded_cases
):
    def run(case):
        reply = server.post(
            "/completion",
            **{"dry_sequence_breakers": LLAMA_BREAKERS} | case["request"],
            return_tokens=True,
        )
        return case | {key: reply[key] for key in ("tokens", "content", "stop_type")}

    recorded = recorded_cases("dry_greedy")
    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(run, recorded)) == recorded


@pytest.mark.parametrize(
    "sampling",
    [{"temperature": 0}, {"temperature": 0.3, "seed": 3}],
    ids=["greedy", "sampled"],
)
@pytest.mark.parametrize("route", ["/completion", "/v1/completions"])
def test_the_default_applies_and_a_request_overrides_it(smol, route, sampling):
    def text(**fields):
        reply = smol.post(route, prompt=LINES, max_tokens=8, **sampling | fields)
        return (
            reply["content"] if route == "/completion" else reply["choices"][0]["text"]
        )

    steep = {"dry_base": 40, "dry_allowed_length": 1}
    variants = [
        steep,
        steep | {"dry_multiplier": 0.8, "dry_sequence_breakers": [198]},
        steep | {"dry_sequence_breakers": None},
        steep | {"dry_multiplier": 0},
        {},
        {"dry_sequence_breakers": []},
    ]
    with ThreadPoolExecutor(6) as pool:
        default, spelt_out, null, off, with_breaker, without = pool.map(
            lambda fields: text(**fields), variants
        )
    assert default == spelt_out == null != off
    assert with_breaker.startswith(" red fox\nthe red fox")
    assert not without.startswith(" red fox")


def test_chat_routes_take_the_same_fields(smol):
    messages = [{"role": "user", "content": "Repeat this: one two three four five six"}]
    base = {"messages": messages, "max_tokens": 12, "temperature": 0}
    strong = {"dry_multiplier": 50, "dry_allowed_length": 1}
    openai = [
        smol.post("/v1/chat/completions", **base | dry)["choices"][0]["message"][
            "content"
        ]
        for dry in ({}, strong)
    ]
    assert (
        openai[0]
        != openai[1]
        == smol.post("/v1/messages", **base | strong)["content"][0]["text"]
    )


def test_props_show_the_resolved_breakers_and_sending_them_back_changes_nothing(smol):
    params = smol.props()["default_generation_settings"]["params"]
    assert (params["dry_multiplier"], params["dry_sequence_breakers"]) == (0.8, [198])
    request = {"prompt": LINES, "temperature": 0, "n_predict": 6}
    assert tokens(smol, **params | request) == tokens(smol, **request)


def test_the_repetition_penalty_comes_before_dry_on_every_route(smol):
    body = {
        "prompt": LINES,
        "max_tokens": 1,
        "dry_multiplier": 1,
        "dry_sequence_breakers": [],
        "dry_base": 1.1,
    }
    body |= {"repeat_penalty": 1.3}
    by_vllm = smol.post("/v1/completions", **body, logprobs=5)["choices"][0][
        "logprobs"
    ]["top_logprobs"][0]
    by_our_stages = smol.post("/completion", **body, n_probs=5)[
        "completion_probabilities"
    ][0]["top_logprobs"]
    assert by_vllm == pytest.approx(
        {entry["token"]: entry["logprob"] for entry in by_our_stages}, abs=1e-3
    )


def test_state_survives_preemption_and_reordering(pieces):
    requests = [
        {
            "prompt": [300 + index] * 100,
            "n_predict": 200 + 30 * index,
            "temperature": 0,
            "ignore_eos": True,
        }
        | {
            "dry_multiplier": index % 3 * 2,
            "dry_allowed_length": 1 + index % 2,
            "repeat_penalty": 1 + index % 2 / 10,
        }
        for index in range(6)
    ]
    alone = [tokens(pieces, **request) for request in requests]
    with ThreadPoolExecutor(6) as pool:
        assert (
            list(pool.map(lambda request: tokens(pieces, **request), requests)) == alone
        )
    assert alone[1] != tokens(pieces, **requests[1] | {"dry_multiplier": 0})
    eventually(lambda: pieces.metric("ray_vllm_num_preemptions_total") > 0)
