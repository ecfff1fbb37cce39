"""How the gateway is to read one reply: where it ends, how it splits, what it fits."""

import json
from dataclasses import replace

from drystream.config import LiveConfig
from drystream.core.messages import Chat, OutputRules, ReplySchemas, Request
from drystream.errors import refuse
from drystream.families import Markers, ParserSettings, PromptEnd
from drystream.resolver.grammar.constraint import enforced_schemas, tool_schemas
from drystream.resolver.loading.model_facts import ModelFacts


def read_prompt_end(facts: ModelFacts, prompt: list[int]) -> PromptEnd:
    markers = facts.markers
    if not (markers.family and markers.can_split_reply):
        return PromptEnd("possible")
    return markers.family.read_prompt_end(
        prompt, markers, facts.chat_encoder.control_ids, facts.vocabulary.spell
    )


def build_output_rules(
    facts: ModelFacts,
    request: Request,
    stops: list[str],
    prompt: list[int],
    split_markers: bool,
) -> OutputRules:
    markers = facts.markers
    chat = request.source if isinstance(request.source, Chat) else None

    end_tokens: dict[int, str | None] = dict.fromkeys(request.stop_token_ids)
    # Special tokens are not printed, so no text could match them. Markers are printed,
    # or parsed.
    for stop in stops:
        token = facts.special_ids.get(stop)
        if token is None or token in markers.roles:
            continue
        if token < facts.vocabulary_size:
            end_tokens[token] = stop
    if not request.ignore_eos:
        end_tokens |= dict.fromkeys(facts.end_tokens)
    if chat is None:
        return _with_kept_stop(OutputRules(stops, end_tokens), facts, request)

    if tool_schemas(chat) and not markers.can_call_tools:
        raise refuse(
            "tools", "drystream does not know how this model writes tool calls"
        )
    if chat.tools and markers.handover is not None:
        end_tokens[markers.handover] = None

    parser_settings = None
    if split_markers and (settings := build_parser_settings(facts, request, prompt)):
        parser_settings = replace(settings, streams_calls=True)
    starts_a_text = (
        facts.vocabulary.adds_dummy_prefix and not chat.continue_final_message
    )
    rules = OutputRules(
        stops,
        end_tokens,
        parser_settings,
        drop_first_space=starts_a_text,
        hides_thoughts=chat.hides_thoughts,
    )
    return _with_kept_stop(rules, facts, request)


def _with_kept_stop(
    rules: OutputRules, facts: ModelFacts, request: Request
) -> OutputRules:
    """As in vLLM, the token that ends a reply is then printed like any other."""
    if not request.keeps_stop:
        return rules
    printed = set(rules.end_tokens)
    if not request.prints_special_tokens:
        printed -= facts.vocabulary.special
    if rules.parser_settings:
        printed -= {*facts.markers.roles, facts.markers.handover}
    if request.constrains_answer:  # its text would break the schema or the grammar
        printed.clear()
    return replace(rules, keeps_stop=True, printed_end_tokens=frozenset(printed))


def reply_schemas(
    facts: ModelFacts, request: Request, prompt: list[int], config: LiveConfig
) -> ReplySchemas | None:
    chat = request.source if isinstance(request.source, Chat) else None
    needs_call = chat is not None and chat.tool_choice == "required"
    has_answer = request.json_schema is not None and not needs_call
    tools = enforced_schemas(request, config)
    if not (has_answer or tools):
        return None
    return ReplySchemas(
        field=request.format_field,
        answer=json.dumps(request.json_schema) if has_answer else "",
        tools={name: json.dumps(schema) for name, schema in tools.items()},
        needs_call=needs_call,
        parser_settings=build_parser_settings(facts, request, prompt) if chat else None,
    )


def build_parser_settings(
    facts: ModelFacts, request: Request, prompt: list[int]
) -> ParserSettings | None:
    markers = facts.markers
    if not (markers.family and markers.can_split_reply):
        return None
    chat = request.source if isinstance(request.source, Chat) else None
    prompt_end = read_prompt_end(facts, prompt)
    continues_an_answer = (
        chat is not None
        and prompt_end.thought != "open"
        and _ends_in_an_answer(chat, markers)
    )
    return ParserSettings(
        thought=prompt_end.thought,
        tools=tool_schemas(chat) if chat else {},
        thought_label=markers.thoughts.label.encode() if markers.thoughts else b"",
        label_in_prompt=prompt_end.has_thought_text,
        thinks_first=markers.thoughts is not None and markers.thoughts.thinks_first,
        continues_an_answer=continues_an_answer,
        single_call=chat is not None and not chat.parallel_tool_calls,
        answer_is_constrained=request.constrains_answer,
        allows_unknown_tools=chat is not None and _chooses_freely(chat),
    )


def _chooses_freely(chat: Chat) -> bool:
    return bool(chat.tools) and chat.tool_choice == "auto" and not chat.excludes_tools


def _ends_in_an_answer(chat: Chat, markers: Markers) -> bool:
    if not (chat.continue_final_message and markers.thoughts):
        return False
    content = chat.messages[-1]["content"]
    _, _, after_the_thought = content.rpartition(markers.thoughts.close)
    return bool(after_the_thought.strip())
