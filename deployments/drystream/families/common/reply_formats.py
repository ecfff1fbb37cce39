"""The grammar of a whole reply, for a family whose parts begin with a marker.

llguidance takes a token for only one terminal, so no two that can come next may share
one. Free text is therefore any token but the first of a marker. Where a marker is plain
text, the free text is one lexeme with it instead.
"""

from itertools import dropwhile
from typing import TYPE_CHECKING

from drystream.core.expressions import (
    EMPTY,
    NOTHING,
    Expression,
    choice,
    optional,
    repeat,
    sequence,
    text,
    text_through,
    text_without,
)
from drystream.families.common.forms.json_calls import JsonObjects
from drystream.families.common.segments import Role
from drystream.families.family import ReplyShape
from drystream.families.markers import Markers, format_of

if TYPE_CHECKING:
    from drystream.families.common.marked_family import MarkedFamily

_NEWLINES = repeat(text("\n"), most=2)


def held_reply(
    family: "MarkedFamily", shape: ReplyShape, markers: Markers, calls: Expression
) -> Expression:
    """A grammar applies from the first token, so it leaves room for the thought."""
    marker = markers.marker_format
    calls = sequence(optional(marker(Role.ANSWER_CLOSE)), calls)
    answer = sequence(shape.answer, optional(marker(Role.ANSWER_CLOSE)))
    opener = EMPTY if shape.thought == "closed" else marker(Role.ANSWER_OPEN)
    options = choice(sequence(opener, answer), sequence(optional(opener), calls))
    body = sequence(options, optional(marker(Role.REPLY_CLOSE)))

    lead = optional(text("\n")) if family.begins_with_newline else EMPTY
    if shape.thought == "closed" or not markers.thoughts:
        return sequence(lead, body)
    thought = text_through(markers.thoughts.close)
    if _begins_with_a_token(Role.THOUGHT_CLOSE, markers):
        inside = repeat(shape.token_but(markers.roles))
        thought = sequence(inside, marker(Role.THOUGHT_CLOSE))
    # Side by side, the newlines and the answer can be one lexeme, even if the answer
    # may begin with a newline.
    from_inside_thought = sequence(thought, _NEWLINES, body)
    if shape.thought == "open":
        return from_inside_thought
    thinking = sequence(lead, marker(Role.THOUGHT_OPEN), from_inside_thought)
    not_thinking = sequence(marker(Role.THOUGHT_CLOSE), _NEWLINES, body)
    return choice(sequence(lead, body), thinking, not_thinking)


def free_reply(
    family: "MarkedFamily", shape: ReplyShape, markers: Markers
) -> Expression:
    """A call in a thought is free too, since its marker may only be mentioned."""
    first_role = _first_call_role(markers)
    calls = _after_first_marker(family, shape, markers)
    triggers = markers.first_tokens([first_role])
    if not triggers:
        opener = family.markers[first_role]
        reply = sequence(
            repeat(sequence(text_through(opener), calls)),
            optional(text_without(opener)),
        )
        if shape.thought == "open" and markers.thoughts:
            closer = markers.thoughts.close
            return choice(text_without(closer), sequence(text_through(closer), reply))
        return reply

    parts = [sequence(_from_first_token(first_role, markers), calls)]
    if markers.first_tokens([Role.ANSWER_OPEN]) == triggers:
        parts.append(_from_first_token(Role.ANSWER_OPEN, markers))
    roles = (Role.THOUGHT_OPEN, Role.THOUGHT_CLOSE)
    if not all(_begins_with_a_token(role, markers) for role in roles):
        return repeat(choice(shape.token_but(triggers), *parts))
    opening, closing = map(markers.marker_format, roles)
    free = shape.token_but([*triggers, *markers.first_tokens(roles[:1])])
    thought = repeat(shape.token_but(markers.first_tokens(roles[1:])))
    part = choice(free, *parts, sequence(opening, thought, closing))
    reply = sequence(repeat(part), optional(opening, thought))
    if shape.thought == "open":
        return sequence(thought, optional(closing, reply))
    return reply


def all_calls(
    family: "MarkedFamily", shape: ReplyShape, markers: Markers
) -> Expression:
    return sequence(
        repeat(text("\n"), most=family.newlines_before_calls),
        markers.marker_format(_first_call_role(markers)),
        _after_first_marker(family, shape, markers),
    )


def any_call(family: "MarkedFamily", shape: ReplyShape, markers: Markers) -> Expression:
    """What stands between the markers of a call to one of the tools."""
    calls = [
        family.forms[0].grammar(name, arguments, markers.punctuation)
        for name, arguments in shape.tools.items()
    ]
    return choice(*calls)


def _first_call_role(markers: Markers) -> Role:
    return Role.CALLS_OPEN if Role.CALLS_OPEN in markers.spellings else Role.CALL_OPEN


def _after_first_marker(
    family: "MarkedFamily", shape: ReplyShape, markers: Markers
) -> Expression:
    """The rest of a reply's calls."""
    if not shape.tools:
        return NOTHING
    marker = markers.marker_format
    call = any_call(family, shape, markers)
    form = family.forms[0]
    if isinstance(form, JsonObjects) and form.is_listed:
        calls = shape.call_series(call, text(", "))
        listed = (optional(text(" ")), text("["), calls, text("]"))
        return sequence(*listed, marker(Role.CALL_CLOSE))
    closed = sequence(call, marker(Role.CALL_CLOSE))
    calls = shape.call_series(closed, _NEWLINES, marker(Role.CALL_OPEN))
    if Role.CALLS_OPEN not in markers.spellings:
        return calls
    opening = sequence(_NEWLINES, marker(Role.CALL_OPEN))
    return sequence(opening, calls, _NEWLINES, marker(Role.CALLS_CLOSE))


def _begins_with_a_token(role: Role, markers: Markers) -> bool:
    return role in markers.spellings and isinstance(markers.spellings[role][0], int)


def _from_first_token(role: Role, markers: Markers) -> Expression:
    """Any text before that has passed as free text."""
    parts = dropwhile(lambda part: isinstance(part, str), markers.spellings[role])
    return format_of(tuple(parts))
