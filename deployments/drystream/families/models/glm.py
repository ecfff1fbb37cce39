"""GLM 4.5 and later: think tags, and calls with tagged keys and values.

A call is `NAME<arg_key>KEY</arg_key><arg_value>value</arg_value>`.
"""

from collections.abc import Collection

from drystream.core.expressions import Expression, optional, sequence, text
from drystream.families.common.calls.reading import MARKERS, NAME, CallText, ParsedCalls
from drystream.families.common.calls.tagged import TaggedReader, Tags
from drystream.families.common.marked_family import MarkedFamily
from drystream.families.family import THINK_TAGS, ArgumentTags, Markers
from drystream.families.models.qwen3 import Qwen3

_TAGS = Tags(
    head=f"(?P<name>{NAME})",
    open=rf"<arg_key>(?P<key>[^<>\n{MARKERS}]++)</arg_key>\s*+<arg_value>",
    close_texts=("</arg_value>",),
    tail="",
    close_before_lost_key=(
        r"</arg_value>\s*+(?:<arg_key>|[^<\n]*+(?:</arg_key>|\s*+<arg_value>))"
    ),
)
# Up to 4.6 a newline follows the name and each tag. Later releases have none.
_AFTER_KEY = "</arg_key>\n?<arg_value>"


class Glm(MarkedFamily):
    name = "glm"
    template_signs = ("<tool_call>", "<arg_key>")
    markers = Qwen3.markers
    punctuation = ("<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>")
    argument_tags = ArgumentTags(
        "<arg_key>", "</arg_value>", _AFTER_KEY, _AFTER_KEY, "</arg_value>\n?"
    )
    thoughts = THINK_TAGS
    handover = "<|observation|>"
    begins_with_newline = True

    def read_call(self, source: CallText) -> ParsedCalls:
        return [TaggedReader(source, _TAGS).read()]

    def call_starts(self, tools: Collection[str]) -> list[str]:
        return list(tools)

    def bare_call_starts(self, tools: Collection[str]) -> list[str]:
        return [name + tag for name in tools for tag in ("<arg_key>", "</tool_call>")]

    def call_format(
        self, name: str, arguments: Expression, markers: Markers
    ) -> Expression:
        return sequence(text(name), optional(text("\n")), arguments)
