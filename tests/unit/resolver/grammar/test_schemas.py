"""What the mask lets a model write under a schema, and what the validator says then."""

import json
import random

import jsonschema_rs
import pytest

from drystream.core.messages import GRAMMAR_KEYWORD
from drystream.errors import RequestError
from harness.inputs.random_grammars import STRING, members
from harness.references.grammars import can_write

INTEGER, BOOLEAN = {"type": "integer"}, {"type": "boolean"}
NUMBER = {"type": "number"}
PAIR = {"type": "array", "items": [INTEGER, BOOLEAN]}
ABC = members(a=INTEGER, b=INTEGER, c=INTEGER)


def objects(*key_sets):
    return [dict.fromkeys(keys, 1) for keys in key_sets]


# Each has a schema, what can be written, and what cannot. Calls are tried on them too.
MASKED = {
    "any text": (STRING | {"minLength": 1}, ['a\n"b"\t\\', "3", "é🦀"], [""]),
    "a long text": (STRING | {"minLength": 3, "maxLength": 10**5}, ["<a>"], ["ab"]),
    "a prefix": (STRING | {"pattern": "^a|z$"}, ["ab", "yz"], ["ba"]),
    "a lookahead": (STRING | {"pattern": r"^(?!\.)\b[\w-.]+$"}, ["a-b"], ["a b"]),
    "a pattern and a length": (
        STRING | {"pattern": r"^\p{L}+$", "maxLength": 3},
        ["Åse"],
        ["a1", "abcd"],
    ),
    "a format": (
        STRING | {"format": "date-time"},
        ["2026-02-03T04:05:06+01:00"],
        ["2026-02-03T04:05:06"],
    ),
    "an unknown format": (STRING | {"format": "path"}, ["/a b"], []),
    "bounds": (
        NUMBER | {"exclusiveMinimum": 0, "maximum": 90},
        [59.9138688, 1e-07, 90],
        [0, 90.5, -1],
    ),
    "bounds of 64 bits": (
        INTEGER | {"minimum": -(2**63), "maximum": 2**63 - 1},
        [-5, 2**40],
        [1.5],
    ),
    "multiples": (INTEGER | {"multipleOf": 5, "minimum": -10}, [-10, 0, 15], [-15, 7]),
    "flags as bounds": (INTEGER | {"minimum": 1, "exclusiveMinimum": True}, [2], [1]),
    "constants": (
        {"enum": ["a", 2**53 + 1, [1], {"b": "c"}, 3], "maximum": 2**60, "minimum": 4},
        ["a", 2**53 + 1, [1], {"b": "c"}],
        ["b", 2**53, [2], {}, 3],
    ),
    "nullable": (INTEGER | {"enum": [1], "nullable": True}, [1, None], [2]),
    "an optional text": (
        {"anyOf": [{"not": {}}, STRING | {"minLength": 9}, {"type": "null"}]},
        ["long enough", None],
        ["short"],
    ),
    "capitals": ({"type": ["INTEGER", "Boolean"], "enum": None}, [1, True], [1.5]),
    "a tuple": (PAIR, [[1, True, "more"], [1], []], [[True], [1, 1]]),
    "a closed tuple": (
        PAIR | {"additionalItems": False, "minItems": 2},
        [[1, True]],
        [[1], [1, True, 1]],
    ),
    "counted items": (
        PAIR | {"additionalItems": INTEGER, "minItems": 3, "maxItems": 4},
        [[1, True, 2], [1, True, 2, 3]],
        [[1, True], [1, True, True], [1, True, 2, 3, 4]],
    ),
    "declared keys": (
        ABC | {"required": ["b"]},
        objects("b", "abc"),
        objects("a", "bd"),
    ),
    "a forbidden key": (members(a=INTEGER, b=False), objects("a"), objects("ab")),
    "a map": (
        members(a=BOOLEAN) | {"additionalProperties": INTEGER, "required": ["b"]},
        [{"a": True, "b": 1, "c d": 2}],
        [{}, {"a": 1, "b": 1}, {"b": 1, "c": True}],
    ),
    "keys by pattern": (
        members(ax={"minimum": 1}) | {"patternProperties": {"x": INTEGER}},
        objects(["ax", "bxb"]),
        [{"ax": 0}, {"ax": True}, {"x": True}, {"y": 1}],
    ),
    "texts by pattern": (
        {"type": "object", "patternProperties": {"^x": STRING}},
        [{"x": "12"}],
        [],
    ),
    "a text that cannot be": (
        members(a=STRING | {"pattern": "^a{5}$", "maxLength": 3}),
        [{}],
        [{"a": "aaa"}],
    ),
    "named keys": (
        {"type": "object", "propertyNames": {"enum": ["a", "b"]}},
        objects("ab"),
        objects("c"),
    ),
    "counted keys": (
        ABC | {"minProperties": 1, "maxProperties": 2, "required": ["c"]},
        objects("c", "ac"),
        objects("", "ab", "abc"),
    ),
    "allOf": (
        {"allOf": [members(a=members(b=INTEGER)), members(a=members(c=INTEGER))]},
        [{"a": {"b": 1, "c": 1}}],
        [{"a": {"d": 1}}, {"b": 1}],
    ),
    "keys beside anyOf": (
        ABC | {"anyOf": [{"required": ["a"]}, {"required": ["b"]}]},
        objects("ac", "b"),
        [*objects("c"), [1]],
    ),
    "dependencies": (
        ABC | {"dependencies": {"a": ["b"], "b": members(c={"const": 1})}},
        objects("", "b", "abc"),
        [*objects("ac"), {"b": 1, "c": 2}],
    ),
    "a condition": (
        members(a=INTEGER) | {"if": members(a={"const": 1}), "then": ABC},
        objects("a", "ab"),
        [{"a": 2, "b": 1}],
    ),
    "keywords beside a recursive reference": (
        members(a=INTEGER, b={"$ref": "#", "required": ["a"]}),
        [{"b": {"a": 1, "b": {"a": 2}}}],
        [{"b": {}}],
    ),
}
REFERENCES = {
    "anchor": {"$ref": "#pair", "definitions": {"a": PAIR | {"id": "#pair"}}},
    "own address": {"id": "urn:x#", "$ref": "urn:x#/$defs/a", "$defs": {"a": PAIR}},
    "inner address": {"$ref": "pair.json", "$defs": {"a": PAIR | {"$id": "pair.json"}}},
    "escapes": {"$ref": "#/definitions/a~1b%20c", "definitions": {"a/b c": PAIR}},
    "into a tuple": {
        "items": [INTEGER, {"$ref": "#/$defs/a/items/1", "id": "generated"}],
        "$defs": {"a": PAIR},
    },
    "draft 7 reads nothing beside it": {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "$ref": "#/definitions/a",
        "maxItems": 1,
        "definitions": {"a": PAIR},
    },
}
ANSWERS = MASKED | {
    name: (schema, [[1, True]], [[1, 1]]) for name, schema in REFERENCES.items()
}
ANSWERS["order"] = (ABC, objects("ac"), objects("ca"))


