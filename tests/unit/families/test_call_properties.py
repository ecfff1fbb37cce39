"""Seeded properties of every family's calls, as its templates write them."""

import os
import random

import pytest

from drystream.core.messages import Chunk
from harness.inputs.random_calls import (
    TOOLS,
    WORDS,
    fit_to,
    markers_of,
    most_calls,
    random_calls,
    write,
)
from tests.unit.conftest import RELEASES_BY_FORM, on_releases
from tests.unit.gateway.output.test_channels import reader
from tests.unit.gateway.output.test_stops import batches

ROUNDS = int(os.environ.get("RANDOM_CALLS", "15"))

each_release = on_releases(RELEASES_BY_FORM)


def samples(model, name, with_markers):
    """Random calls, their tokens, and a function that reads tokens."""
    chance = random.Random(f"{name} {with_markers}")
    facts = model.resolver.facts
    # These end a value or the turn wherever they stand, so no model can write them
    # inside an argument.
    unwritable = {'<|"|>', "<|tool_response>", "</arg_value>", "</arg_value:tiny>"}
    unwritable |= {"]<]minimax[>["}
    markers = [
        facts.vocabulary.pieces[token].decode() for token in facts.markers.roles
    ] * with_markers
    words = WORDS + [marker for marker in markers if marker not in unwritable] * 2
    read = reader(model, tools=TOOLS, chat_template_kwargs={"enable_thinking": False})

    def calls_in(tokens, is_cut=False):
        reply = read(
            [Chunk(tokens if is_cut else [*tokens, model.end_token], last=True)]
        )
        # What a damaged name has become is a tool that no client has.
        calls = [call for call in reply.calls if call.name in ("save", "find")]
        return [[call.name, call.arguments] for call in calls], reply

    for _ in range(ROUNDS):
        calls = fit_to(name, random_calls(chance, words, most_calls(name)))
        yield calls, write(model, calls), calls_in


def is_among(some, calls):
    remaining = iter(calls)
    return all(call in remaining for call in some)


@each_release
@pytest.mark.parametrize("with_markers", [False, True], ids=["plain", "markers"])
def test_what_a_template_writes_is_read_back(release, name, with_markers):
    model = release(name)
    for calls, written, calls_in in samples(model, name, with_markers):
        found, reply = calls_in(written.tokens)
        assert (found, reply.text.strip(), reply.reasoning) == (calls, "", ""), (
            model.tokenizer.decode(written.tokens, False)
        )


@pytest.mark.full
@each_release
@pytest.mark.parametrize("with_markers", [False, True], ids=["plain", "markers"])
def test_a_lost_piece_of_structure_gives_the_right_call_or_none(
    release, name, with_markers
):
    model, repaired = release(name), 0
    for calls, written, calls_in in samples(model, name, with_markers):
        for lost in written.structure:
            tokens = written.tokens[: lost.start] + written.tokens[lost.stop :]
            found, _ = calls_in(tokens)
            assert is_among(found, calls), (
                model.tokenizer.decode(tokens, False),
                found,
            )
            # A marker in a faulty call leaves it open which call it belongs to.
            # What is left of a marker in plain text makes a whole list look like prose.
            if not (with_markers or name == "nemotron-nano-v2"):
                assert len(found) >= len(calls) - 1, (
                    model.tokenizer.decode(tokens, False),
                    found,
                )
            repaired += found == calls
    assert repaired


@each_release
def test_a_call_that_is_cut_off_is_never_made(release, name):
    model = release(name)
    for calls, written, calls_in in samples(model, name, with_markers=True):
        for length in range(1, len(written.tokens), 3):
            found, reply = calls_in(written.tokens[:length], is_cut=True)
            assert (found, reply.finish.reason) == (calls[: len(found)], "length")


@each_release
def test_shuffled_pieces_of_calls_leak_no_marker_whatever_the_batching(release, name):
    model, chance = release(name), random.Random(name)
    facts = model.resolver.facts
    markers = markers_of(model)
    never_shown = set(map(model.tokenizer.id_to_token, facts.markers.roles))
    # An answer may name those of a thought.
    never_shown -= set(facts.markers.thoughts or ())
    calls = write(model, random_calls(chance, ["ferry"], most_calls(name))).tokens
    read = reader(model, tools=TOOLS, stop=["ferry"])

    def a_piece():
        start = chance.randrange(len(calls))
        return chance.choice(
            [
                calls,
                calls[:start],
                calls[start : start + 4],
                chance.choice(markers),
            ]
        )

    def outline(reply):
        return (
            reply.text,
            reply.reasoning,
            [call.arguments for call in reply.calls],
            reply.finish,
        )

    for _ in range(8 * ROUNDS):
        tokens = [token for _ in range(chance.randint(1, 6)) for token in a_piece()] + [
            model.end_token
        ]
        whole = read([Chunk(tokens, last=True)])
        assert outline(read(batches(chance, tokens))) == outline(whole)
        assert not any(
            marker in whole.text + whole.reasoning for marker in never_shown
        ), model.tokenizer.decode(tokens, False)
