"""Routes read and write their own JSON, so the OpenAPI document is told of it here."""

from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from drystream.core.messages import Json

_REFERENCE = "#/components/schemas/{model}"
_described: dict[type[BaseModel], None] = {}


def shapes(
    body: type[BaseModel], reply: Any, event: type[BaseModel] | None = None
) -> Json:
    """The arguments of a route's decorator. `event` is the data of a streamed event."""
    extra: Json = {
        "requestBody": {"required": True, "content": _content("application/json", body)}
    }
    if event:
        extra["responses"] = {"200": {"content": _content("text/event-stream", event)}}
    return {"response_model": reply, "openapi_extra": extra}


def _content(media_type: str, model: type[BaseModel]) -> Json:
    _described[model] = None
    return {media_type: {"schema": {"$ref": _REFERENCE.format(model=model.__name__)}}}


def complete_document(app: FastAPI) -> None:
    """Adds the schemas that `shapes` refers to, and the optional API key."""
    _, definitions = models_json_schema(
        [(model, "validation") for model in _described], ref_template=_REFERENCE
    )
    document = app.openapi()
    components = document["components"]
    components["schemas"] |= definitions["$defs"]
    components["securitySchemes"] = {"api_key": {"type": "http", "scheme": "bearer"}}
    document["security"] = [{}, {"api_key": []}]
