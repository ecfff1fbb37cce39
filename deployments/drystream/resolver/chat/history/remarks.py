"""Keeps the text beside a past call, where a template has no place for it.

Such a template does not take the text as a turn of its own either. So we put it into
the rendered prompt, in front of the call, which is where the model wrote it.
"""

import re
import secrets
from collections.abc import Callable

from drystream.resolver.chat.history.reshape import Messages
from drystream.resolver.chat.probe import QUESTION, TOOL_NAME

_MARK = secrets.token_hex(16)  # no client can guess it


def opening_of_a_call(render: Callable[[Messages], str], loop: Messages) -> str | None:
    """What the template writes in a reply before the name of its first call.

    `loop` is a question, a call and its result.
    """
    asked = render(loop[:1])
    called = render(loop)
    # What follows the question invites the reply, and so comes before the call.
    invitation = asked.rpartition(QUESTION)[2]
    turn = called.rpartition(QUESTION)[2]
    if not turn.startswith(invitation) or TOOL_NAME not in turn:
        return None
    return turn.removeprefix(invitation).partition(TOOL_NAME)[0]


def render_with_remarks(
    render: Callable[[Messages], str], messages: Messages, opening: str
) -> str:
    """A mark in front of a call's name shows where its text belongs."""
    remarks: list[str] = []
    marked = []
    for message in messages:
        if message.get("tool_calls") and message["content"].strip():
            first, *others = message["tool_calls"]
            name = f"{_MARK}{len(remarks)}:{first['function']['name']}"
            remarks.append(message["content"])
            first = first | {"function": first["function"] | {"name": name}}
            message = message | {"content": "", "tool_calls": [first, *others]}
        marked.append(message)

    def with_remark(found: re.Match[str]) -> str:
        if found[1] is None:  # the template repeats the name elsewhere
            return ""
        return remarks[int(found[2])] + opening

    return re.sub(rf"({re.escape(opening)})?{_MARK}(\d+):", with_remark, render(marked))
