"""How the gateway is to read one reply: where it ends, and how it splits."""

from drystream.errors import refuse
from drystream.families import Role
from drystream.messages import Chat, OutputRules, Request, Split
from drystream.resolver.constraint import Thought, tool_schemas
from drystream.resolver.profile import Profile


def read_prompt_tail(profile: Profile, prompt: list[int]) -> tuple[Thought, bytes]:
    """What the prompt's last control token says about thinking, and the text after that token."""
    ids = profile.markers.ids
    boundaries = profile.chat_encoder.control_ids
    last = next((i for i in reversed(range(len(prompt))) if prompt[i] in boundaries), None)
    if last is not None and prompt[last] == ids.get(Role.THOUGHT_OPEN):
        return "open", profile.vocabulary.spell(prompt[last + 1 :])
    return ("closed" if last is not None and prompt[last] == ids.get(Role.THOUGHT_CLOSE) else "possible"), b""


def build_output_rules(profile: Profile, request: Request, prompt: list[int], split_markers: bool) -> OutputRules:
    markers = profile.markers
    chat = request.source if isinstance(request.source, Chat) else None

    end_tokens: dict[int, str | None] = dict.fromkeys(request.stop_token_ids)
    # Special tokens are not printed, so no text could match them. Markers are printed, or parsed.
    for stop in request.stops:
        token = profile.special_ids.get(stop)
        if token is not None and token < profile.vocabulary_size and token not in markers.ids.values():
            end_tokens[token] = stop
    if not request.ignore_eos:
        end_tokens |= dict.fromkeys(profile.end_tokens)
    if chat is None:
        return OutputRules(request.stops, end_tokens)

    if tool_schemas(chat) and not markers.can_call_tools:
        raise refuse("tools", "drystream does not know how this model writes tool calls")
    if chat.tools and markers.family and markers.family.tool_boundary in markers.ids:
        end_tokens[markers.ids[markers.family.tool_boundary]] = None

    split = build_split(profile, request, prompt) if split_markers else None
    starts_a_text = profile.vocabulary.adds_dummy_prefix and not chat.continue_final_message
    return OutputRules(request.stops, end_tokens, split, drop_first_space=starts_a_text)


def build_split(profile: Profile, request: Request, prompt: list[int]) -> Split | None:
    markers = profile.markers
    if not (markers.family and markers.ids):
        return None
    chat = request.source if isinstance(request.source, Chat) else None
    thought, thought_so_far = read_prompt_tail(profile, prompt)
    return Split(
        family=markers.family.name,
        thought_label=markers.thought_label,
        starts_in_thought=thought == "open",
        label_in_prompt=bool(thought_so_far),
        tools=tool_schemas(chat) if chat else {},
        single_call=chat is not None and not chat.parallel_tool_calls,
        answer_is_constrained=request.json_schema is not None or bool(request.grammar),
    )
