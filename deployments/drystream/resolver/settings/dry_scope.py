"""Where a reply begins and what divides it, for `dry_scope: reply`."""

from drystream.core.messages import Chat, Prompt, ReplyScope
from drystream.families.family import last_index
from drystream.resolver.loading.model_facts import ModelFacts


def reply_scope(
    facts: ModelFacts, source: Chat | list[Prompt], prompt: list[int]
) -> ReplyScope:
    chat = source if isinstance(source, Chat) else None
    has_tools = chat is not None and bool(chat.tools)
    boundaries = facts.boundaries[has_tools]
    if chat and chat.continue_final_message:
        return ReplyScope(_start_of_final_message(facts, chat, prompt), boundaries)
    return ReplyScope(len(prompt), boundaries)


def _start_of_final_message(facts: ModelFacts, chat: Chat, prompt: list[int]) -> int:
    """A continued message is part of the reply.

    If it were taken for source, a loop in it would pass for a quotation.
    """
    length = len(facts.vocabulary.encode(chat.messages[-1]["content"]))
    # A template may drop part of the message, such as an old thought.
    newest_control = last_index(prompt, facts.chat_encoder.control_ids) or 0
    return max(len(prompt) - length, newest_control)
