"""A grammar keeps its language on the way from xgrammar to llguidance.

A costly one harms nothing.
"""

import asyncio
import json
import os
import random

import pytest

from drystream.core.messages import Chat, Constraint, Request
from drystream.errors import RequestError
from drystream.families import FAMILIES, find_markers
from drystream.model.grammar.budget import Budget
from drystream.resolver.grammar import pool
from drystream.resolver.grammar.constraint import build_constraint
from drystream.resolver.json_schema.keywords import unenforced_keywords
from harness.inputs.random_grammars import STRING, members, random_gbnf, random_schema
from harness.references.grammars import (
    END,
    MARKERS,
    PIECES,
    Translator,
    allowed,
    assert_same_language,
    follow,
    gbnf_tag,
    schema_tag,
)

RANDOM_CASES = int(os.environ.get("RANDOM_GRAMMARS", "40"))


@pytest.fixture(scope="module")
def translate():
    translator = Translator(len(PIECES))
    yield translator
    translator.close()


@pytest.mark.parametrize("style", ["json", "qwen_xml"])
@pytest.mark.parametrize(
    "schema",
    [
        {"type": "object"},
        {"type": "string", "format": "uri-reference"},
        {"type": "object", "propertyNames": {"pattern": "^a{2,3}$"}},
        {"type": "object", "patternProperties": {"^a{2,3}$": {"type": "null"}}},
        {"oneOf": [{"type": "number"}, {"type": "integer"}]},
        {"anyOf": [members(a=STRING), {"type": "object"}]},
        {"type": "array", "items": {"$ref": "#"}, "maxItems": 2},
        members(
            a={"type": "object", "patternProperties": {"a{2}": STRING}},
            b={"$ref": "#/properties/a/patternProperties/a{2}"},
        ),
        members(a={"type": "string", "maxLength": 4}, b={}, c={"type": "integer"}),
        members(a={"type": "null"}) | {"additionalProperties": True},
        members(
            pattern={"const": {"pattern": "a{3}"}},
            enum={"type": "string", "pattern": "a{3}"},
        ),
    ],
    ids=json.dumps,
)
def test_a_schema_keeps_its_language(translate, schema, style):
    tag = schema_tag(schema, style=style)
    assert_same_language(tag, translate(tag))


PATTERNS = (  # noqa: SIM905
    "\n"
    r"    ^(\w+\s?){1,5}$  \s\S\w\W\d\D.  [\s\S][^\s][\W]  (?i)a[b-d][^e]\x41"
    r"  (?<n>a)(?P<m>b)(?:c)  (?=a)b(?!c)  a|  ()"
    "\n"
    r"    \x41\u0041\u{41}\/\-\e  a++b  [\w-.]  [\d-a]  \Aa\z  (|a)  a{2}{3}"
    r"  a*?b??c{1,2}?  ^a$|^b$  [a-][-a][\]\[][\^^]"
    "\n"
    r'    (a|")\.  [\u00a0-\u00ff]\xe9  [+--a]  [a\b]\a?  a{2,}  é{2,3}.  "{2}\\'
    r"  [{2}]\{3\}  \u{41}{2}  .{0,7}  a{0}b{10}"
    "\n"
).split()


@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_pattern_keeps_its_language(translate, pattern):
    tag = schema_tag({"type": "string", "pattern": pattern})
    assert_same_language(tag, translate(tag), walks=2)


@pytest.mark.parametrize(
    "grammar",
    [
        'root ::= word "ab" | "(" root ")"\nword ::= [a-z]+',
        'root ::= "é"+ "è" | "(" root root ")"',
        'root ::= "a" tail | "ab" "d" | "(" root ")"\ntail ::= "bc" | "(" tail ")"',
        'root ::= root root | "a"',
        'root ::= ""',
        r'root ::= "\x7f\u2028\U0001F600/\"" [\x00] [^a]{2,3}',
    ],
)
def test_gbnf_that_a_greedy_lexer_would_misread_keeps_its_language(translate, grammar):
    assert_same_language(
        gbnf_tag(grammar), translate(gbnf_tag(grammar)), walks=10, steps=20
    )


@pytest.mark.parametrize("seed", range(RANDOM_CASES))
def test_random_grammars_keep_their_language(translate, seed):
    chance = random.Random(seed)
    gbnf = gbnf_tag(random_gbnf(chance))
    schema = schema_tag(random_schema(chance))
    assert_same_language(schema, translate(schema), walks=3, steps=40, seed=seed)
    if seed != 33:
        assert_same_language(gbnf, translate(gbnf), walks=3, steps=8, seed=seed)
        return
    # Here xgrammar's matcher is wrong: it takes "a", which no rule derives.
    for text, is_whole in ((b"a", False), (b"aa", True)):
        ours = follow(translate(gbnf))
        assert ours.accept_tokens("", [PIECES.index(bytes([byte])) for byte in text])
        assert (END in allowed(ours.fill_bitmask)) == is_whole


