"""Whether the model's family can read a call as the chat template writes one."""

from drystream.core.messages import Chat
from drystream.core.token_bytes import TokenBytes
from drystream.errors import RequestError
from drystream.families import ParserSettings
from drystream.families.common.segments import Call
from drystream.resolver.loading.model_facts import ModelFacts

_NAME = "look_up"
_ARGUMENTS = {"word": "quokka"}
_SCHEMA = {
    "type": "object",
    "properties": {"word": {"type": "string", "description": "Any word."}},
}
_TOOLS = [
    {
        "type": "function",
        "function": {
            "name": _NAME,
            "description": "A dictionary.",
            "parameters": _SCHEMA,
        },
    }
]
_QUESTION = {"role": "user", "content": "What is it?"}
_CALL = {
    "id": "a1b2c3d4e",
    "type": "function",
    "function": {"name": _NAME, "arguments": _ARGUMENTS},
}
_PAST_CALL = {"role": "assistant", "content": "", "tool_calls": [_CALL]}


def misreads_calls(facts: ModelFacts) -> bool:
    """False too if the template shows no past call to judge by."""
    family = facts.markers.family
    assert family
    asked = Chat([_QUESTION], _TOOLS)
    answered = Chat([_QUESTION, _PAST_CALL], _TOOLS, add_generation_prompt=False)
    try:
        prompt = _encode(facts, asked)
        history = _encode(facts, answered)
    except RequestError:
        return False
    reply = history[_common_prefix_length(prompt, history) :]
    if _ARGUMENTS["word"].encode() not in facts.vocabulary.spell(reply):
        return False

    settings = ParserSettings(family.key, "possible", {_NAME: _SCHEMA})
    parser = family.parser(settings, TokenBytes(facts.token_table()))
    segments = []
    for position, token in enumerate(reply):
        if token in facts.end_tokens or token == facts.markers.handover:
            break
        segments += parser.feed(token, position)
    segments += parser.finish(turn_ended=True)
    calls = [segment for segment in segments if isinstance(segment, Call)]
    return not any(call.arguments == _ARGUMENTS for call in calls)


def _common_prefix_length(first: list[int], second: list[int]) -> int:
    length = 0
    for one, other in zip(first, second, strict=False):
        if one != other:
            break
        length += 1
    return length


def _encode(facts: ModelFacts, chat: Chat) -> list[int]:
    encoder = facts.chat_encoder
    return encoder.encode(encoder.render_for_encoding(chat)).tolist()
