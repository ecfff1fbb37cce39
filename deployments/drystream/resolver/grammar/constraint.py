"""Schemas, grammars and `tool_choice` as one xgrammar structural tag.

The model's family gives the tag its shape.
"""

import json

from drystream.core.messages import Chat, Constraint, Json, Request
from drystream.errors import refuse, show
from drystream.families import BadSchema, Markers, ReplyShape
from drystream.families.common.segments import ThoughtState
from drystream.resolver.json_schema.drafts import without
from drystream.resolver.json_schema.keywords import unenforced_keywords
from drystream.resolver.json_schema.modern import modernized, unread_keywords

_NO_PARAMETERS = {"type": "object", "properties": {}}
_LONGEST_JSON_INDENT = 64


def tool_schemas(chat: Chat) -> dict[str, Json]:
    """The tools that the model may call on this turn."""
    if chat.tool_choice == "none":
        return {}
    schemas = {}
    for tool in chat.tools:
        function = tool["function"]
        if chat.required_tool in (None, function["name"]):
            parameters = function.get("parameters") or _NO_PARAMETERS
            schemas[function["name"]] = {"type": "object"} | parameters
    return schemas


def build_constraint(
    request: Request,
    markers: Markers,
    thought: ThoughtState,
    end_tokens: list[int],
    max_bytes: int,
) -> Constraint | None:
    chat = request.source if isinstance(request.source, Chat) else None
    answer: Json | None
    if chat and chat.tool_choice == "required":
        field = "tool_choice"
        answer = None
    elif request.json_schema is not None:
        field = request.schema_field
        answer = {
            "type": "json_schema",
            "json_schema": request.json_schema,
            "max_whitespace_cnt": _LONGEST_JSON_INDENT,
        }
    elif request.grammar:
        field = "grammar"
        answer = {"type": "grammar", "grammar": request.grammar}
        if thought == "possible" and markers.thought_is_spelt_in(request.grammar):
            thought = "closed"
    else:
        return None

    tools = tool_schemas(chat) if chat else {}
    size = len(json.dumps([[answer] if answer else [], tools]))
    if size > max_bytes:
        raise refuse(
            field,
            f"the grammar is {size} bytes long, but max_grammar_bytes is {max_bytes}",
        )
    modern_answer = answer
    unread = []
    if answer and request.json_schema is not None:
        modern_schema = modernized(request.json_schema)
        _require_enforceable(field, request.json_schema, modern_schema)
        unread = unread_keywords(modern_schema)
        modern_answer = answer | {"json_schema": modern_schema}
    # A call's arguments are an object, even if their schema is nullable.
    modern_tools = {
        name: modernized(without(schema, "nullable")) for name, schema in tools.items()
    }

    def reply_format(answer: Json | None, tools: dict[str, Json]) -> Json | None:
        if not (chat and markers.family and markers.can_split_reply):
            return answer
        several_calls = chat.parallel_tool_calls and not chat.required_tool
        shape = ReplyShape(thought, answer, tools, several_calls, end_tokens)
        return markers.family.reply_format(shape, markers)

    # Bringing a schema up to date can lead xgrammar to a fault that it would have read
    # past. So it also gets the schemas as they were sent.
    readings = [(modern_answer, modern_tools)]
    if (answer, tools) not in readings:
        readings.append((answer, tools))
    formats = []
    bad_tool = ""
    for reading in readings:
        try:
            formats.append(reply_format(*reading))
        except BadSchema as error:
            bad_tool = error.tool
    if not formats:
        raise refuse(
            "tools", f"the parameters of {show(bad_tool)} are not a JSON schema"
        )
    structural_tag = {"type": "structural_tag", "format": formats[0]}
    if len(formats) > 1:
        structural_tag["fallback"] = formats[1]
    return Constraint(field, json.dumps(structural_tag), unenforced=tuple(unread))


def _require_enforceable(field: str, as_sent: Json, modern: Json) -> None:
    """Refuses a schema only if both of its forms have an unenforced keyword.

    An update may rename a keyword, or bring out one that was never read.
    """
    if any(unenforced_keywords(modern)):
        for keyword in unenforced_keywords(as_sent):
            raise refuse(field, f"{keyword} cannot be enforced")
