"""Schemas of older drafts are enforced, in an answer and in a call."""

import json

import pytest

from drystream.core.messages import Chat, Request
from drystream.errors import RequestError
from drystream.families import FAMILIES
from drystream.families.common.calls.parameters import Parameters
from drystream.families.common.segments import Role
from drystream.resolver.grammar.constraint import build_constraint
from drystream.resolver.json_schema.modern import modernized, unread_keywords
from harness.references.grammars import END, PIECES, Translator, follow
from tests.unit.resolver.test_grammar import markers_of

INTEGER, BOOLEAN = {"type": "integer"}, {"type": "boolean"}
PAIR = {"type": "array", "items": [INTEGER, BOOLEAN]}
ABC = {"type": "object", "properties": {"a": INTEGER, "b": INTEGER, "c": INTEGER}}


def holding(**properties):
    return {"type": "object", "properties": properties}


def objects(*key_sets):
    return [dict.fromkeys(keys, 1) for keys in key_sets]


STRUCTURES = {
    "tuple": (PAIR, [[1, True], [1]], [[True], [1, 1]]),
    "tuple without a type": ({"items": [INTEGER]}, [[1]], [[True]]),
    "closed tuple": (
        PAIR | {"additionalItems": False, "minItems": 2},
        [[1, True]],
        [[1], [1, True, 1]],
    ),
    "tuple with more": (
        PAIR | {"additionalItems": INTEGER},
        [[1, True, 2, 3]],
        [[1, True, True]],
    ),
    "tuple that needs more": (PAIR | {"minItems": 3}, [[1, True, None]], [[1]]),
    "tuple cut short": (PAIR | {"maxItems": 1}, [[1]], [[1, True]]),
    "booleans in a tuple": (
        {"type": "array", "items": [True, False]},
        [[None]],
        [[1, 1]],
    ),
    "false property": (holding(a=INTEGER, b=False), objects("a"), objects("ab")),
    "required flag": (
        holding(a=INTEGER | {"required": True}, b={"required": False}),
        objects("a"),
        objects("b"),
    ),
    "required object": (holding(a=ABC | {"required": True}), [{"a": {}}], [{}]),
    "nullable": (INTEGER | {"nullable": True}, [1, None], [True]),
    "nullable enum": (
        {"type": "integer", "enum": [1], "nullable": True},
        [1, None],
        [2],
    ),
    "nullable object": (
        ABC | {"nullable": True, "dependencies": {"a": ["b"]}},
        [None, *objects("ab")],
        objects("a"),
    ),
    "any": (holding(a={"type": "any"}), [{"a": [1]}], [1]),
    "schemas as types": ({"type": ["boolean", ABC]}, [True, {"a": 1}], [1]),
    "capitals": ({"type": "INTEGER"}, [1], [True]),
    "extends": (
        holding(d=INTEGER) | {"extends": ABC | {"required": ["a"]}},
        objects("ad"),
        objects("d"),
    ),
    "dependencies": (
        ABC | {"dependencies": {"a": ["b"], "b": "c"}},
        objects("", "bc", "abc"),
        objects("ab", "ac"),
    ),
    "dependentRequired": (
        ABC | {"dependentRequired": {"c": ["a"]}},
        objects("b", "ac"),
        objects("c"),
    ),
    "dependent schema": (
        ABC | {"dependencies": {"a": holding(b={"enum": [2]}) | {"required": ["b"]}}},
        [{"a": 1, "b": 2}, {"b": 1}],
        objects("a", "ab"),
    ),
    "open dependencies": (
        ABC | {"dependencies": {"a": ["b"]}, "additionalProperties": True},
        [{}],
        objects("a"),
    ),
}
BOUNDS = {
    "exclusive": (
        INTEGER
        | {
            "minimum": 1,
            "exclusiveMinimum": True,
            "maximum": 3,
            "exclusiveMaximum": True,
        },
        [2],
        [1, 3],
    ),
    "not exclusive": (
        {"type": "number", "minimum": 1, "exclusiveMinimum": False},
        [1, 1.5],
        [0.5],
    ),
    "fraction": (INTEGER | {"minimum": 1.5, "exclusiveMinimum": True}, [2], [1]),
    "old format": ({"type": "string", "format": "ip-address"}, ["1.2.3.4"], ["1"]),
}
REFERENCES = {
    "definitions": {
        "$ref": "#/definitions/a",
        "definitions": {"a": {"$ref": "#/definitions/b"}, "b": PAIR},
    },
    "anchor": {"$ref": "#pair", "definitions": {"a": PAIR | {"id": "#pair"}}},
    "own address": {
        "id": "urn:x#",
        "$ref": "urn:x#/definitions/a",
        "definitions": {"a": PAIR},
    },
    "other address": {
        "$ref": "pair.json",
        "definitions": {"a": PAIR | {"$id": "pair.json"}},
    },
    "escapes": {"$ref": "#/definitions/a~1b%20c", "definitions": {"a/b c": PAIR}},
    "into a tuple": {
        "type": "array",
        "items": [INTEGER, {"$ref": "#/definitions/a/items/1"}],
        "definitions": {"a": PAIR},
    },
}
ANSWERS = (
    STRUCTURES
    | BOUNDS
    | {name: (schema, [[1, True]], [[1, 1]]) for name, schema in REFERENCES.items()}
)


@pytest.fixture(scope="module")
def translate():
    translator = Translator(len(PIECES))
    yield translator
    translator.close()