@pytest.mark.parametrize("case", ANSWERS)
def test_the_mask_holds_an_answer_to_its_schema(workers, case):
    schema, right, wrong = ANSWERS[case]
    lark = workers.answer(schema)
    texts = [json.dumps(value, ensure_ascii=False, indent=2) for value in right + wrong]
    written = [text for text in texts if can_write(lark, text)]
    assert list(map(json.loads, written)) == right
    assert not any(workers.fault_in(text, schema) for text in written)


@pytest.mark.parametrize(
    ("schema", "right", "wrong"),
    [
        (STRING | {"maxLength": 2}, r'"\u00e9\ud83e\udd80"', r'"\ud83e"'),
        (STRING, r'"\/"', '"\t"'),
        ({"const": "é"}, r'"\u00e9"', '"e"'),
        ({"type": "array"}, "[" * 200 + "]" * 200, "[1,]"),
        ({"type": "array"}, f"[1{' ' * 64}]", f"[1{' ' * 65}]"),
        (ABC | {"additionalProperties": True}, '{"a":1,"d":1}', '{"a":1,"a":2}'),
    ],
    ids=lambda value: str(value)[:20],
)
def test_how_a_value_may_be_spelt(translate, schema, right, wrong):
    lark = translate(schema)
    assert (can_write(lark, right), can_write(lark, wrong)) == (True, False)


@pytest.mark.parametrize("seed", range(12))
def test_a_range_has_no_hole_and_no_excess(translate, seed):
    chance = random.Random(seed)
    bounds = [0, 0.01, 0.25, 0.99, 1, 9.09, 99.99, -0.25, -1, -10.5]
    low, high = sorted(chance.sample(bounds, 2))
    schema = NUMBER | {
        chance.choice(["minimum", "exclusiveMinimum"]): low,
        chance.choice(["maximum", "exclusiveMaximum"]): high,
    }
    wholes = ["-11", "-10", "-1", "-0", "0", "1", "9", "10", "99", "100"]
    fractions = [
        "",
        ".0",
        ".01",
        ".010",
        ".09",
        ".2",
        ".25",
        ".251",
        ".50",
        ".9",
        ".99",
    ]
    texts = {whole + fraction for whole in wholes for fraction in fractions}
    texts -= {"-0", "-0.0"}
    lark = translate(schema)
    valid = {text for text in texts if jsonschema_rs.is_valid(schema, float(text))}
    assert {text for text in texts if can_write(lark, text)} == valid

    cents = translate(schema | {"multipleOf": 0.01})
    assert all(
        can_write(cents, text) for text in valid if len(text.partition(".")[2]) < 3
    )


