"""Qwen3.5 and Qwen3-Coder: Qwen3's markers around a call with tagged values.

A call is `<function=NAME><parameter=KEY>value</parameter></function>`.
"""

from collections.abc import Collection

from drystream.core.expressions import Expression, sequence, text
from drystream.families.common.calls.reading import MARKERS, NAME, CallText, ParsedCalls
from drystream.families.common.calls.tagged import TaggedReader, Tags
from drystream.families.family import ArgumentTags, Markers
from drystream.families.models.qwen3 import Qwen3

_TAGS = Tags(
    head=rf"""<function=["']?(?P<name>{NAME})["']?>""",
    open=rf"<parameter=(?P<key>[^<>\n{MARKERS}]++)>",
    close_texts=("</parameter>",),
    tail="</function>",
    close_before_lost_key=r"(?<=\n)</parameter>\n(?:\n|[^\n]{0,9}(?:parameter|<=))",
    values_have_own_lines=True,
)


class Qwen35(Qwen3):
    name = "qwen3.5"
    template_signs = ("<tool_call>", "<function=")
    argument_tags = ArgumentTags(
        "<parameter=", "</parameter>", ">\n", ">\n", "\n</parameter>\n"
    )

    def read_call(self, source: CallText) -> ParsedCalls:
        if source.peek() == "{":
            source.repairs.append("it was written as JSON")
            return super().read_call(source)
        calls: ParsedCalls = [TaggedReader(source, _TAGS).read()]
        while source.peek() == "<":
            source.repairs.append("it shared its markers with another call")
            calls.append(TaggedReader(source, _TAGS).read())
        return calls

    def call_starts(self, tools: Collection[str]) -> list[str]:
        return ["<function=", "{"]

    def bare_call_starts(self, tools: Collection[str]) -> list[str]:
        return [f"<function={name}>" for name in tools]

    def call_format(
        self, name: str, arguments: Expression, markers: Markers
    ) -> Expression:
        head = text(f"\n<function={name}>\n")
        return sequence(head, arguments, text("</function>\n"))
