"""The forms in which clients ask for JSON, or for a grammar."""

import re
from collections.abc import Iterator
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator
from pydantic_core import from_json

from drystream.core.messages import Grammar, Json
from drystream.errors import refuse
from drystream.gateway.dialects.fields.base import Fields, Lack

_ANY_OBJECT = {"type": "object"}
_GBNF_RULE = re.compile(r"^[ \t\ufeff]*+[\w-]++\s*+::=", re.MULTILINE)


def _parsed_if_text(schema: object) -> object:
    if not isinstance(schema, str):
        return schema
    return from_json(schema, allow_inf_nan=False)


class NamedSchema(Fields):
    harmless = {"name", "strict"}  # a schema is always enforced
    lacking = {"description": Lack((), "the model is not shown the schema")}

    own_schema: Json | None = Field(None, alias="schema")


class OutputFormat(NamedSchema):
    """OpenAI's chat has the schema in `json_schema`, and other APIs beside `type`."""

    type: Literal["text", "json_object", "json_schema"] | None = None
    json_schema: NamedSchema = NamedSchema()

    @model_validator(mode="after")
    def _check_type(self) -> Self:
        if self.type == "text" and self.schemas():
            raise ValueError("it has a schema, but its type is text")
        return self

    def schemas(self) -> list[Json]:
        schemas = (self.json_schema.own_schema, self.own_schema)
        return [schema for schema in schemas if schema is not None]


class StructuredOutputs(Fields):
    """vLLM's form."""

    harmless = {"disable_additional_properties"}
    lacking = {"disable_any_whitespace": Lack((False,)), "whitespace_pattern": Lack()}

    own_schema: Annotated[Json | None, BeforeValidator(_parsed_if_text)] = Field(
        None, alias="json"
    )
    json_object: bool = False
    regex: str | None = None
    choice: list[str] | None = Field(None, min_length=1, fail_fast=True)
    grammar: str | None = Field(None, description="GBNF or Lark.")
    structural_tag: None = Field(None, description="It is not supported.")

    def demands(self) -> Iterator[tuple[str, Json | Grammar]]:
        if self.own_schema is not None:
            yield "json", self.own_schema
        elif self.json_object:
            yield "json_object", _ANY_OBJECT
        if self.regex is not None:
            yield "regex", Grammar("regex", self.regex)
        if self.choice:
            yield "choice", Grammar("regex", "|".join(map(re.escape, self.choice)))
        if self.grammar is not None:
            is_gbnf = _GBNF_RULE.search(self.grammar)
            yield "grammar", Grammar("gbnf" if is_gbnf else "lark", self.grammar)


def answer_format(
    sent: dict[str, Json | Grammar | None], formats: dict[str, OutputFormat]
) -> tuple[str, Json | Grammar | None]:
    """The one schema or grammar that a request has, and the field that has it."""
    demands = [(field, each) for field, each in sent.items() if each is not None]
    for field, form in formats.items():
        demands += [(field, schema) for schema in form.schemas()]
    has_schema = any(isinstance(each, dict) for _, each in demands)
    for field, form in formats.items():
        if form.type == "json_schema" and not has_schema:
            raise refuse(field, "its type is json_schema, but it has no schema")
        if form.type == "json_object" and not has_schema:
            demands.append((field, _ANY_OBJECT))

    first_field, first = demands[0] if demands else ("", None)
    for field, other in demands:
        if other == first:
            continue
        if isinstance(first, Grammar):
            raise refuse(first_field, f"it cannot be combined with {field}")
        raise refuse(field, f"its schema differs from that in {first_field}")
    return first_field, first
