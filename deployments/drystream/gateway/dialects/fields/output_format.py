"""The forms in which clients ask for JSON."""

from typing import Literal, Self

from pydantic import Field, model_validator

from drystream.core.messages import Json
from drystream.errors import refuse
from drystream.gateway.dialects.fields.base import Fields, Lack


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


def output_schema(
    bare: Json | None, formats: dict[str, OutputFormat]
) -> tuple[str, Json | None]:
    """The schema from `json_schema` or from a format, and the field that has it."""
    sent = [] if bare is None else [("json_schema", bare)]
    for field, form in formats.items():
        sent += [(field, schema) for schema in form.schemas()]
    for field, schema in sent[1:]:
        if schema != sent[0][1]:
            raise refuse(field, f"its schema differs from that in {sent[0][0]}")
    if sent:
        return sent[0]
    for field, form in formats.items():
        if form.type == "json_schema":
            raise refuse(field, "its type is json_schema, but it has no schema")
        if form.type == "json_object":
            return field, {"type": "object"}
    return "json_schema", None
