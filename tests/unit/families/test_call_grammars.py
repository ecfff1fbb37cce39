"""Each release's grammar, held against its template and its parser."""

import random
from functools import cache

import pytest
import xgrammar

from drystream.core.messages import Chunk
from drystream.gateway.dialects.openai.chat import ChatRequest
from drystream.model.grammar.budget import Budget
from drystream.model.grammar.matcher import Grammar, Vocabulary
from harness.clients import replies
from harness.inputs.random_calls import TOOLS, most_calls, random_calls, write
from harness.references.grammars import Translator, allowed_in
from harness.tiny_models.family_models import MODELS
from tests.unit.conftest import on_releases
from tests.unit.gateway.output.test_channels import reader

SWITCH = {
    "type": "object",
    "properties": {"on": {"type": "boolean"}, "room": {"enum": ["hall"]}},
    "required": ["on"],
}
FEW_TOOLS = [
    {
        "type": "function",
        "function": {"name": "switch", "description": "Lights", "parameters": SWITCH},
    }
]
LARGEST_VOCABULARY = 2**16

each_form = on_releases(
    [name for name in MODELS if not name.startswith(("own-", "gemma4-"))]
)


@pytest.fixture(scope="module")
def translate():
    translator = Translator(LARGEST_VOCABULARY)
    yield translator
    translator.close()


@cache
def vocabulary_of(model):
    pieces = model.resolver.facts.token_table().pieces
    return Vocabulary(pieces + [b""] * (LARGEST_VOCABULARY - len(pieces)))


def grammar_of(model, translate, **body):
    """A function that gives a new matcher, as the engine would follow it."""
    prepared = model.resolver.prepare(
        ChatRequest.model_validate({"messages": replies.HELLO} | body).to_request()
    )
    lark = translate(prepared.jobs[0].constraint.structural_tag)
    vocabulary = vocabulary_of(model)
    return lambda: Grammar(
        vocabulary.matcher(lark), vocabulary, prepared.rules.end_tokens, Budget(10**7)
    )


@each_form
def test_the_grammar_allows_what_the_template_writes(release, translate, name):
    model, chance = release(name), random.Random(name)
    off = {"chat_template_kwargs": {"enable_thinking": False}}
    new_grammar = grammar_of(
        model, translate, tools=TOOLS, tool_choice="required", **off
    )
    # A grammar wants the declared order, and JSON's true where Qwen3.5's template
    # writes Python's.
    declared = [
        key
        for key in TOOLS[0]["function"]["parameters"]["properties"]
        if key != "exact"
    ]
    always_thinks = model.tokens(["</think>"]) * (name == "deepseek-r1")
    for _ in range(6):
        calls = random_calls(
            chance, ["ferry", " two words", "é", '"'], most_calls(name)
        )
        in_order = [
            [tool, {key: given[key] for key in declared if key in given}]
            for tool, given in calls
        ]
        tokens = always_thinks + write(model, in_order).tokens
        grammar = new_grammar()
        for length, token in enumerate([*tokens, model.end_token]):
            assert grammar.accept_tokens("", [token]), model.tokenizer.decode(
                tokens[: length + 1], False
            )


@each_form
def test_whatever_the_grammar_allows_is_a_call_or_the_answer(release, translate, name):
    model, chance = release(name), random.Random(name)
    answer = {
        "type": "json_schema",
        "json_schema": {"name": "word", "schema": {"enum": ["yes"]}},
    }
    markers = list(model.resolver.facts.markers.roles)
    mask = xgrammar.allocate_token_bitmask(1, LARGEST_VOCABULARY)
    for demand in ({"tool_choice": "required"}, {"response_format": answer}):
        body = {
            "tools": FEW_TOOLS,
            "chat_template_kwargs": {"enable_thinking": True},
        } | demand
        new_grammar, read = grammar_of(model, translate, **body), reader(model, **body)
        for _ in range(6):
            grammar, tokens = new_grammar(), []
            while not grammar.is_terminated():
                grammar.fill_bitmask(mask, 0)
                tokens.append(next_token(chance, mask, [*markers, model.end_token]))
                assert grammar.accept_tokens("", tokens[-1:])
            reply = read([Chunk(tokens, last=True)])
            text = model.tokenizer.decode(tokens, False)
            assert reply.text.strip() == ("" if reply.calls else '"yes"'), text
            assert reply.calls or "response_format" in demand, text
            assert all(call.arguments["on"] in (True, False) for call in reply.calls), (
                text
            )


def next_token(chance, mask, favoured):
    """Markers and the end are favoured, or no thought would ever close."""
    options = allowed_in(mask)
    likely = [token for token in favoured if token in options]
    return int(
        chance.choice(likely if likely and chance.random() < 0.5 else options.tolist())
    )
