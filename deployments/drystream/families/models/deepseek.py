"""DeepSeek V3, R1 and V3.1: think tags, and a block of calls.

Each call has markers around a name and JSON.
"""

import re
from collections.abc import Collection

from drystream.core.expressions import Expression, sequence, text
from drystream.families.common.calls.json_calls import read_arguments
from drystream.families.common.calls.reading import NAME, SPACE, CallText, ParsedCalls
from drystream.families.common.calls.repairs import MISSING_SEPARATOR
from drystream.families.common.marked_family import MarkedFamily
from drystream.families.common.segments import Role
from drystream.families.family import THINK_TAGS, Markers, ReplyShape

_SEPARATOR = "<｜tool▁sep｜>"
_TYPED_HEAD = re.compile(f"{SPACE}function{_SEPARATOR}(?P<name>(?!```){NAME})")
_HEAD = re.compile(f"{SPACE}(?P<name>{NAME}){SPACE}(?P<separator>{_SEPARATOR})?")


class DeepSeekV31(MarkedFamily):
    name = "deepseek"
    release = "V3.1"
    template_signs: tuple[str, ...] = ("<｜tool▁calls▁begin｜>", _SEPARATOR)
    markers = {
        Role.CALLS_OPEN: "<｜tool▁calls▁begin｜>",
        Role.CALL_OPEN: "<｜tool▁call▁begin｜>",
        Role.CALL_CLOSE: "<｜tool▁call▁end｜>",
        Role.CALLS_CLOSE: "<｜tool▁calls▁end｜>",
    }
    call_roles = tuple(markers)
    punctuation = (_SEPARATOR,)
    thoughts = THINK_TAGS
    handover = "<｜tool▁outputs▁begin｜>"

    def read_call(self, source: CallText) -> ParsedCalls:
        head = source.take(_TYPED_HEAD)
        if not head:
            head = source.expect(_HEAD)
            if not head["separator"]:
                source.repairs.append(MISSING_SEPARATOR)
        return [read_arguments(source, head["name"])]

    def call_starts(self, tools: Collection[str]) -> list[str]:
        return ["function", *tools]

    def bare_call_starts(self, tools: Collection[str]) -> list[str]:
        return [name + _SEPARATOR for name in ("function", *tools)]

    def call_format(
        self, name: str, arguments: Expression, markers: Markers
    ) -> Expression:
        separator = markers.punctuation_format(_SEPARATOR)
        return sequence(text(name), separator, arguments)

    def calls_format(self, shape: ReplyShape, markers: Markers) -> Expression:
        calls = super().calls_format(shape, markers)
        opener = markers.marker_format(Role.CALLS_OPEN)
        closer = markers.marker_format(Role.CALLS_CLOSE)
        return sequence(opener, calls, closer)


class DeepSeekV3(DeepSeekV31):
    release = "V3 and R1"
    template_signs = (*DeepSeekV31.template_signs, "```json")

    def call_format(
        self, name: str, arguments: Expression, markers: Markers
    ) -> Expression:
        separator = markers.punctuation_format(_SEPARATOR)
        head = (text("function"), separator, text(f"{name}\n```json\n"))
        return sequence(*head, arguments, text("\n```"))
