"""Records what llama-server does with seeded presets.

Usage: python -m harness.references.record_presets PATH/TO/llama-server NAME...

Each name is that of a file in `tests/cases`: presets, windowed_greedy or adapting.
"""

import json
import random
import sys

from drystream.core.sampling import Sampling
from drystream.core.stages import DEFAULT_ORDER, STAGES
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
ADAPTING = [
    {"mirostat": 2, "mirostat_tau": 1.7, "mirostat_eta": 0.8, "temperature": 0.9},
    {"adaptive_target": 0.3, "adaptive_decay": 0.4, "top_k": 3, "samplers": "kta"},
    {"mirostat": 1, "mirostat_tau": 1.2, "mirostat_eta": 0.7, "temperature": 0.8},
    {"dynatemp_range": 0.6, "dynatemp_exponent": 1.7, "top_k": 3},
    {"mirostat": 2, "mirostat_tau": 1.8, "dry_multiplier": 3, "top_k": 2},
    {"adaptive_target": 0.6, "min_p": 0.25, "temperature": 1.4, "samplers": "amt"},
    {"mirostat": 1, "mirostat_tau": 1, "logit_bias": [[260, 1.0]], "min_p": 0.9},
    {"dynatemp_range": 1.5, "temperature": 0.7, "top_k": 3, "samplers": "tk"},
    {"adaptive_target": 0, "dynatemp_range": 0.5, "top_k": 2, "samplers": "kta"},
]
LLAMA_ORDER = [name for name in DEFAULT_ORDER if STAGES[name].letter]
# Every value is spelt out, because llama-server's defaults are not neutral.
NEUTRAL = Sampling().model_dump(exclude={"max_tokens", "seed"}) | {
    "dry_sequence_breakers": ["\n"],
    "samplers": LLAMA_ORDER,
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
            probabilities = _probabilities(position)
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


def trees(server, rng):
    """A stage that adapts has a distribution after each reply so far.

    Neither server can be made to choose a token, so this records many short replies.
    """
    for settings in ADAPTING:
        request = NEUTRAL | {"prompt": rng.choice(PROMPTS), "n_predict": 4} | settings
        request["samplers"] = Sampling(samplers=request["samplers"]).samplers
        peek = {"n_probs": LISTED, "post_sampling_probs": True, "cache_prompt": False}
        after = {}
        for seed in range(60):
            reply = server.post("/completion", **request | peek, seed=seed)
            tokens = []
            for position in reply["completion_probabilities"]:
                after[" ".join(tokens)] = _probabilities(position)
                tokens.append(str(position["id"]))
        yield {"request": request, "after": after}


def _probabilities(position):
    return {entry["id"]: round(entry["prob"], 6) for entry in position["top_probs"]}


SOURCES = {
    "presets": (distributions, 80),
    "windowed_greedy": (greedy_runs, 12),
    "adapting": (trees, len(ADAPTING)),
}


def main(program, *names):
    with llama_server(program) as server:
        for name in names:
            source, count = SOURCES[name]
            cases = source(server, random.Random(name))
            lines = [json.dumps(next(cases)) + "\n" for _ in range(count)]
            (ROOT / "tests/cases" / f"{name}.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    main(*sys.argv[1:])