def markers_of(family):
    ids = dict(zip(family.token_names, map(PIECES.index, MARKERS), strict=False))
    return find_markers(family.name, " ".join(family.template_signs), ids.get)


@pytest.mark.parametrize(
    "thought",
    [
        pytest.param("open", marks=pytest.mark.full),
        "possible",
        pytest.param("closed", marks=pytest.mark.full),
    ],
)
@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_calls_and_thoughts_keep_their_language(translate, family, thought):
    markers = markers_of(family)
    schemas = {
        "f": members(a=STRING, b={"type": "array", "items": {"enum": ["a", "b"]}}),
        "g": members(a={}),
    }
    tools = [
        {"function": {"name": name, "parameters": schema}}
        for name, schema in schemas.items()
    ]
    for request in (
        Request(Chat([], tools, "required")),
        Request(Chat([], tools), json_schema=schemas["f"]),
    ):
        tag = build_constraint(request, markers, thought, [END], 10**5).structural_tag
        assert_same_language(tag, translate(tag), steps=120)


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "string", "pattern": r"^(\w+\s?){1,100}$"},
        {"type": "string", "pattern": "^.{0,5000}$"},
        {"type": "string", "maxLength": 10**6},
        members(**{f"key{index}": STRING for index in range(2000)}),
        members(**{f"key{index}": {} for index in range(20)})
        | {"minProperties": 2, "additionalProperties": True},
    ],
    ids=["words", "dots", "maxLength", "keys", "free values"],
)
def test_a_schema_that_does_not_refer_to_itself_is_one_lexeme(translate, schema):
    assert "rule" not in translate(schema_tag(schema))


def test_strings_stay_lexemes_beside_recursion(translate):
    lark = translate(
        schema_tag(
            members(a=STRING, b={"$ref": "#"}, c={"type": "array", "items": STRING})
        )
    )
    bodies = dict(line.split(": ", 1) for line in lark.splitlines()[1:])
    any_character = {name for name, body in bodies.items() if "10ffff" in body}
    read_by_the_parser = {
        word
        for name, body in bodies.items()
        if name.startswith("rule")
        for word in body.split()
    }
    assert any_character
    assert any_character.isdisjoint(read_by_the_parser)


@pytest.mark.parametrize(("opening", "closing"), [(b"[", b"]"), (b'{"a":', b"}")])
def test_a_free_value_can_be_as_deep_as_any_body(translate, opening, closing):
    grammar = follow(translate(schema_tag({})))
    assert grammar.accept_tokens("", [*opening * 128, *b"1", *closing * 128, END])


@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
@pytest.mark.full
def test_sixty_tools_with_free_values_are_read(translate, family):
    markers = markers_of(family)
    parameters = [
        members(**{f"a{index}": STRING, "b": {"type": "object"}, "c": {}})
        for index in range(60)
    ]
    tools = [
        {"function": {"name": f"f{index}", "parameters": each}}
        for index, each in enumerate(parameters)
    ]
    constraint = build_constraint(
        Request(Chat([], tools, "required")), markers, "possible", [END], 10**5
    )
    assert allowed(follow(translate(constraint.structural_tag)).fill_bitmask)


def test_a_loop_in_a_loop_does_not_grow_costlier(translate):
    markup = 'root ::= inline+\ninline ::= [a-z ]+ | "[" inline+ "]"'
    grammar = follow(translate(gbnf_tag(markup)))
    assert grammar.accept_tokens("", [*b"[", *b"word " * 4000, *b"]", END])


@pytest.mark.full
def test_a_grammar_too_intricate_to_divide_is_read_by_characters(translate):
    tag = gbnf_tag(f'root ::= [ab]* "a" {"[ab] " * 30} root root | "c"')
    assert_same_language(tag, translate(tag))


def test_options_that_make_llguidance_panic_keep_their_language(translate):
    tag = gbnf_tag('root ::= (("b" | [è-ë] | "é")? | [è-ë])*')
    assert_same_language(tag, translate(tag))


def test_a_list_written_as_recursion_can_be_any_length(translate):
    grammar = follow(
        translate(
            gbnf_tag('root ::= "(" root ")" | "a" rest\nrest ::= "" | "," "a" rest')
        )
    )
    assert grammar.accept_tokens("", [*b"(a", *b",a" * 5000, *b")", END])
    assert grammar.is_terminated()