@pytest.mark.parametrize(
    ("pattern", "text"),
    [
        *((r"\A[^\0]+\Z", "a"), (r"^\<[^]]+\>$", "<a>"), ("^[^]{a}$", "\n{a}")),
        *((r"^[\w-.]+\d-\d$", "a-.1-2"), (r"^[+-\d]$", "-")),
    ],
)
def test_a_pattern_may_be_spelt_as_for_python_or_a_browser(workers, pattern, text):
    schema = STRING | {"pattern": pattern}
    assert can_write(workers.answer(schema), json.dumps(text))
    assert [
        bool(workers.fault_in(json.dumps(each), schema)) for each in (text, "")
    ] == [False, True]


SET = {"type": "array", "uniqueItems": True}
MANY_CONDITIONS = [
    {"if": {"required": [f"a{n}"]}, "then": members(**{f"b{n}": INTEGER})}
    for n in range(30)
]


@pytest.mark.parametrize(
    ("schema", "right", "wrong", "fault"),
    [
        (members(a=SET), {"a": [1, 2]}, {"a": [1, 1]}, '"#/a" breaks uniqueItems'),
        (SET | {"nullable": True}, None, [1, 1], '"#" breaks uniqueItems'),
        ({"not": {"const": 1}}, 2, 1, "breaks not"),
        ({"oneOf": [NUMBER, INTEGER]}, 1.5, 1, "breaks oneOf"),
        ({"contains": {"const": 1}}, [2, 1], [2], "breaks contains"),
        (STRING | {"pattern": "^(?!a)"}, "b", "a", "breaks pattern"),
        (STRING | {"format": "date"}, "2024-02-29", "2026-02-29", "breaks format"),
        (
            {"allOf": MANY_CONDITIONS},
            {"a29": 1, "b29": 1},
            {"a29": 1, "b29": "x"},
            '"#/b29" breaks type',
        ),
    ],
    ids=lambda value: str(value)[:20],
)
def test_the_validator_judges_what_the_mask_cannot(
    workers, schema, right, wrong, fault
):
    lark = workers.answer(schema)
    assert all(can_write(lark, json.dumps(value)) for value in (right, wrong))
    assert workers.fault_in(json.dumps(right), schema) == ""
    assert fault in workers.fault_in(json.dumps(wrong), schema)


def test_the_validator_refuses_what_no_client_could_read(workers):
    assert "not JSON" in workers.fault_in('{"a": ', {})
    assert "1e999" in workers.fault_in("1e999", {})


def test_the_validator_knows_a_custom_tools_grammar(workers):
    schema = STRING | {GRAMMAR_KEYWORD: ["regex", "a+b"]}
    faults = [workers.fault_in(text, schema) for text in ('"aab"', '"aa"', '"b"')]
    assert ["grammar" in fault for fault in faults] == [False, True, True]


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        (members(a={"type": "colour"}), '"#/properties/a/type", "colour"'),
        (members(a=5), '"#/properties/a", 5'),
        (
            {"$ref": "#/$defs/a", "$defs": {"a": {"minimum": "x"}}},
            '"#/$defs/a/minimum"',
        ),
        (members(a=INTEGER | {"required": True}), '"#/properties/a/required"'),
        (STRING | {"pattern": "("}, '"#/pattern"'),
        (members(a={"$ref": "#/$defs/b"}), '"#/properties/a/$ref", "#/$defs/b"'),
        ({"items": {"$ref": "http://127.0.0.1:9/a"}}, "no other document"),
        ({"$ref": "file:///a.json"}, "no other document"),
        ({"$schema": "http://json-schema.org/draft-03/schema#"}, "draft 3"),
        ({"anyOf": [{"$ref": "#"}]}, "only by itself"),
        (INTEGER | {"minimum": 2, "maximum": 1}, "no value"),
        (members(a=False) | {"required": ["a"]}, "no value"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_what_is_no_schema_is_refused_with_its_place(translate, schema, cause):
    with pytest.raises(RequestError) as refusal:
        translate(schema)
    assert cause in str(refusal.value)


def test_a_faulty_annotation_refuses_nothing(translate):
    assert can_write(translate(INTEGER | {"description": 5, "examples": {}}), "1")


def test_an_object_may_have_thousands_of_keys(translate):
    lark = translate(members(**{f"key{index}": STRING for index in range(2000)}))
    assert lark.count("\\x00-\\x1f") == 1


@pytest.mark.full
def test_a_validation_that_explodes_is_ended_and_the_next_is_made(workers):
    levels = {
        f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(60)
    }
    schema = {"$ref": "#/$defs/d0", "$defs": levels | {"d60": INTEGER}}
    assert "too complex" in workers.fault_in("1", schema)
    assert workers.fault_in("1", INTEGER) == ""
