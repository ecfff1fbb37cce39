"""Whether the model's family can read a call as the chat template writes one."""

from drystream.core.messages import Chat
from drystream.core.token_bytes import TokenBytes
from drystream.errors import RequestError
from drystream.families import ParserSettings
from drystream.families.common.segments import Call
from drystream.families.family import SAMPLE_VALUE
from drystream.families.markers import shared_start
from drystream.resolver.chat.probe import sample_call
from drystream.resolver.grammar.constraint import tool_schemas
from drystream.resolver.loading.model_facts import ModelFacts


def misreads_calls(facts: ModelFacts) -> bool:
    """False too if the template shows no past call to judge by."""
    answered = sample_call()
    asked = Chat(answered.messages[:1], answered.tools)
    try:
        prompt = _encode(facts, asked)
        history = _encode(facts, answered)
    except RequestError:
        return False
    start = len(shared_start([prompt, history]))
    if facts.vocabulary.spell(history[start - 1 : start]) == b"<":
        start -= 1  # two tags in plain text begin alike
    reply = history[start:]
    if SAMPLE_VALUE.encode() not in facts.vocabulary.spell(reply):
        return False

    settings = ParserSettings("possible", tool_schemas(answered))
    parser = TokenBytes(facts.token_table()).parser(settings)
    segments = []
    for position, token in enumerate(reply):
        if token in facts.end_tokens or token == facts.markers.handover:
            break
        segments += parser.feed(token, position)
    segments += parser.finish(turn_ended=True)
    calls = [segment for segment in segments if isinstance(segment, Call)]
    return not any([*call.arguments.values()] == [SAMPLE_VALUE] for call in calls)


def _encode(facts: ModelFacts, chat: Chat) -> list[int]:
    encoder = facts.chat_encoder
    return encoder.encode(encoder.render_for_encoding(chat)).tolist()
