"""A template that reads only simple schemas still shows all of a tool's parameters."""

import copy
import json

import pytest
from transformers.utils.chat_template_utils import render_jinja_template

from drystream.core.messages import Chat
from drystream.resolver.chat.template import ChatTemplate
from harness.inputs.chats import chat_template, named_tokens, user
from harness.tiny_models.family_models import MODELS, template_of

SIMPLE_READERS = ["gemma4", "gemma4-e2b", "gpt-oss"]
NULL, INTEGER = {"type": "null"}, {"type": "integer"}
ORDER = {"type": "string", "enum": ["newest", "oldest"]}


def holding(**properties):
    return {"type": "object", "properties": properties}


def ref(name):
    return {"$ref": f"#/$defs/{name}"}


SEAT = holding(aisle=INTEGER)
DEFINITIONS = {
    "$defs": {
        "Seat": SEAT,
        "Order": ORDER,
        "Link": ref("Order"),
        "Node": holding(kin=ref("Node")),
    }
}
HIDDEN = {
    "reference": (ref("Seat"), "aisle"),
    "chain": (ref("Link"), "newest"),
    "in items": ({"type": "array", "items": ref("Link")}, "newest"),
    "recursive": (ref("Node"), "kin"),
    "optional": ({"anyOf": [ORDER, NULL], "default": None}, "newest"),
    "optional reference": ({"anyOf": [ref("Seat"), NULL]}, "aisle"),
    "enums": ({"anyOf": [{"const": "best"}, ORDER]}, "best newest"),
    "described values": (
        {"oneOf": [{"const": "a", "description": "Apple"}, {"const": "b"}]},
        "Apple",
    ),
    "objects": ({"oneOf": [ref("Seat"), holding(deck=ORDER)]}, "aisle deck newest"),
    "mixed": (
        {"anyOf": [{"type": "boolean"}, ref("Seat"), ORDER]},
        "boolean aisle newest",
    ),
    "all of": ({"allOf": [ref("Seat"), holding(deck=INTEGER)]}, "aisle deck"),
    "constant": ({"const": "fixed"}, "fixed"),
    "numbers": ({"enum": [417, 418], "default": 417}, "418"),
    "optional numbers": ({"anyOf": [INTEGER | {"enum": [417]}, NULL]}, "417"),
    "type list": (ORDER | {"type": ["string", "null"]}, "newest"),
    "type list with keys": (SEAT | {"type": ["object", "boolean"]}, "aisle boolean"),
    "no type": ({"properties": {"aisle": INTEGER}}, "aisle"),
    "tuple": ({"type": "array", "items": [ref("Seat"), ORDER, True]}, "aisle newest"),
    "booleans": (
        holding(aisle=True, never=False, rows={"type": "array", "items": True}),
        "aisle rows",
    ),
    "required flag": (SEAT | {"required": True}, "aisle"),
}


def tool(parameters):
    return {
        "type": "function",
        "function": {"name": "book", "description": "Books", "parameters": parameters},
    }


def render(name, parameters):
    return chat_template(name).render(Chat([user("Go")], [tool(parameters)]))


def as_it_came(name, parameters):
    options = {
        "chat_template": template_of(name),
        "add_generation_prompt": True,
        **named_tokens(name),
    }
    (text,), _ = render_jinja_template(
        [[user("Go")]], tools=[tool(parameters)], **options
    )
    return text


@pytest.mark.parametrize("name", SIMPLE_READERS)
@pytest.mark.parametrize("case", HIDDEN)
def test_the_model_sees_the_whole_parameter(name, case):
    schema, words = HIDDEN[case]
    parameters = holding(x=schema) | DEFINITIONS
    before = copy.deepcopy(parameters)
    text = render(name, parameters)
    assert [word for word in words.split() if word not in text] == []
    assert "['" not in text
    assert parameters == before


@pytest.mark.parametrize("name", SIMPLE_READERS)
@pytest.mark.parametrize(
    "root",
    [ref("Seat"), {"allOf": [ref("Seat")]}, {"anyOf": [holding(a=ORDER), ref("Seat")]}],
)
def test_the_root_need_not_have_the_properties_itself(name, root):
    assert "aisle" in render(name, root | DEFINITIONS)


def test_an_optional_value_reads_as_gemma_knows_it():
    expected = render("gemma4", holding(x=INTEGER | {"nullable": True}))
    assert render("gemma4", holding(x={"anyOf": [INTEGER, NULL]})) == expected
    assert render("gemma4", holding(x={"type": ["integer", "null"]})) == expected


@pytest.mark.parametrize("name", SIMPLE_READERS)
def test_a_simple_schema_is_unchanged(name):
    rows = {
        "type": "array",
        "items": SEAT | {"required": ["aisle"], "title": "Seat"},
        "description": "Rows",
    }
    free = {"type": "object", "additionalProperties": INTEGER}
    parameters = holding(
        rows=rows,
        order=ORDER | {"nullable": True},
        n=INTEGER | {"enum": [1]},
        free=free,
        any={},
    )
    assert render(name, parameters) == as_it_came(name, parameters)


def test_what_gpt_oss_can_print_is_unchanged():
    parameters = holding(a={"type": ["integer", "string"]}, b={"oneOf": [ORDER, SEAT]})
    assert render("gpt-oss", parameters) == as_it_came("gpt-oss", parameters)


@pytest.mark.parametrize(
    "name", [name for name in MODELS if name not in [*SIMPLE_READERS, "seed-oss"]]
)
def test_a_template_that_prints_json_gets_the_schema_as_it_came(name):
    parameters = (
        holding(**{case: schema for case, (schema, _) in HIDDEN.items()}) | DEFINITIONS
    )
    assert render(name, parameters) == as_it_came(name, parameters)


def test_a_template_that_prints_only_the_properties_gets_the_definitions_in_them():
    template = ChatTemplate(
        "{{ tools[0].function.parameters.properties | tojson }}", "", {}
    )
    optional = holding(x={"anyOf": [ORDER, NULL]})
    assert (
        json.loads(template.render(Chat([user("Go")], [tool(optional)])))
        == optional["properties"]
    )
    assert "aisle" in template.render(
        Chat([user("Go")], [tool(holding(x=ref("Seat")) | DEFINITIONS)])
    )


@pytest.mark.parametrize("levels", [20, 500])
def test_definitions_that_multiply_are_bounded(levels):
    definitions = {
        f"d{n}": holding(a=ref(f"d{n + 1}"), b=ref(f"d{n + 1}")) for n in range(levels)
    }
    parameters = holding(deep=ref("d0"), last=ref("Seat")) | {
        "$defs": definitions | {"Seat": SEAT}
    }
    text = render("gemma4", parameters)
    assert "aisle" in text
    assert len(text) < 30 * len(json.dumps(parameters))


def test_a_fault_that_the_template_would_pass_over_refuses_nothing():
    parameters = holding(x={"properties": "none"})
    assert render("gpt-oss", parameters) == as_it_came("gpt-oss", parameters)
