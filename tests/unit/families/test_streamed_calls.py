"""Seeded properties of long calls, which every family sends in pieces."""

import json
import os
import random

import pytest

from drystream.core.messages import Chunk
from drystream.families.common.calls.streaming import HELD_TOKENS
from drystream.gateway.output.channels import Arguments
from harness.inputs.random_calls import (
    TOOLS,
    WORDS,
    fit_to,
    most_calls,
    random_calls,
    write,
)
from tests.unit.conftest import RELEASES_BY_FORM, on_releases
from tests.unit.families.test_calls import OFF, gemma, hermes, parameter, tools, xml
from tests.unit.gateway.output.test_channels import Q, reader
from tests.unit.gateway.output.test_stops import batches

ROUNDS = int(os.environ.get("RANDOM_CALLS", "15")) // 5
FILE = "".join(f"def ferry_{n}():\n    return [{n}, 'é']\n" for n in range(40))

each_release = on_releases(RELEASES_BY_FORM)


def long_calls(chance, name):
    """One of them has a long value, of any kind."""
    calls = random_calls(chance, WORDS, most_calls(name))

    def text(words):
        return "".join(chance.choices([*WORDS, "<p>", "</p>", "\t", "10"], k=words))

    key, value = chance.choice(
        [
            ("text", "a" + text(600)),
            ("path", "a" + text(600)),
            ("tags", [text(6) for _ in range(100)]),
            ("more", {"left": list(range(-150, 150)), "right": "a" + text(300)}),
        ]
    )
    arguments = chance.choice(calls)[1]
    members = [*arguments.items()]
    members.insert(chance.randint(0, len(members)), (key, None))
    arguments.clear()
    arguments |= dict(members) | {key: value}
    return fit_to(name, calls)


def pieces_of(reply):
    return [event for event in reply.events if isinstance(event, Arguments)]


def outline(reply):
    pieces = [(each.name, each.text, each.is_first) for each in pieces_of(reply)]
    return pieces, reply.text, reply.finish


def parses(text):
    try:
        json.loads(text)
    except ValueError:
        return False
    return True


@each_release
def test_the_pieces_join_to_the_whole_arguments_under_any_batching(release, name):
    model, chance = release(name), random.Random(name)
    read = reader(model, tools=TOOLS, **OFF)
    for _ in range(ROUNDS):
        calls = long_calls(chance, name)
        tokens = [*write(model, calls).tokens, model.end_token]
        whole = read([Chunk(tokens, last=True)])
        assert outline(read(batches(chance, tokens))) == outline(whole)
        joined = [[each.name, json.loads(each.text)] for each in whole.arguments]
        assert joined == [[call.name, call.arguments] for call in whole.calls] == calls
        assert len(pieces_of(whole)) > 8, model.tokenizer.decode(tokens, False)
        assert (whole.finish.reason, whole.text.strip()) == ("tool_calls", "")


