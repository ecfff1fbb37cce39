"""Fills in a tool's optional parts, if a template would fail or drop it otherwise."""

from collections.abc import Callable

from drystream.core.messages import Json
from drystream.resolver.chat.probe import TOOL_NAME, Probe, sample_tool

Fill = Callable[[Json], Json]


def with_function(tool: Json, **parts: object) -> Json:
    return tool | {"function": tool["function"] | parts}


def _with_description(tool: Json) -> Json:
    return with_function(tool, description=tool["function"].get("description", ""))


def _with_parameters(tool: Json) -> Json:
    if "parameters" in tool["function"]:
        return tool
    return with_function(tool, parameters={"type": "object", "properties": {}})


def _with_properties(tool: Json) -> Json:
    parameters = tool["function"].get("parameters")
    if parameters is None or "properties" in parameters:
        return tool
    return with_function(tool, parameters=parameters | {"properties": {}})


def _with_described_properties(tool: Json) -> Json:
    parameters = tool["function"].get("parameters", {})
    if not isinstance(parameters.get("properties"), dict):
        return tool
    properties = dict(parameters["properties"])
    for name, schema in properties.items():
        if isinstance(schema, dict) and "description" not in schema:
            properties[name] = schema | {"description": ""}
    return with_function(tool, parameters=parameters | {"properties": properties})


_PARAMETERS = ("function", "parameters")
# The path of each optional part in the sample tool, and what fills that part in.
_FILLS: dict[tuple[str, ...], Fill] = {
    ("function", "description"): _with_description,
    _PARAMETERS: _with_parameters,
    (*_PARAMETERS, "properties"): _with_properties,
    (*_PARAMETERS, "properties", "key", "description"): _with_described_properties,
}


def _sample_without(path: tuple[str, ...]) -> Json:
    tool = sample_tool()
    holder = tool
    for key in path[:-1]:
        holder = holder[key]
    del holder[path[-1]]
    return tool


class ToolDefaults:
    def __init__(self, probe: Probe) -> None:
        def shows(tool: Json) -> bool:
            return TOOL_NAME in probe.opening(tools=[tool])

        self._fills: list[Fill] = []
        for path, fill in _FILLS.items():
            lacking = _sample_without(path)
            if not shows(lacking) and shows(fill(lacking)):
                self._fills.append(fill)

    def adapt(self, tools: list[Json]) -> list[Json]:
        for fill in self._fills:
            tools = [fill(tool) for tool in tools]
        return tools
