"""Schemas, grammars and `tool_choice` as one xgrammar structural tag.

Markers are named by token ID, since a grammar's text would also match one spelt in ordinary tokens. A grammar
applies from the first token, so it has to leave room for the thought.
"""

import json
from typing import Literal

from drystream.errors import refuse, show
from drystream.families import THOUGHT_PAIRS, Role
from drystream.messages import Chat, Constraint, Json, Request
from drystream.resolver.grammar.schemas import unenforced_keywords
from drystream.resolver.markers import Markers

Thought = Literal["open", "possible", "closed"]

_SPACE = {"type": "regex", "pattern": r"\n{0,2}"}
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


def spells_out_a_thought(grammar: str) -> bool:
    return any(opening in grammar for opening, _ in THOUGHT_PAIRS)


def build_constraint(
    request: Request, markers: Markers, thought: Thought, end_tokens: list[int], max_bytes: int
) -> Constraint | None:
    chat = request.source if isinstance(request.source, Chat) else None
    must_call = chat is not None and chat.tool_choice == "required"
    if must_call:
        field, options = "tool_choice", []
    elif request.json_schema is not None:
        field = "response_format" if chat else "json_schema"
        options = [
            {
                "type": "json_schema",
                "json_schema": request.json_schema,
                "max_whitespace_cnt": _LONGEST_JSON_INDENT,
            }
        ]
    elif request.grammar:
        field, options = "grammar", [{"type": "grammar", "grammar": request.grammar}]
        if thought == "possible" and spells_out_a_thought(request.grammar):
            thought = "closed"
    else:
        return None

    tools = tool_schemas(chat) if chat else {}
    if (size := len(json.dumps([options, tools]))) > max_bytes:
        raise refuse(field, f"the grammar is {size} bytes long, but max_grammar_bytes is {max_bytes}")
    if not must_call:
        for keyword in unenforced_keywords(request.json_schema or {}):
            raise refuse(field, f"{keyword} cannot be enforced")
    if chat and tools:
        options.append(_calls(tools, markers, several=chat.parallel_tool_calls and not chat.required_tool))
    reply = _after_thought({"type": "or", "elements": options}, markers, thought, end_tokens)
    return Constraint(field, json.dumps({"type": "structural_tag", "format": reply}))


def _after_thought(answer: Json, markers: Markers, thought: Thought, end_tokens: list[int]) -> Json:
    if thought == "closed" or Role.THOUGHT_OPEN not in markers.ids:
        return answer
    text = {"type": "any_tokens", "exclude_tokens": [*markers.ids.values(), *end_tokens]}
    # Side by side, the space and the answer can be one lexeme, even if the answer may begin with a newline.
    rest = _sequence(text, _token(markers, Role.THOUGHT_CLOSE), _SPACE, answer)
    if thought == "open":
        return rest
    return {"type": "or", "elements": [answer, _sequence(_token(markers, Role.THOUGHT_OPEN), rest)]}


def _calls(tools: dict[str, Json], markers: Markers, several: bool) -> Json:
    assert markers.family is not None
    bodies = []
    for name, schema in tools.items():
        try:
            bodies.append(_sequence(*markers.family.call_format(name, schema, markers.ids)))
        except (TypeError, LookupError, AttributeError, RecursionError):
            raise refuse("tools", f"the parameters of {show(name)} are not a JSON schema") from None
    call = _sequence(
        _token(markers, Role.CALL_OPEN), {"type": "or", "elements": bodies}, _token(markers, Role.CALL_CLOSE)
    )
    return _sequence(call, {"type": "star", "content": _sequence(_SPACE, call)}) if several else call


def _token(markers: Markers, role: Role) -> Json:
    return {"type": "token", "token": markers.ids[role]}


def _sequence(*elements: Json) -> Json:
    return {"type": "sequence", "elements": list(elements)}
