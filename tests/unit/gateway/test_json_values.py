import json
import random

from drystream.gateway.http.json_values import count_values

TEXTS = ["", "a", '"', "\\", '\\"', "\\\\", ",:[{", '"]},', "é🦀"]


def random_value(rng, depth=4):
    """With no empty list or object, which count as if they held a number."""
    size, text = rng.randint(1, 5), "".join(rng.choices(TEXTS, k=3))
    kind = rng.randrange(4 if depth else 2)
    if kind == 2:
        return [random_value(rng, depth - 1) for _ in range(size)]
    if kind == 3:
        return {f"{text}{index}": random_value(rng, depth - 1) for index in range(size)}
    return text if kind else 1.5


def quarters_in(value):
    if isinstance(value, dict):
        return 4 + sum(4 + quarters_in(entry) for entry in value.values())
    if isinstance(value, list):
        return 4 + sum(map(quarters_in, value))
    return 4 if isinstance(value, str) else 1


def test_the_count_agrees_with_a_parser():
    for seed in range(200):
        body = random_value(random.Random(seed))
        text = json.dumps(body, ensure_ascii=seed % 2, indent=seed % 3 or None).encode()
        assert count_values(text) == quarters_in(body) // 4
