"""Requests that are valid but extreme, each made from a seed.

They suit the `pieces` test model.
"""

import random
import string
from dataclasses import dataclass

from drystream.core.sampling import EVERY_PLACE
from drystream.core.stages import INT32_MAX
from harness.inputs.random_grammars import random_gbnf, random_schema

ROUTES = ["/completion", "/v1/completions", "/v1/chat/completions", "/v1/messages"]
SAMPLING = {
    "seed": [0, 1, 2**32 - 2, 2**63 - 1, -(2**63)],
    "temperature": [0, 1e-30, 1e-5, 0.01, 0.8, 0.8, 2, 1000],
    "top_k": [-1, 1, 2, 40, INT32_MAX],
    "top_p": [0, 1e-9, 0.5, 0.95],
    "min_p": [1e-30, 0.05, 1],
    "repeat_penalty": [0.001, 1.1, 1000],
    "presence_penalty": [-1000, -2, 2, 1000],
    "frequency_penalty": [-1000, -2, 2, 1000],
    "dry_multiplier": [1e-9, 0.8, 1e9],
    "dry_base": [1, 1.75, 1e9],
    "dry_allowed_length": [0, 1, INT32_MAX],
    "dry_penalty_last_n": [-1, 0, 1, INT32_MAX],
    "dry_scope": ["all", "reply", "reply"],
    "dry_trace": [True],
    "dry_sequence_breakers": [[], ["\n", ":"], [5, "one two"], list(string.printable)],
}
PRESET = {
    "typical_p": [0, 0.5, 0.999],
    "top_n_sigma": [1e-9, 1, 1000],
    "xtc_probability": [0.5, 1],
    "xtc_threshold": [0, 0.1, 0.5, 1],
    "min_keep": [1, 5, INT32_MAX],
    "repeat_last_n": [-1, 0, 1, INT32_MAX],
    "top_a": [1e-30, 0.2, 1],
    "dynatemp_range": [1e-9, 0.5, 1000],
    "dynatemp_exponent": [0, 1e-9, 1000],
    "smoothing_factor": [1e-9, 0.3, 1000],
    "smoothing_curve": [1, 3, 1000],
    "adaptive_target": [-1, -1, 0, 0.5, 1],
    "adaptive_decay": [0, 1],
    "mirostat": [0, 0, 0, 1, 2],
    "mirostat_tau": [0, 1000],
    "mirostat_eta": [0, 1000],
}
# vLLM has limits at 128, with and without the model's own end tokens. Ours is 256.
STOP_TOKEN_COUNTS = [1, 100, 126, 127, 128, 129, 256]
# vLLM's own sampler takes 1,024.
BIAS_COUNTS = [1, 20, 1024, 1025]
COSTLY_SCHEMAS = [
    {"type": "string", "pattern": r"^(\w+\s?){1,100}$"},
    {"type": "string", "pattern": "^.{0,5000}$"},
    {"type": "string", "minLength": 3, "maxLength": 100_000},
    {"type": "string", "pattern": "(" * 50_000 + ")" * 50_000},
    {"enum": [f"value {number}" for number in range(2000)]},
]
COSTLY_GRAMMARS = [
    "root ::= root root | [^#]",
    'root ::= "a"{10000}',
    'root ::= "a" never\nnever ::= "b" never "c"',
]
BANNED_STRINGS = [
    list("aeiou"),
    ["\ufffd", "think", " ", '"'],
    [a + b for a in string.printable for b in "abcdef"],
]


FUZZING_KEYS = {
    "heavy": {},
    "light": {},
    "urgent": {"priority": -1},
    "steady": {"priority": -2},
    "limited": {"max_ongoing_requests": 10**6, "tokens_per_minute": 10**9},
}
_SENDERS = [key for key in FUZZING_KEYS if key != "steady"]


@dataclass
class Case:
    route: str
    body: dict
    leaves_after: float | None
    """Seconds after which its client hangs up."""
    key: str


