"""Where a trace places each token in the reply's text."""

import random

import pytest

from drystream.core.messages import Chunk, Repeat
from drystream.core.token_bytes import TokenBytes
from drystream.gateway.dialects.openai.chat import ChatRequest
from drystream.gateway.http.validation import validate_body
from drystream.gateway.output.dry_trace import Trace
from drystream.gateway.output.pipeline import Delta, Output
from harness.clients.replies import HELLO
from harness.tiny_models.models import WEATHER


def tracing(model):
    """A function from tokens to their reply, as if DRY had acted at each of them."""
    prepared = model.resolver.prepare(
        validate_body({"messages": HELLO, "tools": [WEATHER]}, ChatRequest).to_request()
    )
    prompt, token_bytes = (
        prepared.jobs[0].prompt,
        TokenBytes(model.resolver.facts.token_table()),
    )

    def read(tokens, batch):
        output = Output(
            0,
            prepared.rules,
            token_bytes,
            len(prompt),
            trace=Trace(prompt, prepared.rules, token_bytes),
        )
        reply = Delta(0, [], [])
        for start in range(0, len(tokens), batch):
            part = tokens[start : start + batch]
            repeats = {
                start + index: [Repeat(1, 1.0, 1, 0, 1)] for index in range(len(part))
            }
            reply.extend(
                output.feed(
                    Chunk(part, last=start + batch >= len(tokens), repeats=repeats)
                )
            )
        return reply

    return read


def texts_of_tokens(reply, part):
    text = reply.reasoning if part == "reasoning" else reply.text
    return [
        text[each["text_offset"] :][: each["text_length"]]
        for each in reply.dry_trace
        if each["part"] == part
    ]


def test_whitespace_that_ends_a_thought_takes_no_place_in_the_next(tiny):
    model = tiny["qwen3"]
    reply = tracing(model)(
        model.tokens(
            ["<think>", "One", "\n\n", "</think>", "<think>", "Two", "</think>"]
        ),
        1,
    )
    assert texts_of_tokens(reply, "reasoning") == ["One", "", "Two"]


@pytest.mark.parametrize(
    "name", ["qwen3", "gemma4", "glm4.7", "own-harmony", "own-llama3"]
)
def test_each_token_has_one_place_however_they_are_batched(release, name):
    model = release(name)
    read, facts = tracing(model), model.resolver.facts
    markers = sorted(
        [
            facts.vocabulary.pieces[token].decode()
            for token in facts.markers.roles.keys() - {facts.markers.handover}
        ]
    )
    words = [
        *markers,
        "\n",
        "\n",
        " ",
        "we",
        "ather",
        " lost",
        "é🦀",
        "thought\n",
        "analysis",
        '{"name": "weather"}',
    ]
    chance = random.Random(name)
    for _ in range(300):
        tokens = model.tokens(chance.choices(words, k=chance.randint(1, 9)))
        reply = read(tokens, 1)
        assert [entry["id"] for entry in reply.dry_trace] == tokens
        assert reply.dry_trace == read(tokens, len(tokens)).dry_trace
        assert "".join(texts_of_tokens(reply, "reasoning")) == reply.reasoning
