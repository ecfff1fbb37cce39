import random

import pytest

from drystream.core.messages import Chunk, OutputRules, TokenTable
from drystream.core.token_bytes import TokenBytes
from drystream.families import Markers
from drystream.gateway.output.automaton import State
from drystream.gateway.output.pipeline import Output
from drystream.gateway.output.stops import StopMatcher

CHARACTERS = "aab é🦀"
PIECES = [
    b"",
    b"\xff",
    b"\xf0\x9f",
    b"\xa6",
    b"\x80",
    b"\x80a",
    b"\xc3",
    b"\xa9",
    b"aba",
    b"ab",
    b"b a",
    b"aaaa",
]
PIECES += [character.encode() for character in CHARACTERS]
TOKEN_BYTES = TokenBytes(TokenTable("", PIECES, frozenset(), Markers()))


def whole_text_search(tokens, stops, keeps_stop):
    text = b""
    for count, token in enumerate(tokens, start=1):
        text += PIECES[token]
        found = [stop for stop in map(str.encode, stops) if stop in text]
        if cuts := [text.find(stop) + len(stop) * keeps_stop for stop in found]:
            return text[: min(cuts)].decode(errors="replace"), "stop", count
    return text.decode(errors="replace"), "length", len(tokens)


def batches(rng, tokens):
    most, start = rng.choice([1, 3, 100]), 0
    while start < len(tokens):
        size = rng.randint(1, most)
        yield Chunk(tokens[start : start + size], last=start + size >= len(tokens))
        start += size


def random_case(rng):
    stops = [
        "".join(rng.choices(CHARACTERS, k=rng.randint(1, 7)))
        for _ in range(rng.randint(0, 5))
    ]
    return rng.choices(range(len(PIECES)), k=rng.randint(1, 40)), stops


@pytest.mark.parametrize("keeps_stop", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_any_batching_equals_a_whole_text_search(seed, keeps_stop):
    rng = random.Random(seed)
    for _ in range(1000):
        tokens, stops = random_case(rng)
        rules = OutputRules(stops, {}, keeps_stop=keeps_stop)
        output, text = Output(0, rules, TOKEN_BYTES, 1), ""
        for chunk in batches(rng, tokens):
            delta = output.feed(chunk)
            text += delta.text
            if delta.finish:
                break
        assert (
            text,
            delta.finish.reason,
            delta.finish.completion_tokens,
        ) == whole_text_search(tokens, stops, keeps_stop)


def test_only_what_can_still_become_a_stop_is_held_back():
    rng = random.Random(0)
    for _ in range(1000):
        tokens, stops = random_case(rng)
        matcher, written, released = StopMatcher(stops), b"", b""
        for token in tokens:
            if matcher.write(PIECES[token]):
                break
            written, released = written + PIECES[token], released + matcher.read()
            beginnings = [
                n
                for n in range(len(written) + 1)
                if any(s.encode().startswith(written[n:]) for s in stops)
            ]
            assert released == written[: min(beginnings, default=len(written))]


def test_work_is_linear_under_long_overlapping_stops(monkeypatch):
    added, add = [], State.add_transition
    monkeypatch.setattr(
        State, "add_transition", lambda *arguments: added.append(1) or add(*arguments)
    )
    matcher = StopMatcher(["a" * length + "b" for length in range(3990, 4000)])
    assert not any(matcher.write(b"aaaa") for _ in range(50_000))
    assert len(added) == 4000  # after which each byte is one dictionary look-up
    assert matcher.write(b"b")
    assert len(matcher.read()) == 200_000 - 3999
