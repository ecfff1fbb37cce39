import json
import random

import pytest

from drystream import RequestError
from drystream.gateway.http import json_values
from drystream.gateway.http.json_parser import UNREAD, parse_object

TEXTS = ["", "a", '"', "\\", '\\"', "\\\\", ",:[{", '"]},', "é🦀"]


def random_value(rng, depth=4):
    """With no empty list or object, which count as one value more than they hold."""
    size, text = rng.randint(1, 5), "".join(rng.choices(TEXTS, k=3))
    kind = rng.randrange(4 if depth else 2)
    if kind == 2:
        return [random_value(rng, depth - 1) for _ in range(size)]
    if kind == 3:
        return {f"{text}{index}": random_value(rng, depth - 1) for index in range(size)}
    return text if kind else 1.5


def held_by(value):
    if isinstance(value, dict):
        return sum(2 + held_by(entry) for entry in value.values())
    return sum(1 + held_by(entry) for entry in value) if isinstance(value, list) else 0


@pytest.mark.parametrize("block_bytes", [2, 7, 2**16])
def test_counts_and_members_agree_with_a_parser(monkeypatch, block_bytes):
    monkeypatch.setattr(json_values, "_BLOCK_BYTES", block_bytes)
    monkeypatch.setattr(json_values, "_LONG_MEMBER_VALUES", 0)
    for seed in range(12):
        rng = random.Random(seed)
        body = {key: random_value(rng, 3) for key in "abc"}
        text = json.dumps(body, ensure_ascii=seed % 2, indent=seed % 3 or None).encode()
        assert (
            json_values.count_values(text)
            == held_by(body)
            <= json_values.max_value_count(text)
        )
        members = json_values.long_members(text)
        assert {
            member.key: json.loads(text[member.start : member.end])
            for member in members
        } == body
        for member in members:
            # The difference is its colon, and the comma after it.
            assert member.values - held_by(body[member.key]) in (1, 2)


IDS = list(range(30_000))


def parse(text, context=None):
    return parse_object(
        bytearray(text.encode()), json_values.ValueBudget(4096), context
    )


@pytest.mark.parametrize(
    "prompt",
    [IDS, [IDS, IDS], ["text", *IDS], [-1, *IDS]],
    ids=["one", "batch", "mix", "bad"],
)
def test_token_ids_are_read_however_many(prompt):
    body = {"before": [1, 2], "prompt": prompt, "after": "]"}
    assert parse(json.dumps(body, indent=1), context=len(IDS) + 3) == body


def test_only_the_longest_members_are_left_unread():
    body = {"long": IDS[:3000], "longest": IDS, "longer": IDS[:3100]}
    assert parse(json.dumps(body)) == body | {"longest": UNREAD, "longer": UNREAD}


def test_a_broken_list_of_ids_is_not_json():
    with pytest.raises(RequestError, match="not valid JSON"):
        parse(json.dumps({"tokens": IDS}).replace("29000,", "29000,,"))
