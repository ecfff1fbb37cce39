"""Llama 3.1 to 3.3: a call is the whole answer, and needs no marker.

It is written as `{"name": ..., "parameters": {...}}`.
"""

from drystream.core.expressions import (
    ANY_CHARACTER,
    EMPTY,
    NOTHING,
    Expression,
    character,
    choice,
    optional,
    repeat,
    sequence,
    text,
    token,
)
from drystream.families.common.forms.json_calls import JsonObjects, NamedJson
from drystream.families.common.marked_family import MarkedFamily
from drystream.families.common.reply_formats import any_call
from drystream.families.common.segments import Role
from drystream.families.family import ReplyShape
from drystream.families.markers import Markers

_OBJECT = JsonObjects(
    '{"name": "{name}", "parameters": {arguments}}',
    key="parameters",
    other_layouts=(
        '{"type": "function", "name": "{name}", "parameters": {arguments}}',
    ),
)
# The form that Meta's guide to custom tools teaches.
_FUNCTION = NamedJson("<function={name}>{arguments}</function>")


class _Llama3(MarkedFamily):
    def bare_starts(self) -> list[str]:
        objects = [*super().bare_starts(), '{"type":"function"', '{"parameters":']
        lists = ["[" + start for start in objects]
        return [*objects, *lists, *_FUNCTION.heads]

    def calls_format(self, shape: ReplyShape, markers: Markers) -> Expression:
        separator = choice(text("; "), text("\n"))
        calls = shape.call_series(any_call(self, shape, markers), separator)
        return sequence(optional(markers.marker_format(Role.CALL_OPEN)), calls)

    def free_reply_format(self, shape: ReplyShape, markers: Markers) -> Expression:
        """Without its marker, a call has begun once it has named a tool."""
        calls = self.calls_format(shape, markers)
        heads = [head.partition(', "parameters"')[0] for head in _OBJECT.heads]
        starts = [
            head.replace("{name}", name) for name in shape.tools for head in heads
        ]
        later = [optional(token(opener), calls) for opener in markers.call_openers]
        return choice(calls, sequence(_text_unless(starts), *later))


LLAMA3 = _Llama3(
    name="llama3",
    template_signs=("<|start_header_id|>", "ipython"),
    markers={Role.CALL_OPEN: "<|python_tag|>"},
    forms=(_OBJECT, _FUNCTION),
    call_signs=('{"name":', '[{"name":', '{"type": "function', "<function"),
    handover="<|eom_id|>",
    has_opener=False,
    vllm_tool_parsers=("llama3_json", "llama4_json"),
)


def _text_unless(starts: list[str]) -> Expression:
    """Any text that begins with none of these."""
    if "" in starts:
        return NOTHING
    firsts = sorted({start[0] for start in starts})
    others = character(ANY_CHARACTER, [(ord(first), ord(first)) for first in firsts])
    options = [EMPTY, sequence(others, repeat(character(ANY_CHARACTER)))]
    for first in firsts:
        rests = [start[1:] for start in starts if start[0] == first]
        options.append(sequence(text(first), _text_unless(rests)))
    return choice(*options)
