"""Schemas, grammars and `tool_choice` as one xgrammar structural tag, which the model's family shapes."""

import json

from drystream.errors import refuse, show
from drystream.families import BadSchema, Markers, ReplyShape
from drystream.families.segments import ThoughtState
from drystream.messages import Chat, Constraint, Json, Request
from drystream.resolver.grammar.schemas import unenforced_keywords

_NO_PARAMETERS = {"type": "object", "properties": {}}
_LONGEST_JSON_INDENT = 64


def tool_schemas(chat: Chat) -> dict[str, Json]:
    """The tools that the model may call on this turn."""
    functions = [] if chat.tool_choice == "none" else [tool["function"] for tool in chat.tools]
    return {
        function["name"]: {"type": "object"} | (function.get("parameters") or _NO_PARAMETERS)
        for function in functions
        if chat.required_tool in (None, function["name"])
    }


def build_constraint(
    request: Request, markers: Markers, thought: ThoughtState, end_tokens: list[int], max_bytes: int
) -> Constraint | None:
    chat = request.source if isinstance(request.source, Chat) else None
    answer: Json | None
    if chat and chat.tool_choice == "required":
        field, answer = "tool_choice", None
    elif request.json_schema is not None:
        field = "response_format" if chat else "json_schema"
        answer = {"type": "json_schema", "json_schema": request.json_schema, "max_whitespace_cnt": _LONGEST_JSON_INDENT}
    elif request.grammar:
        field, answer = "grammar", {"type": "grammar", "grammar": request.grammar}
        if thought == "possible" and markers.thought_is_spelt_in(request.grammar):
            thought = "closed"
    else:
        return None

    tools = tool_schemas(chat) if chat else {}
    if (size := len(json.dumps([[answer] if answer else [], tools]))) > max_bytes:
        raise refuse(field, f"the grammar is {size} bytes long, but max_grammar_bytes is {max_bytes}")
    if answer:
        for keyword in unenforced_keywords(request.json_schema or {}):
            raise refuse(field, f"{keyword} cannot be enforced")
    reply = answer
    if chat and markers.family and markers.divide_a_reply:
        several_calls = chat.parallel_tool_calls and not chat.required_tool
        try:
            reply = markers.family.reply_format(ReplyShape(thought, answer, tools, several_calls, end_tokens), markers)
        except BadSchema as error:
            raise refuse("tools", f"the parameters of {show(error.tool)} are not a JSON schema") from None
    return Constraint(field, json.dumps({"type": "structural_tag", "format": reply}))
