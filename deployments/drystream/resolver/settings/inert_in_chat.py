"""Finds the fields of a chat that this model and its template cannot act on."""

from collections.abc import Iterator
from itertools import islice

from drystream.core.messages import Chat, Request
from drystream.resolver.chat.thinking_switch import EFFORT, USUAL
from drystream.resolver.loading.model_facts import ModelFacts

_MOST_NAMED_VARIABLES = 20
_SWITCHES = (f"chat_template_kwargs.{USUAL}", f"chat_template_kwargs.{EFFORT}")
_CALL_IS_REQUIRED = "tool_choice asks for a call"
_UNREAD = "the chat template does not read it"


def inert_in_chat(
    request: Request, chat: Chat, facts: ModelFacts, budget: int
) -> Iterator[tuple[str, str]]:
    """Each such field, with the reason."""
    template = facts.template
    if chat.tool_choice == "required" and request.constrains_answer:
        yield request.format_field, _CALL_IS_REQUIRED
    for name in islice(template.unread_variables(chat), _MOST_NAMED_VARIABLES):
        yield f"chat_template_kwargs.{name}", _UNREAD
    has_names = any("name" in each and each["role"] != "tool" for each in chat.messages)
    if has_names and not template.shows_names(chat):
        yield "messages[].name", _UNREAD
    yield from _inert_for_thoughts(chat, facts, budget)


def _inert_for_thoughts(
    chat: Chat, facts: ModelFacts, budget: int
) -> Iterator[tuple[str, str]]:
    thinks = chat.template_kwargs.get(USUAL)
    if thinks and budget == 0:
        yield from ((field, "the reasoning budget is 0") for field in _SWITCHES)

    may_think = "think" in facts.template.all_sources
    if may_think and not facts.markers.can_think:
        reason = "this model has no markers for a thought"
        if chat.hides_thoughts:
            yield "include_reasoning", reason
        if thinks is False and not facts.template.has_thinking_switch(chat):
            yield from ((field, reason) for field in _SWITCHES)
