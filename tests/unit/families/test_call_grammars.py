"""Each release's grammar, held against its template and its parser."""

import json
import os
import random
from functools import cache

import jsonschema
import pytest
import xgrammar

from drystream.core.messages import Chunk
from drystream.families.common.forms.tagged import Tagged
from drystream.gateway.dialects.openai.chat import ChatRequest
from drystream.model.grammar.budget import Budget
from drystream.model.grammar.matcher import Grammar, Vocabulary
from harness.clients import replies
from harness.inputs.random_calls import (
    TOOLS,
    fit_to,
    markers_of,
    most_calls,
    random_calls,
    write,
)
from harness.inputs.random_grammars import PATCH, PATCH_GRAMMAR, members, random_object
from harness.references.grammars import Translator, allowed_in
from tests.unit.conftest import RELEASES_BY_FORM, on_releases
from tests.unit.gateway.output.test_channels import reader
from tests.unit.resolver.grammar.test_schemas import MASKED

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
RANDOM_SCHEMAS = int(os.environ.get("RANDOM_SCHEMAS", "12"))

each_form = on_releases(
    [name for name in RELEASES_BY_FORM if not name.startswith("own-")]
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
    lark = translate(prepared.jobs[0].constraint)
    vocabulary = vocabulary_of(model)
    return lambda: Grammar(
        vocabulary.matcher(lark), vocabulary, prepared.rules.end_tokens, Budget(10**7)
    )


def strict(tools):
    return [tool | {"function": tool["function"] | {"strict": True}} for tool in tools]


@each_form
def test_the_grammar_allows_what_the_template_writes(release, translate, name):
    model, chance = release(name), random.Random(name)
    off = {"chat_template_kwargs": {"enable_thinking": False}}
    new_grammars = [
        grammar_of(model, translate, tools=strict(TOOLS), tool_choice=mode, **off)
        for mode in ("required", "auto")
    ]
    declared = TOOLS[0]["function"]["parameters"]["properties"]
    for _ in range(6):
        calls = random_calls(
            chance, ["ferry", " two words", "é", '"'], most_calls(name)
        )
        in_order = [
            [tool, {key: given[key] for key in declared if key in given}]
            for tool, given in fit_to(name, calls)
        ]
        tokens = write(model, in_order).tokens
        grammars = [new_grammar() for new_grammar in new_grammars]
        for length, token in enumerate([*tokens, model.end_token]):
            accepted = [grammar.accept_tokens("", [token]) for grammar in grammars]
            assert all(accepted), model.tokenizer.decode(tokens[: length + 1], False)


@each_form
def test_whatever_the_grammar_allows_is_a_call_or_the_answer(release, translate, name):
    model, chance = release(name), random.Random(name)
    answer = {
        "type": "json_schema",
        "json_schema": {"name": "word", "schema": {"enum": ["yes"]}},
    }
    for demand in ({"tool_choice": "required"}, {"response_format": answer}):
        body = {
            "tools": FEW_TOOLS,
            "chat_template_kwargs": {"enable_thinking": True},
        } | demand
        new_grammar, read = grammar_of(model, translate, **body), reader(model, **body)
        for _ in range(6):
            tokens = write_at_random(model, new_grammar(), chance)
            reply = read([Chunk(tokens, last=True)])
            text = model.tokenizer.decode(tokens, False)
            assert reply.text.strip() == ("" if reply.calls else '"yes"'), text
            assert reply.calls or "response_format" in demand, text
            assert all(call.arguments["on"] in (True, False) for call in reply.calls), (
                text
            )


def call_judge(model, translate, **body):
    """Tells whether a call to `save` can be written, and is then read as it was."""
    body["chat_template_kwargs"] = {"enable_thinking": False}
    new_grammar, read = grammar_of(model, translate, **body), reader(model, **body)

    def judge(arguments, name="save"):
        tokens = [*write(model, [[name, arguments]]).tokens, model.end_token]
        if not new_grammar().accept_tokens("", tokens):
            return False
        (call,) = read([Chunk(tokens, last=True)]).calls
        assert call.arguments == arguments
        return True

    return judge


def saving(parameters):
    return strict([{"function": {"name": "save", "parameters": parameters}}])


each_syntax = on_releases(
    ["qwen3", "qwen3.5", "gemma4", "glm4.6", "deepseek-v4", "kimi-k3", "minimax-m3"]
)


@each_syntax
@pytest.mark.parametrize("case", MASKED)
def test_the_mask_holds_a_parameter_to_its_schema(release, translate, name, case):
    schema, right, wrong = MASKED[case]
    parameters = members(x={"$ref": "x"}) | {"$defs": {"x": {"$id": "x"} | schema}}
    judge = call_judge(release(name), translate, tools=saving(parameters))
    assert [value for value in right + wrong if judge({"x": value})] == right


@each_syntax
def test_the_mask_holds_the_parameters_together(release, translate, name):
    for case in (
        "dependencies",
        "a map",
        "keys by pattern",
        "texts by pattern",
        "counted keys",
        "allOf",
    ):
        schema, right, wrong = MASKED[case]
        judge = call_judge(release(name), translate, tools=saving(schema))
        assert list(filter(judge, right + wrong)) == right, case
    judge = call_judge(release(name), translate, tools=saving(None))
    assert (judge({}), judge({"a": 1})) == (True, False)


@each_syntax
@pytest.mark.parametrize(
    ("syntax", "definition", "right", "wrong"),
    [
        ("lark", PATCH_GRAMMAR, PATCH, PATCH.replace("+", "!")),
        ("lark", 'start: "(" start ")" LF | /.+/\nLF: /\\n/', '((a "b")\n)\n', "(\n"),
        ("regex", r'\d+"\n[\s\S]*', '12"\n<b>', "12"),
    ],
    ids=["patch", "recursive", "regex"],
)
def test_a_custom_tools_text_is_held_to_its_grammar(
    release, translate, name, syntax, definition, right, wrong
):
    form = {"type": "grammar", "grammar": {"syntax": syntax, "definition": definition}}
    tool = {"type": "custom", "custom": {"name": "save", "format": form}}
    judge = call_judge(release(name), translate, tools=[tool])
    assert (judge({"input": right}), judge({"input": wrong})) == (True, False)


@each_form
def test_beside_a_strict_tool_only_names_and_its_arguments_are_held(
    release, translate, name
):
    model = release(name)
    tools = [*saving(SWITCH), TOOLS[1]]
    judge = call_judge(model, translate, tools=tools)
    assert (judge({"on": True}), judge({"on": 1})) == (True, False)
    assert judge({"undeclared": [1], "path": "a"}, "find")
    # Without its marker, Llama's call to an unknown tool is an ordinary answer.
    if name != "llama3.1":
        assert not judge({}, "other")
    header = "<|channel|>final<|message|>" * (name == "gpt-oss")
    answer = model.tokens([header, '{"name": "Ada"} is <b>JSON</b>.\n'])
    assert grammar_of(model, translate, tools=tools)().accept_tokens(
        "", [*answer, model.end_token]
    )


@each_form
def test_what_is_written_at_random_and_passes_is_valid(release, translate, name):
    model, chance = release(name), random.Random(name)
    passed = 0
    for _ in range(RANDOM_SCHEMAS):
        schema = random_object(chance)
        body = {"tools": saving(schema), "tool_choice": {"function": {"name": "save"}}}
        tokens = write_at_random(model, grammar_of(model, translate, **body)(), chance)
        for call in reader(model, **body)([Chunk(tokens, last=True)]).calls:
            checker = jsonschema.Draft202012Validator.FORMAT_CHECKER
            second = jsonschema.Draft202012Validator(schema, format_checker=checker)
            passes = not translate.fault_in(json.dumps(call.arguments), schema)
            assert passes == second.is_valid(call.arguments), (schema, call)
            passed += passes
    assert passed > RANDOM_SCHEMAS / 3


def write_at_random(model, grammar, chance):
    """Markers, closing tags and the end are favoured, or no text would ever end."""
    forms = model.resolver.facts.markers.family.forms
    tags = [form.tags.close for form in forms if isinstance(form, Tagged)]
    favoured = [*markers_of(model), *(model.tokens([tag]) for tag in tags)]
    favoured.append([model.end_token])
    mask = xgrammar.allocate_token_bitmask(1, LARGEST_VOCABULARY)
    tokens = []
    while not grammar.is_terminated():
        grammar.fill_bitmask(mask, 0)
        likely = [each for each in favoured if grammar.validate_tokens(each) == each]
        if likely and chance.random() < 0.5:
            following = chance.choice(likely)
        else:
            following = [int(chance.choice(allowed_in(mask)))]
        tokens += following
        assert grammar.accept_tokens("", following)
        assert len(tokens) < 5000, model.tokenizer.decode(tokens[:300], False)
    return tokens
