"""Records what llama-server does with seeded presets.

It writes `presets.jsonl` and `windowed_greedy.jsonl`.

Usage: python -m harness.references.record_presets PATH/TO/llama-server
"""

import json
import random
import sys

from drystream.core.sampling import LLAMA_ORDER, Sampling
from harness.data import ROOT
from harness.references.llama_server import llama_server

PROMPTS = [
    "Once upon a time there was a",
    "The cat sat on the mat. The dog sat on the rug. The cat sat on the",
    "Ana: Where is the key?\nBo: I do not know.\nAna: Where is the",
    "My favourite colours are red, green, red, blue, red and",
    "She opened the door and saw",
]
CHOICES = {
    "temperature": [0.3, 0.7, 1.3, 2.5, 4.0],
    "top_k": [3, 12, 40, 90],
    "top_p": [0.3, 0.7, 0.9],
    "min_p": [0.02, 0.05, 0.2],
    "typical_p": [0.3, 0.6, 0.9],
    "top_n_sigma": [0.5, 1.0, 1.5],
    "xtc_probability": [1.0],  # a chance in between is a mix of this and off
    "xtc_threshold": [0.03, 0.06, 0.15, 0.6],
    "min_keep": [2, 6],
    "repeat_penalty": [0.9, 1.1, 1.5],
    "presence_penalty": [-0.5, 0.6, 2.5],
    "frequency_penalty": [0.2, 0.8],
    "repeat_last_n": [0, 4, 9, -1],
    "dry_multiplier": [0.8, 2.0],
    "dry_allowed_length": [1],
    "logit_bias": [[[260, 2.0], [1805, -3.0]], [[2754, 1.5]]],
}
# Every value is spelt out, because llama-server's defaults are not neutral.
NEUTRAL = Sampling().model_dump(exclude={"max_tokens", "seed"}) | {
    "dry_sequence_breakers": ["\n"]
}
LISTED = 100
CLOSEST_GREEDY_CALL = 0.01


def random_preset(rng, keys):
    chosen = {key: rng.choice(CHOICES[key]) for key in keys if rng.random() < 0.45}
    return NEUTRAL | {"prompt": rng.choice(PROMPTS)} | chosen


def distributions(server, rng):
    while True:
        request = random_preset(rng, CHOICES)
        if rng.random() < 0.5:
            request["samplers"] = rng.sample(
                LLAMA_ORDER, rng.randint(5, len(LLAMA_ORDER))
            )
        # top_n_sigma leaves logits of -inf, from which llama.cpp's typical gets an
        # entropy of NaN and no order.
        order = [
            stage for stage in request["samplers"] if stage in ("top_n_sigma", "typ_p")
        ]
        if (
            order == ["top_n_sigma", "typ_p"]
            and request["top_n_sigma"] > 0
            and request["typical_p"] < 1
        ):
            continue
        reply = server.post(
            "/completion",
            **request,
            n_predict=1,
            n_probs=LISTED,
            post_sampling_probs=True,
        )
        # A token that is only part of a character gets no entry.
        for position in reply.get("completion_probabilities", []):
            probabilities = {
                entry["id"]: round(entry["prob"], 6) for entry in position["top_probs"]
            }
            if len(probabilities) > 1:
                yield {"request": request, "probabilities": probabilities}


def greedy_runs(server, rng):
    keys = ["repeat_penalty", "presence_penalty", "frequency_penalty", "dry_multiplier"]
    while True:
        request = random_preset(rng, keys) | {
            "repeat_last_n": rng.choice([3, 8, 16, -1]),
            "n_predict": 24,
        }
        request |= {"repeat_penalty": rng.choice([1.1, 1.3])}
        # Runs with a near tie are left out: there, rounding decides the token.
        tokens = server.post(
            "/completion", **request | {"temperature": 0}, return_tokens=True
        )["tokens"]
        prompt = server.post("/tokenize", content=request["prompt"])["tokens"]
        peek = {"top_k": 2, "n_predict": 1, "n_probs": 2, "post_sampling_probs": True}
        steps = [
            server.post(
                "/completion", **request | peek | {"prompt": prompt + tokens[:n]}
            )
            for n in range(len(tokens))
        ]
        tops = [
            position["top_probs"]
            for step in steps
            for position in step.get("completion_probabilities", [])
        ]
        if all(
            abs(top[0]["prob"] - top[-1]["prob"]) > CLOSEST_GREEDY_CALL for top in tops
        ):
            yield {"request": request | {"temperature": 0}, "tokens": tokens}


def main(program):
    with llama_server(program) as server:
        for name, source, count in (
            ("presets", distributions, 80),
            ("windowed_greedy", greedy_runs, 12),
        ):
            cases = source(server, random.Random(name))
            lines = [json.dumps(next(cases)) + "\n" for _ in range(count)]
            (ROOT / "tests/cases" / f"{name}.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    main(sys.argv[1])
