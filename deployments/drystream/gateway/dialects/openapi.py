"""Routes read their own bodies, so the OpenAPI document is told about them here."""

from fastapi import FastAPI
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from drystream.messages import Json

_REFERENCE = "#/components/schemas/{model}"


def takes(schema: type[BaseModel]) -> Json:
    """For a route's `openapi_extra`."""
    content = {
        "application/json": {
            "schema": {"$ref": _REFERENCE.format(model=schema.__name__)}
        }
    }
    return {"requestBody": {"required": True, "content": content}}


def describe_bodies(app: FastAPI, schemas: list[type[BaseModel]]) -> None:
    _, found = models_json_schema(
        [(schema, "validation") for schema in schemas], ref_template=_REFERENCE
    )
    app.openapi()["components"] = {
        "schemas": found["$defs"],
        "securitySchemes": {"api_key": {"type": "http", "scheme": "bearer"}},
    }
    app.openapi()["security"] = [{}, {"api_key": []}]
