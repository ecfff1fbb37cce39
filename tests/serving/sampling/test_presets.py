"""A llama.cpp preset means the same here.

`harness/references/record_presets.py` recorded the cases.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.serving.conftest import on_both_runners

PEEK = {"n_predict": 1, "n_probs": 100, "post_sampling_probs": True}


def distribution(server, **request):
    (position,) = server.post("/completion", **request | PEEK)[
        "completion_probabilities"
    ]
    return {str(entry["id"]): entry["prob"] for entry in position["top_probs"]}


@on_both_runners
def test_the_sampled_distribution_equals_llama_servers(server, recorded_cases):
    def error(case):
        ours, theirs = distribution(server, **case["request"]), case["probabilities"]
        # Two full lists may end differently, among tokens that are about equally
        # likely.
        unlisted = min(theirs.values()) if len(theirs) == len(ours) == 100 else 0
        return max(
            abs(ours.get(token, unlisted) - theirs.get(token, unlisted))
            for token in ours | theirs
        )

    recorded = recorded_cases("presets")
    with ThreadPoolExecutor(16) as pool:
        errors = list(pool.map(error, recorded))
    print(f"largest difference in {len(errors)} presets: {max(errors):.1e}")
    assert [
        (case["request"], error)
        for case, error in zip(recorded, errors, strict=True)
        if error > 1e-3
    ] == []


@on_both_runners
def test_greedy_runs_with_windowed_penalties_give_llama_servers_tokens(
    server, recorded_cases
):
    recorded = recorded_cases("windowed_greedy")
    with ThreadPoolExecutor(16) as pool:
        replies = pool.map(
            lambda case: server.post(
                "/completion", **case["request"], return_tokens=True
            ),
            recorded,
        )
    assert [reply["tokens"] for reply in replies] == [
        case["tokens"] for case in recorded
    ]


@on_both_runners
def test_top_a_and_smoothing_follow_their_rules(server):
    def probabilities(**fields):
        found = distribution(server, prompt="She opened the door and saw", **fields)
        return np.array(list(found.values())[:8])

    plain = probabilities()
    kept = plain[plain >= 0.5 * plain[0] ** 2]
    assert 1 < len(kept) < len(plain)
    assert probabilities(top_a=0.5) == pytest.approx(kept / kept.sum(), abs=1e-4)

    gap = np.log(plain / plain[0])
    smoothed = probabilities(smoothing_factor=0.2, smoothing_curve=2)
    expected = 0.2 * (gap**3 - gap**2) / 2
    assert np.log(smoothed / smoothed[0]) == pytest.approx(expected, abs=1e-3)


def test_openai_routes_keep_vllms_order_until_a_llama_field_is_set(smol):
    preset = {"prompt": "She opened the door and saw", "temperature": 2, "min_p": 0.2}

    def candidates(**fields):
        reply = smol.post(
            "/v1/completions", **preset | fields, max_tokens=1, logprobs=100
        )
        return len(reply["choices"][0]["logprobs"]["top_logprobs"][0])

    temperature_last = len(distribution(smol, **preset))
    assert candidates() > temperature_last == candidates(xtc_probability=0)
    assert (
        candidates(samplers=["temperature", "min_p"])
        == candidates()
        < candidates(temperature=2.01, min_p=0.19)
    )


def test_a_value_that_vllm_refuses_still_has_vllms_meaning(pieces):
    def text(**fields):
        body = {
            "prompt": list(range(3, 370)),
            "max_tokens": 60,
            "temperature": 0,
            "ignore_eos": True,
        }
        return pieces.post("/v1/completions", **body, repeat_penalty=1.2, **fields)[
            "choices"
        ][0]["text"]

    # vLLM takes a penalty up to 2, and counts it over the output alone.
    assert (
        text(frequency_penalty=2)
        == text(frequency_penalty=2.000001)
        != text(frequency_penalty=2, repeat_last_n=-1)
    )


def test_a_seed_makes_xtc_repeatable_in_any_batch(pieces):
    def tokens(seed):
        body = {
            "prompt": "one",
            "n_predict": 40,
            "temperature": 0,
            "xtc_probability": 0.5,
            "xtc_threshold": 0.02,
        }
        return pieces.post(
            "/completion", **body, seed=seed, ignore_eos=True, return_tokens=True
        )["tokens"]

    alone = [tokens(seed) for seed in range(3)]
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(tokens, [0, 1, 2] * 2)) == alone * 2
    assert len(set(map(tuple, alone))) == 3


@on_both_runners
def test_a_flat_distribution_keeps_most_of_the_vocabulary(server):
    """So hot that all tokens are about equally likely.

    The best one's share then tells how many are left.
    """
    flat = {
        "prompt": "She opened the door and saw",
        "temperature": 1000,
        "dry_multiplier": 0,
    }
    flat["samplers"] = ["temperature", "typ_p", "top_p", "min_p", "xtc"]

    def best_share(**filters):
        return max(distribution(server, **flat | filters).values())

    whole = best_share()
    assert whole == pytest.approx(1 / 49_152, rel=0.05)
    left = best_share(typical_p=0.9, top_p=0.8, min_p=0.5, xtc_probability=1)
    assert whole / left == pytest.approx(0.9 * 0.8, rel=0.03)