def extreme_case(seed, context, vocabulary):
    chance = random.Random(seed)
    route = chance.choice(ROUTES)
    body = {
        "stream": chance.random() < 0.5,
        "max_tokens": chance.choice([0, 1, 1, 2, 3, 5, 12]),
    }
    body |= _some_of(SAMPLING, chance, share=chance.choice([0.1, 0.4]))
    if chance.random() < 0.3:
        body |= _some_of(PRESET, chance, share=0.5)
        body["samplers"] = chance.sample(EVERY_PLACE, chance.choice([0, 4, 12, 12]))
    if chance.random() < 0.3:
        body |= {"seed": seed, "temperature": 0.8}
    if route != "/v1/messages" and chance.random() < 0.1:
        body["n"] = chance.choices([2, 5, 64], weights=[30, 10, 1])[0]
    if chance.random() < 0.25:
        body["logit_bias"] = _biases(chance, vocabulary)
    if chance.random() < 0.2:
        body |= _logprobs(chance, route)
    if chance.random() < 0.2:
        body["stop_token_ids"] = chance.sample(
            range(vocabulary), chance.choice(STOP_TOKEN_COUNTS)
        )
        body["stop"] = chance.sample(string.ascii_letters, 5)
    if chance.random() < 0.2:
        body["on_loop"] = chance.choice(["stop", "recover"])
    if chance.random() < 0.05:
        body["repetition_detection"] = {
            "max_pattern_size": chance.choice([1, 4096]),
            "min_count": chance.choice([2, 2**31 - 1]),
        }
    if chance.random() < 0.2:
        body["banned_strings"] = chance.choice(BANNED_STRINGS)
    if chance.random() < 0.2:
        body |= {
            "reasoning_budget": chance.choice([0, 1, 3]),
            "chat_template_kwargs": {"enable_thinking": True},
        }
    if chance.random() < 0.25:
        body |= _constraint(chance, route)
    elif chance.random() < (0.7 if "stop_token_ids" in body else 0.3):
        body |= {
            "ignore_eos": chance.random() < 0.5,
            "min_tokens": chance.randint(0, body["max_tokens"]),
        }
    body |= _prompt(chance, route, context, vocabulary)

    leaves_after = None
    if chance.random() < 0.15:
        leaves_after = chance.choice([0.002, 0.02, 0.2, 1]) * chance.random()
        body["max_tokens"] = chance.choice([body["max_tokens"], -1])
    if chance.random() < 0.3:
        body["priority"] = chance.choice([-(2**63) + 1, -1, 0, 1, seed, 2**63 - 1])
    if chance.random() < 0.05:
        body["service_tier"] = "flex"
    return Case(route, body, leaves_after, chance.choice(_SENDERS))


def _some_of(options, chance, share):
    return {
        field: chance.choice(values)
        for field, values in options.items()
        if chance.random() < share
    }


def _biases(chance, vocabulary):
    count = chance.choice([*BIAS_COUNTS, vocabulary - 1, vocabulary])
    tokens = chance.sample(range(vocabulary), min(count, vocabulary))
    amounts = chance.choice([[False], [1e6], [-1e6, 1e6, 0, False], [-1, 5]])
    return [[token, chance.choice(amounts)] for token in tokens]


def _logprobs(chance, route):
    count = chance.choice([0, 1, 20, 100])
    if route == "/completion":
        return {"n_probs": count}
    if route == "/v1/completions":
        return {"logprobs": count, "echo": chance.random() < 0.5}
    return {"logprobs": True, "top_logprobs": count}


def _constraint(chance, route):
    is_costly = chance.random() < 0.2
    schema = chance.choice(COSTLY_SCHEMAS) if is_costly else random_schema(chance)
    kind = chance.choice(["grammar", "json_schema", "tools"])
    if kind == "grammar":
        return {
            "grammar": chance.choice(COSTLY_GRAMMARS)
            if is_costly
            else random_gbnf(chance)
        }
    if kind == "tools" and route == "/v1/chat/completions" and not is_costly:
        function = {"name": "f", "parameters": {"properties": {"a": schema}}}
        return {"tools": [{"function": function}], "tool_choice": "required"}
    return {"json_schema": schema}


def _prompt(chance, route, context, vocabulary):
    """A long one is split over steps.

    Half of them share a beginning, and so a cached prefix.
    """
    length = chance.choices([1, 17, context // 4, context - 1], weights=[20, 20, 3, 1])[
        0
    ]
    source = random.Random(0) if chance.random() < 0.5 else chance
    if route == "/v1/completions" and chance.random() < 0.05 and length < 20:
        return {"prompt": ["one", "two", "as"], "n": 2}
    if route in ROUTES[:2]:
        return {"prompt": source.choices(range(vocabulary), k=length)}
    text = "".join(source.choices(string.ascii_letters, k=length * 3 // 4 + 1))
    return {"messages": [{"role": "user", "content": text}]}
