"""Routes read their own bodies, so the OpenAPI document is told about them here."""

from fastapi import FastAPI
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from drystream.core.messages import Json

_REFERENCE = "#/components/schemas/{model}"


def takes(schema: type[BaseModel]) -> Json:
    """Describes a route's body, for its `openapi_extra`."""
    reference = _REFERENCE.format(model=schema.__name__)
    content = {"application/json": {"schema": {"$ref": reference}}}
    return {"requestBody": {"required": True, "content": content}}


def describe_bodies(app: FastAPI, schemas: list[type[BaseModel]]) -> None:
    """Adds the schemas that `takes` refers to, and the optional API key."""
    _, definitions = models_json_schema(
        [(schema, "validation") for schema in schemas], ref_template=_REFERENCE
    )
    document = app.openapi()
    document["components"] = {
        "schemas": definitions["$defs"],
        "securitySchemes": {"api_key": {"type": "http", "scheme": "bearer"}},
    }
    document["security"] = [{}, {"api_key": []}]