@pytest.mark.parametrize(
    ("tag", "cause"),
    [
        (
            schema_tag({"type": "string", "pattern": "(" * 50_000 + ")" * 50_000}),
            "nested too deeply",
        ),
        (schema_tag({"type": "string", "pattern": r"\bword{2,3}"}), "Word boundary"),
        (schema_tag({"type": "string", "pattern": "a{3,2}"}), "bound"),
        (gbnf_tag("root ::= root"), "no text"),
        (gbnf_tag("root ::= Token(99999)"), "vocabulary"),
        (gbnf_tag('root[max_tokens=3] ::= "a"*'), "not GBNF"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_bad_grammar_is_refused_and_the_next_is_read(translate, tag, cause):
    with pytest.raises(RequestError, match=cause):
        translate(tag)
    assert translate(gbnf_tag(f'root ::= "{cause}"'))


def explosive(salt):
    """Each rule doubles the one after it."""
    rules = [f"r{index} ::= r{index + 1} r{index + 1}" for index in range(40)]
    return gbnf_tag(
        "\n".join([f'root ::= "{salt}" r0', *rules, 'r40 ::= "(" root ")" | "a"'])
    )


def test_a_burst_with_one_slow_grammar_reads_it_once(translate, monkeypatch):
    monkeypatch.setattr(pool, "_QUICK_SECONDS", 0)
    monkeypatch.setattr(pool, "_SLOW_AT_ONCE", 1)

    async def burst():
        constraint = Constraint("", gbnf_tag('root ::= "burst"'))
        return await asyncio.gather(
            *(translate.pool.translate(constraint) for _ in range(10))
        )

    answers = translate.runner.run(burst())
    assert (
        len({each.lark for each in answers}),
        len({each.owner for each in answers}),
    ) == (1, 10)


@pytest.mark.full
def test_costly_grammars_let_an_ordinary_one_pass_and_too_many_are_turned_away(
    translate, monkeypatch
):
    monkeypatch.setattr(pool, "_SLOW_AT_ONCE", 2)

    async def race():
        costly = [
            asyncio.create_task(
                translate.pool.translate(Constraint("", explosive(salt)))
            )
            for salt in "xyz"
        ]
        await asyncio.sleep(0)
        await translate.pool.translate(Constraint("", gbnf_tag('root ::= "ordinary"')))
        (ended,), running = await asyncio.wait(
            costly, return_when=asyncio.FIRST_COMPLETED
        )
        for task in running:
            task.cancel()
        await asyncio.wait(running)
        return ended.exception()

    assert translate.runner.run(race()).status == 429


@pytest.mark.full
def test_a_grammar_that_explodes_is_ended(translate):
    with pytest.raises(RequestError, match=r"too complex|too large"):
        translate(explosive("s"))


def test_each_end_token_is_allowed_only_where_the_grammar_is_complete(translate):
    ends = {ord("z"), ord("{"), END}
    grammar = follow(translate(gbnf_tag("root ::= [y-z] [y-z]?")), ends)
    assert allowed(grammar.fill_bitmask) == {ord("y")}
    assert not grammar.accept_tokens("", [ord("z")])
    assert grammar.accept_tokens("", [ord("y")])
    assert allowed(grammar.fill_bitmask) == {ord("y"), *ends}


def test_a_draft_can_be_tried_and_taken_back(translate):
    marker = PIECES.index(MARKERS[0])
    grammar = follow(
        translate(gbnf_tag(f'root ::= ExcludeToken({marker})* Token({marker}) "ab"'))
    )
    draft = [ord("x"), PIECES.index(b"aa"), marker, ord("a"), ord("b")]
    before = allowed(grammar.fill_bitmask)
    assert grammar.validate_tokens([*draft, END]) == draft
    assert grammar.validate_tokens([marker, ord("b"), ord("a")]) == [marker]
    assert grammar.accept_tokens("", [*draft, END])
    grammar.rollback(2)
    assert allowed(grammar.fill_bitmask) == {ord("b")}
    grammar.rollback(4)
    assert allowed(grammar.fill_bitmask) == before


@pytest.mark.full
def test_a_spent_budget_rejects_the_next_token_of_all_who_share_it(translate):
    budget, lark = (
        Budget(len(PIECES)),
        translate(gbnf_tag('root ::= x\nx ::= x x | "a" | "b"')),
    )
    costly, other = follow(lark, budget=budget), follow(lark, budget=budget)
    steps = 0
    while allowed(costly.fill_bitmask) and costly.accept_tokens("", [ord("a")]):
        steps += 1
    assert steps > 10
    assert costly._matcher.is_error() or not other.accept_tokens("", [ord("a")])


@pytest.mark.parametrize(
    ("schema", "found"),
    [
        (members(n={"type": ["null", "integer"], "multipleOf": 2}), ["multipleOf"]),
        ({"$defs": {"enum": {"type": "array", "uniqueItems": True}}}, ["uniqueItems"]),
        ({"type": "string", "format": "colour"}, ['the format "colour"']),
        (
            {"type": "string", "pattern": "a", "maxLength": 2},
            ["pattern beside maxLength"],
        ),
        (
            {"type": "object", "propertyNames": {"pattern": "a", "minLength": 2}},
            ["pattern beside minLength"],
        ),
        ({"anyOf": [{"allOf": [STRING, STRING]}]}, ["allOf with several schemas"]),
        ({"const": {"type": "integer", "multipleOf": 2}}, []),
        (members(multipleOf={"type": "string", "format": "uuid"}), []),
    ],
    ids=json.dumps,
)
def test_keywords_that_would_not_be_enforced_are_found(schema, found):
    assert list(unenforced_keywords(schema)) == found
