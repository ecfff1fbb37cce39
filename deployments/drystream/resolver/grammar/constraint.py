"""What a request's schemas, grammar and tools demand of its reply."""

import json
import pickle
from typing import NamedTuple

from drystream.config import LiveConfig
from drystream.core.expressions import NOTHING
from drystream.core.json_schema.drafts import without
from drystream.core.messages import Chat, Constraint, Grammar, Json, Request
from drystream.errors import refuse
from drystream.families import Markers, ReplyShape
from drystream.families.common.segments import ThoughtState

_ANY_ARGUMENTS = {"type": "object"}
_NO_ARGUMENTS = {"type": "object", "properties": {}}
_ONLY_DESCRIBE = ("title", "description", "required", "$schema")


class Demands(NamedTuple):
    """All that a worker needs to write a reply's grammar."""

    answer: Json | Grammar | None
    tools: dict[str, Json]
    markers: Markers = Markers()
    shape: ReplyShape | None = None
    """It lacks those two grammars. None if the answer is the whole reply."""
    is_free: bool = False


def tool_schemas(chat: Chat) -> dict[str, Json]:
    """The tools that the model may call on this turn."""
    if chat.tool_choice == "none":
        return {}
    schemas = {}
    for tool in chat.tools:
        function = tool["function"]
        if chat.required_tool in (None, function["name"]):
            parameters = function.get("parameters") or _NO_ARGUMENTS
            schemas[function["name"]] = {"type": "object"} | parameters
    return schemas


def enforced_schemas(request: Request, config: LiveConfig) -> dict[str, Json]:
    """The tools whose arguments have to fit their schemas."""
    chat = request.source
    if not isinstance(chat, Chat):
        return {}
    is_forced = chat.tool_choice == "required" or request.constrains_answer
    return {
        name: _of_arguments(chat.strict_schemas.get(name) or schema)
        for name, schema in tool_schemas(chat).items()
        if is_forced or config.strict_tools or name in chat.strict_schemas
    }


def _of_arguments(schema: Json) -> Json:
    """Elsewhere an object that declares no key may have any, but here it has none."""
    if without(schema, *_ONLY_DESCRIBE) == _NO_ARGUMENTS and not schema.get("required"):
        return schema | {"additionalProperties": False}
    return schema


def build_constraint(
    request: Request,
    markers: Markers,
    thought: ThoughtState,
    end_tokens: list[int],
    config: LiveConfig,
) -> Constraint | None:
    chat = request.source if isinstance(request.source, Chat) else None
    enforced = enforced_schemas(request, config)
    field = request.format_field
    answer = request.grammar or request.json_schema
    is_free = False
    if chat and chat.tool_choice == "required":
        field = "tool_choice"
        answer = None
    elif answer is None:
        if not enforced:
            return None
        field = "tools"
        is_free = True

    config.enforce("max_grammar_bytes", field, len(json.dumps([answer, enforced])))
    if not is_free and (request.ignore_eos or request.min_tokens):
        raise refuse(
            "ignore_eos" if request.ignore_eos else "min_tokens",
            f"it cannot be combined with {field}, which decides where the output ends",
        )
    if not (chat and markers.family and markers.can_split_reply):
        return Constraint(field, pickle.dumps(Demands(answer, {})))

    grammar = answer.text if isinstance(answer, Grammar) else ""
    if thought == "possible" and markers.thought_is_spelt_in(grammar):
        thought = "closed"
    tools = dict.fromkeys(tool_schemas(chat), _ANY_ARGUMENTS) | enforced
    several_calls = chat.parallel_tool_calls and not chat.required_tool
    shape = ReplyShape(thought, NOTHING, {}, several_calls, end_tokens)
    demands = Demands(answer, tools, markers, shape, is_free)
    return Constraint(field, pickle.dumps(demands))
