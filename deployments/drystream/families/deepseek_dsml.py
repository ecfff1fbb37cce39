"""DeepSeek V3.2 and later: think tags, and calls in DSML, an XML whose tags each hold one marker token."""

import re
from collections.abc import Collection

from drystream.families.calls.extent import CallRules
from drystream.families.calls.held import Piece
from drystream.families.calls.json_calls import read_arguments
from drystream.families.calls.reading import MARKERS, NAME, SPACE, CallText, Reading
from drystream.families.calls.tagged import TaggedReader, Tags
from drystream.families.family import THINK_TAGS, Markers, ReplyShape
from drystream.families.formats import (
    NEWLINES,
    arguments,
    literal,
    repeated,
    sequence,
    token,
)
from drystream.families.marked import MarkedFamily
from drystream.families.marked_parser import MarkedParser
from drystream.families.segments import Json, ParserSettings, Role, Segment, TokenBytes

_DSML = "｜DSML｜"
_HEAD = rf'name="(?P<name>{NAME})"\s*+>'
_TAGS = Tags(
    head=_HEAD,
    open=rf'<{_DSML} ?parameter name="(?P<key>[^"\n{MARKERS}]++)"(?: string="(?P<string>true|false)")?>',
    close_texts=(f"</{_DSML}parameter>", f"</{_DSML} parameter>"),
    tail="",
    close_before_lost_key=f"</{_DSML} ?parameter>\n",
)
_HEAD_BEFORE_JSON = re.compile(rf"{SPACE}{_HEAD}(?={SPACE}\{{)")
_BLOCKS = (b"tool_calls>", b"function_calls>", b"calls>", b"toolcalls>", b"tool>")
_TAG_ROLES = {b"invoke ": Role.CALL_OPEN, b"invoke>": Role.CALL_CLOSE} | dict.fromkeys(
    _BLOCKS, Role.CALLS_OPEN
)
_TAG_START = re.compile(rb"</?\Z")


class _DsmlParser(MarkedParser):
    """Joins the tokens of each tag that bounds a call into one marker, so that the rest is as in other families."""

    def __init__(
        self,
        settings: ParserSettings,
        token_bytes: TokenBytes,
        rules: CallRules,
        drops_leading_space: bool,
    ) -> None:
        super().__init__(settings, token_bytes, rules, drops_leading_space)
        self._tag: list[Piece] = []
        self._tag_name: bytes | None = None
        """What has followed the marker token. None while `_tag` is only an angle bracket."""

    @property
    def held_from(self) -> int | None:
        held_from = super().held_from
        return self._tag[0].position if held_from is None and self._tag else held_from

    def feed(self, token: int, position: int) -> list[Segment]:
        self._join(Piece.of(token, position, self._token_bytes))
        return self._take_segments()

    def finish(self, turn_ended: bool) -> list[Segment]:
        self._release_tag()
        return super().finish(turn_ended)

    def _join(self, piece: Piece) -> None:
        if piece.role is Role.CALL_OPEN:
            if self._tag_name is not None:
                self._release_tag()
            self._tag.append(piece._replace(role=Role.PUNCTUATION))
            self._tag_name = b""
        elif piece.role or piece.shown != piece.data:
            self._release_tag()
            self._read([piece])
        elif self._tag_name is not None:
            self._continue_name(self._tag_name, piece)
        elif piece.data == b"/" and [held.data for held in self._tag] == [b"<"]:
            self._tag.append(piece)
        else:
            self._release_tag()
            self._hold_bracket(piece)

    def _hold_bracket(self, piece: Piece) -> None:
        bracket = _TAG_START.search(piece.data)
        if not bracket:
            self._read([piece])
            return
        if bracket.start():
            self._read([_part(piece, piece.data[: bracket.start()])])
        self._tag.append(_part(piece, bracket[0]))

    def _continue_name(self, so_far: bytes, piece: Piece) -> None:
        name = (so_far + piece.data).removeprefix(b" ")
        known = next((known for known in _TAG_ROLES if name.startswith(known)), None)
        if known:
            rest = name.removeprefix(known)
            text = b"".join(held.data for held in [*self._tag, piece]).removesuffix(
                rest
            )
            self._tag = [Piece(_TAG_ROLES[known], text, b"", self._tag[0].position)]
            self._release_tag()
            if rest:
                self._hold_bracket(_part(piece, rest))
        elif any(known.startswith(name) for known in _TAG_ROLES):
            self._tag.append(piece)
            self._tag_name = so_far + piece.data
        else:
            self._release_tag()
            self._hold_bracket(piece)

    def _release_tag(self) -> None:
        self._read(self._tag)
        self._tag = []
        self._tag_name = None


def _part(piece: Piece, text: bytes) -> Piece:
    return Piece(None, text, text, piece.position)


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
    argument_style = "deepseek_xml"

    def read_call(self, source: CallText) -> Reading:
        if head := source.take(_HEAD_BEFORE_JSON):
            return [read_arguments(source, head["name"])]
        return [TaggedReader(source, _TAGS).read()]

    def call_starts(self, tools: Collection[str]) -> list[str]:
        return ["name="]

    def call_format(self, name: str, schema: Json, markers: Markers) -> list[Json]:
        return [
            literal(f'{self.call_tag} name="{name}">\n'),
            arguments(schema, self.argument_style),
        ]

    def calls_format(self, shape: ReplyShape, markers: Markers) -> Json:
        dsml = token(markers.ids[Role.CALL_OPEN])
        body = self.any_call_format(shape, markers)
        call = sequence(
            literal("<"),
            dsml,
            body,
            literal("</"),
            dsml,
            literal(f"{self.call_tag}>\n"),
        )
        calls = sequence(call, repeated(call)) if shape.several_calls else call
        opening = sequence(
            NEWLINES, literal("<"), dsml, literal(f"{self.block_tag}>\n")
        )
        return sequence(
            opening, calls, literal("</"), dsml, literal(f"{self.block_tag}>")
        )


class DeepSeekV32(DeepSeekV4):
    release = "V3.2"
    template_signs = (_DSML, "invoke", "parameter", "function_calls>")
    block_tag = "function_calls"


class DeepSeekV41(DeepSeekV4):
    release = "V4.1"
    template_signs = (_DSML, " invoke", " parameter", " calls>")
    block_tag = " calls"
    call_tag = " invoke"
    argument_style = "deepseek_v4_1_xml"