def lark_of(translate, request, family="qwen3"):
    constraint = build_constraint(
        request, markers_of(FAMILIES[family]), "closed", [END], 10**6
    )
    return translate(constraint.structural_tag)


def accepts(lark, tokens):
    return follow(lark).accept_tokens("", [*tokens, END])


def answer_judge(translate, schema):
    lark = lark_of(translate, Request([], json_schema=schema))
    return lambda value: accepts(lark, json.dumps(value).encode())


def call_judge(translate, family, parameters):
    chat = Chat([], [{"function": {"name": "f", "parameters": parameters}}], "required")
    lark = lark_of(translate, Request(chat), family)
    ids = markers_of(FAMILIES[family]).ids

    def judge(arguments):
        tags = "".join(
            f"<parameter={key}>\n{json.dumps(value)}\n</parameter>\n"
            for key, value in arguments.items()
        )
        text = {
            "qwen3": f'\n{{"name": "f", "arguments": {json.dumps(arguments)}}}\n',
            "qwen3.5": f"\n<function=f>\n{tags}</function>\n",
            "gemma4": "call:f"
            + json.dumps(arguments, separators=",:").replace('"', ""),
        }[family]
        return accepts(
            lark, [ids[Role.CALL_OPEN], *text.encode(), ids[Role.CALL_CLOSE]]
        )

    return judge


@pytest.mark.parametrize("case", ANSWERS)
def test_an_answer_is_held_to_the_schema(translate, case):
    schema, right, wrong = ANSWERS[case]
    assert list(filter(answer_judge(translate, schema), right + wrong)) == right


@pytest.mark.parametrize("family", ["qwen3", "qwen3.5", "gemma4"])
@pytest.mark.parametrize("case", STRUCTURES)
def test_a_call_is_held_to_the_schema(translate, family, case):
    schema, right, wrong = STRUCTURES[case]
    judge = call_judge(
        translate,
        family,
        holding(x={"$ref": "#x"}) | {"definitions": {"x": schema | {"id": "#x"}}},
    )
    assert [value for value in right + wrong if judge({"x": value})] == right


@pytest.mark.parametrize("family", ["qwen3", "qwen3.5", "gemma4"])
def test_parameters_can_depend_on_one_another(translate, family):
    judge = call_judge(
        translate, family, ABC | {"dependencies": {"a": ["c"]}, "nullable": True}
    )
    assert list(filter(judge, objects("b", "ac", "a", "ab"))) == objects("b", "ac")


@pytest.mark.parametrize(
    "schema",
    [
        {"$ref": "#odd", "definitions": {"a": {"id": "#odd", "type": "colour"}}},
        {"extends": {"type": "integer", "minimum": "one"}},
        holding(a=INTEGER | {"required": True}) | {"maxProperties": 0},
    ],
    ids=json.dumps,
)
def test_a_fault_that_only_the_update_brings_out_refuses_nothing(translate, schema):
    assert answer_judge(translate, schema)({})


def test_a_faulty_entry_of_a_tuple_refuses_no_call_of_gemmas(translate):
    faulty = {"type": "array", "prefixItems": [{"$ref": "#/$defs/a"}, BOOLEAN]}
    judge = call_judge(
        translate, "gemma4", holding(x=faulty) | {"$defs": {"a": {"enum": 1}}}
    )
    assert judge({"x": [2, True]})


def test_a_fault_is_named_as_in_the_updated_schema(translate):
    with pytest.raises(RequestError, match="colour"):
        answer_judge(translate, {"items": [{"type": "colour"}]})


def test_an_anchor_is_not_taken_for_the_root_when_a_call_is_read():
    assert Parameters(holding(x={"$ref": "#x"})).types("x") is None


def test_a_schema_of_today_is_left_alone():
    schema = holding(nullable={"$ref": "#/$defs/a"}, items={"const": {"items": []}}) | {
        "$defs": {"a": ABC}
    }
    assert modernized(schema) is schema


def test_nested_dependencies_do_not_multiply_without_end():
    schema = PAIR
    for _ in range(20):
        schema = holding(a=INTEGER, b=INTEGER, inner=schema) | {
            "dependencies": {"a": ["inner"], "b": ["inner"]}
        }
    written = json.dumps(modernized(schema))
    assert "prefixItems" in written
    assert len(written) < 10**4


@pytest.mark.parametrize(
    ("schema", "unread"),
    [
        (ABC | {"dependencies": {"a": ["b"]}}, []),
        (holding(**{"not": INTEGER}), []),
        (INTEGER | {"divisibleBy": 2, "not": {"const": 4}}, ["not", "divisibleBy"]),
        (ABC | {"dependencies": {"a": {"minProperties": 2}}}, ["dependencies"]),
        (
            ABC | {"dependentRequired": {key: ["a"] for key in "bcdefg"}},
            ["dependentRequired"],
        ),
        ({"type": "ARRAY", "uniqueItems": True}, ["uniqueItems"]),
    ],
)
def test_what_stays_unenforced_can_be_named(schema, unread):
    assert unread_keywords(modernized(schema)) == unread


def test_many_heirs_do_not_read_a_large_ancestor_without_end():
    heirs = {f"key{index}": {"extends": {"$ref": "#/$defs/a"}} for index in range(1000)}
    schema = holding(**heirs) | {"$defs": {"a": {"required": ["x"] * 6000}}}
    assert unread_keywords(modernized(schema)) == ["extends"]