@pytest.mark.full
@each_release
def test_a_spoilt_long_call_is_right_or_never_parses(release, name):
    model, chance = release(name), random.Random(name)
    read = reader(model, tools=TOOLS, **OFF)
    spoilt = 0
    for _ in range(ROUNDS):
        calls = long_calls(chance, name)
        tokens, structure = write(model, calls)
        cut = chance.randrange(len(tokens) // 2, len(tokens) - 12)
        late = [lost for lost in structure if lost.start > HELD_TOKENS]
        variants = [tokens[:cut]]
        for lost in chance.sample(late, min(len(late), 4)):
            variants.append(
                [*tokens[: lost.start], *tokens[lost.stop :], model.end_token]
            )
        for variant in variants:
            reply = read([Chunk(variant, last=True)])
            assert outline(read(batches(chance, variant))) == outline(reply)
            for each in reply.arguments:
                if each.call and each.name in ("save", "find"):
                    assert [each.name, json.loads(each.text)] in calls
                elif not each.call:
                    assert (parses(each.text), reply.finish.reason) == (False, "length")
                    spoilt += 1
    assert spoilt


def read_text(model, text, **body):
    tokens = [*model.tokens([text]), model.end_token]
    read = reader(model, **tools() | OFF | body)
    return read(Chunk([token]) for token in tokens), read.output


def test_a_call_of_a_thousand_tokens_is_held_only_at_first(release):
    model = release("qwen3.5")
    tokens = model.tokens([xml(parameter("query", FILE * 2))])
    assert len(tokens) > 1000
    read = reader(model, **tools(), **OFF)

    def sent_after(count):
        return "".join(each.text for each in read([Chunk(tokens[:count])]).arguments)

    assert not sent_after(HELD_TOKENS)
    for count in (300, 600, 1000):
        written = model.tokenizer.decode(tokens[20:count])
        assert len(sent_after(count)) > len(written) - 60


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("qwen3", hermes(f'{{"query": "{FILE}"}}'), FILE),
        ("qwen3", hermes(f"{{'query': {FILE!r},}}"), FILE),
        ("qwen3", hermes(json.dumps({"query": "🦀é" * 200})), "🦀é" * 200),
        ("qwen3", hermes(json.dumps({"query": FILE})[:-1]), FILE),
        ("qwen3", hermes('{"query": "' + "a b " * 200 + "c}"), "a b " * 200 + "c"),
        ("qwen3.5", xml(f"<parameter=query>\n{FILE}.\n") + xml(""), FILE + "."),
        ("qwen3.5", xml(parameter("query", FILE)).removesuffix("</tool_call>"), FILE),
        (
            "qwen3.5",
            xml(parameter("query", FILE + xml("") + FILE)),
            FILE + xml("") + FILE,
        ),
        (
            "gemma4",
            gemma(f"{{query:{Q}{FILE}<|channel>{FILE}{Q}"),
            f"{FILE}<|channel>{FILE}",
        ),
    ],
    ids=[
        "raw newlines",
        "Python",
        "escapes",
        "lost brace",
        "lost quote",
        "lost tag",
        "lost closer",
        "quoted call",
        "quoted marker",
    ],
)
def test_a_repair_that_only_appends_or_escapes_applies_to_a_long_call(
    release, name, text, value
):
    reply, _ = read_text(release(name), text)
    assert json.loads(reply.arguments[0].text) == {"query": value}
    assert len(pieces_of(reply)) > 4


@pytest.mark.parametrize(
    ("text", "count"),
    [
        (hermes('{"query": "ferry}') + " and so on" * 200, 1),
        (hermes(json.dumps({"tags": json.dumps(list(range(400)))})), None),
        (f"<think>{hermes(json.dumps({'query': FILE}))}", 1),
        (hermes(json.dumps({"query": FILE})).removeprefix("<tool_call>\n"), 1),
    ],
    ids=["short and faulty", "a list in quotes", "in a thought", "no opener"],
)
def test_what_only_the_end_can_tell_is_held(release, text, count):
    reply, _ = read_text(release("qwen3"), text, chat_template_kwargs={})
    (call,) = reply.calls
    assert json.loads(reply.arguments[0].text) == call.arguments
    assert len(pieces_of(reply)) <= (count or 2)


def test_a_long_call_that_cannot_be_read_ends_the_reply_and_leaks_nothing(release):
    twice = json.dumps({"query": FILE}).replace('"}', '", "query": "b"}')
    text = hermes("{}") + hermes(twice) + "More." + hermes("{}")
    reply, output = read_text(release("qwen3"), text)
    assert [parses(each.text) for each in reply.arguments] == [True, False]
    assert (reply.finish.reason, reply.text, output.spoilt_call) == (
        "length",
        "",
        "find",
    )


def test_many_short_calls_in_one_list_keep_their_neighbours(release):
    good = '{"name": "find", "arguments": {"query": "the next ferry"}}'
    broken = '{"name": "find", "arguments": {"query" "a"}}'
    text = f"[TOOL_CALLS][{', '.join([good] * 30 + [broken, good])}]"
    reply, _ = read_text(release("mistral-nemo"), text)
    assert (len(reply.calls), reply.finish.reason) == (31, "tool_calls")
