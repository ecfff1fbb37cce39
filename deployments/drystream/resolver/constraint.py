"""Schemas, grammars and `tool_choice` as one xgrammar structural tag, which the model's family shapes."""

import json

from drystream.errors import refuse, show
from drystream.families import BadSchema, Markers, ReplyShape
from drystream.families.segments import ThoughtState
from drystream.messages import Chat, Constraint, Json, Request
from drystream.resolver.grammar.schemas import unenforced_keywords
from drystream.resolver.schemas.drafts import without
from drystream.resolver.schemas.modern import modernized, unread_keywords

_NO_PARAMETERS = {"type": "object", "properties": {}}
_LONGEST_JSON_INDENT = 64


def tool_schemas(chat: Chat) -> dict[str, Json]:
    """The tools that the model may call on this turn."""
    functions = (
        [] if chat.tool_choice == "none" else [tool["function"] for tool in chat.tools]
    )
    return {
        function["name"]: {"type": "object"}
        | (function.get("parameters") or _NO_PARAMETERS)
        for function in functions
        if chat.required_tool in (None, function["name"])
    }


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
        field, answer = "tool_choice", None
    elif request.json_schema is not None:
        field = "response_format" if chat else "json_schema"
        answer = {
            "type": "json_schema",
            "json_schema": request.json_schema,
            "max_whitespace_cnt": _LONGEST_JSON_INDENT,
        }
    elif request.grammar:
        field, answer = "grammar", {"type": "grammar", "grammar": request.grammar}
        if thought == "possible" and markers.thought_is_spelt_in(request.grammar):
            thought = "closed"
    else:
        return None

    tools = tool_schemas(chat) if chat else {}
    if (size := len(json.dumps([[answer] if answer else [], tools]))) > max_bytes:
        raise refuse(
            field,
            f"the grammar is {size} bytes long, but max_grammar_bytes is {max_bytes}",
        )
    modern_answer, unread = answer, []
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
        if not (chat and markers.family and markers.divide_a_reply):
            return answer
        several_calls = chat.parallel_tool_calls and not chat.required_tool
        return markers.family.reply_format(
            ReplyShape(thought, answer, tools, several_calls, end_tokens), markers
        )

    # Bringing a schema up to date can lead xgrammar to a fault that it would have read past. So it gets both.
    readings = [(modern_answer, modern_tools)]
    if (answer, tools) not in readings:
        readings.append((answer, tools))
    formats, bad_tool = [], ""
    for reading in readings:
        try:
            formats.append(reply_format(*reading))
        except BadSchema as error:
            bad_tool = error.tool
    if not formats:
        raise refuse(
            "tools", f"the parameters of {show(bad_tool)} are not a JSON schema"
        )
    structural_tag = {"type": "structural_tag"} | dict(
        zip(("format", "fallback"), formats, strict=False)
    )
    return Constraint(field, json.dumps(structural_tag), unenforced=tuple(unread))


def _require_enforceable(field: str, as_sent: Json, modern: Json) -> None:
    """It goes by both, since an update may rename a keyword, or bring out one that was never read."""
    if any(unenforced_keywords(modern)):
        for keyword in unenforced_keywords(as_sent):
            raise refuse(field, f"{keyword} cannot be enforced")
