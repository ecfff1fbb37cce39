"""Simplifies tools' schemas, where a template would hide a part from the model."""

import json

from drystream.core.messages import Json
from drystream.resolver.chat.probe import Probe, sample_tool
from drystream.resolver.chat.tool_defaults import with_function
from drystream.resolver.json_schema.simple import TemplateAbilities, simplified

_WORD = "zqvalue"
_ENUM = {"type": "string", "enum": [_WORD]}


class ToolSchemas:
    def __init__(self, probe: Probe) -> None:
        def prompt(schema: Json, **beside_properties: Json) -> str:
            parameters = {
                "type": "object",
                "properties": {"key": schema | {"description": "A key"}},
            }
            tool = with_function(
                sample_tool(), parameters=parameters | beside_properties
            )
            return probe.opening(tools=[tool])

        def shows(schema: Json, **beside_properties: Json) -> bool:
            return _WORD in prompt(schema, **beside_properties)

        def shows_types() -> bool:
            return prompt({"type": "string"}) != prompt({"type": "integer"})

        self._hides_references = False
        self._hides_alternatives = False
        if shows(_ENUM) or shows_types():
            reference = {"$ref": "#/definitions/a"}
            self._hides_references = not shows(reference, definitions={"a": _ENUM})
            self._hides_alternatives = not shows({"anyOf": [_ENUM, {"type": "null"}]})

        type_list = prompt({"type": ["boolean", "null"]}).lower()
        shows_type_lists = (
            type_list != prompt({}).lower()
            and "boolean" in type_list
            and "['boolean'" not in type_list
        )
        self._abilities = TemplateAbilities(
            one_of=shows({"oneOf": [_ENUM, {"type": "integer"}]}),
            type_lists=shows_type_lists,
            items=shows({"type": "array", "items": _ENUM}),
            any_default=bool(prompt(_ENUM | {"default": None})),
        )

    def adapt(self, tools: list[Json]) -> list[Json]:
        return [self._adapted(tool) for tool in tools]

    def _adapted(self, tool: Json) -> Json:
        parameters = tool["function"].get("parameters")
        if not parameters or not self._hides_some_of(parameters):
            return tool
        return with_function(tool, parameters=simplified(parameters, self._abilities))

    def _hides_some_of(self, parameters: Json) -> bool:
        if self._hides_alternatives:
            return True
        return self._hides_references and '"$ref"' in json.dumps(parameters)
