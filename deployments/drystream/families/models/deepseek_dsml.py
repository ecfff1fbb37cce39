"""DeepSeek V3.2 and later: think tags, and calls in DSML.

DSML is an XML whose tags each hold one marker token.
"""

import re
from collections.abc import Collection
from typing import Any

from drystream.core.expressions import Expression, optional, sequence, text
from drystream.families.common.calls.json_calls import read_arguments
from drystream.families.common.calls.reading import (
    MARKERS,
    NAME,
    SPACE,
    CallText,
    ParsedCalls,
)
from drystream.families.common.calls.tagged import TaggedReader, Tags
from drystream.families.common.marked_family import NEWLINES, MarkedFamily
from drystream.families.common.marked_parser import MarkedParser
from drystream.families.common.segments import Role, Segment, TokenPart
from drystream.families.family import THINK_TAGS, ArgumentTags, Markers, ReplyShape

_DSML = "｜DSML｜"
_HEAD = rf'name="(?P<name>{NAME})"\s*+>'
_TAGS = Tags(
    head=_HEAD,
    open=(
        rf'<{_DSML} ?parameter name="(?P<key>[^"\n{MARKERS}]++)"'
        r'(?: string="(?P<string>true|false)")?>'
    ),
    close_texts=(f"</{_DSML}parameter>", f"</{_DSML} parameter>"),
    tail="",
    close_before_lost_key=f"</{_DSML} ?parameter>\n",
)
_HEAD_BEFORE_JSON = re.compile(rf"{SPACE}{_HEAD}(?={SPACE}\{{)")
_TAG_ROLES = {
    b"invoke ": Role.CALL_OPEN,
    b"invoke>": Role.CALL_CLOSE,
    b"tool_calls>": Role.CALLS_OPEN,
    b"function_calls>": Role.CALLS_OPEN,
    b"calls>": Role.CALLS_OPEN,
    b"toolcalls>": Role.CALLS_OPEN,
    b"tool>": Role.CALLS_OPEN,
}
_TAG_START = re.compile(rb"</?\Z")


class _DsmlParser(MarkedParser):
    """Joins the tokens of each tag that bounds a call into one marker.

    From there on, parsing is the same as in other families.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._tag: list[TokenPart] = []
        self._tag_name: bytes | None = None
        """What has followed the marker token. None until that token has come."""

    @property
    def held_from(self) -> int | None:
        held_from = super().held_from
        if held_from is None and self._tag:
            return self._tag[0].position
        return held_from

    def feed(self, token: int, position: int) -> list[Segment]:
        self._join(TokenPart.whole(token, position, self._token_bytes))
        return self._take_segments()

    def finish(self, turn_ended: bool) -> list[Segment]:
        self._release_tag()
        return super().finish(turn_ended)

    def _join(self, part: TokenPart) -> None:
        if part.role is Role.CALL_OPEN:
            if self._tag_name is not None:
                self._release_tag()
            self._tag.append(part._replace(role=Role.PUNCTUATION))
            self._tag_name = b""
        elif part.role or part.in_text != part.in_arguments:
            self._release_tag()
            self._read([part])
        elif self._tag_name is not None:
            self._continue_name(self._tag_name, part)
        elif part.in_arguments == b"/" and self._holds_only_a_bracket():
            self._tag.append(part)
        else:
            self._release_tag()
            self._hold_bracket(part)

    def _holds_only_a_bracket(self) -> bool:
        return len(self._tag) == 1 and self._tag[0].in_arguments == b"<"

    def _hold_bracket(self, part: TokenPart) -> None:
        """Reads the part, except for a last `<` or `</`, which may begin a tag."""
        bracket = _TAG_START.search(part.in_arguments)
        if not bracket:
            self._read([part])
            return
        if before := part.in_arguments[: bracket.start()]:
            self._read([TokenPart.plain(before, part.position)])
        self._tag.append(TokenPart.plain(bracket[0], part.position))

    def _continue_name(self, so_far: bytes, part: TokenPart) -> None:
        written = so_far + part.in_arguments
        name = written.removeprefix(b" ")
        for known, role in _TAG_ROLES.items():
            if name.startswith(known):
                self._complete_tag(role, part, rest=name.removeprefix(known))
                return
        if any(known.startswith(name) for known in _TAG_ROLES):
            self._tag.append(part)
            self._tag_name = written
        else:
            self._release_tag()
            self._hold_bracket(part)

    def _complete_tag(self, role: Role, last: TokenPart, rest: bytes) -> None:
        """`rest` is what the last part has beyond the tag."""
        whole = b"".join(part.in_arguments for part in [*self._tag, last])
        position = self._tag[0].position
        self._tag = [TokenPart(role, whole.removesuffix(rest), b"", position)]
        self._release_tag()
        if rest:
            self._hold_bracket(TokenPart.plain(rest, last.position))

    def _release_tag(self) -> None:
        self._read(self._tag)
        self._tag = []
        self._tag_name = None


def _argument_tags(name: str) -> ArgumentTags:
    close = f"</{_DSML}{name}>"
    kinds = ('" string="true">', '" string="false">')
    return ArgumentTags(f'<{_DSML}{name} name="', close, *kinds, f"{close}\n")


class DeepSeekV4(MarkedFamily):
    name = "deepseek"
    release = "V4"
    template_signs: tuple[str, ...] = (_DSML, "invoke", "parameter", "tool_calls>")
    markers = {Role.CALL_OPEN: _DSML}
    call_roles = (Role.CALL_OPEN,)
    thoughts = THINK_TAGS
    parser_class = _DsmlParser
    block_tag = "tool_calls"
    call_tag = "invoke"
    argument_tags = _argument_tags("parameter")
    before_calls = (NEWLINES, text("<"))

    def read_call(self, source: CallText) -> ParsedCalls:
        if head := source.take(_HEAD_BEFORE_JSON):
            return [read_arguments(source, head["name"])]
        return [TaggedReader(source, _TAGS).read()]

    def call_starts(self, tools: Collection[str]) -> list[str]:
        return ["name="]

    def call_format(
        self, name: str, arguments: Expression, markers: Markers
    ) -> Expression:
        head = text(f'{self.call_tag} name="{name}">\n')
        # For no arguments, the template writes a blank line.
        return sequence(head, arguments, optional(text("\n")))

    def calls_format(self, shape: ReplyShape, markers: Markers) -> Expression:
        dsml = markers.marker_format(Role.CALL_OPEN)
        opening = (text("<"), dsml)
        closing = (text("</"), dsml)
        body = self.any_call_format(shape, markers)
        call = sequence(*opening, body, *closing, text(f"{self.call_tag}>\n"))
        calls = shape.call_series(call)
        block_start = sequence(dsml, text(f"{self.block_tag}>\n"))
        return sequence(block_start, calls, *closing, text(f"{self.block_tag}>"))


class DeepSeekV32(DeepSeekV4):
    release = "V3.2"
    template_signs = (_DSML, "invoke", "parameter", "function_calls>")
    block_tag = "function_calls"


class DeepSeekV41(DeepSeekV4):
    release = "V4.1"
    template_signs = (_DSML, " invoke", " parameter", " calls>")
    block_tag = " calls"
    call_tag = " invoke"
    argument_tags = _argument_tags(" parameter")
