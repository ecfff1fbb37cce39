"""Every family whose thoughts and calls begin with a marker."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from drystream.core.expressions import Expression
from drystream.families.common import reply_formats
from drystream.families.common.calls.extent import CallRules, without_whitespace
from drystream.families.common.calls.reading import CallText, ParsedCalls
from drystream.families.common.marked_parser import Habits, MarkedParser
from drystream.families.common.segments import (
    RESULT_ROLES,
    Parser,
    ParserSettings,
    Role,
    TokenBytes,
)
from drystream.families.common.spelling import code_of
from drystream.families.family import Family, PromptEnd, ReplyShape, last_index
from drystream.families.markers import Markers


@dataclass(frozen=True, kw_only=True)
class MarkedFamily(Family):
    has_opener: bool = True
    """False if a call needs none."""
    repairs_lost_opener: bool = True
    begins_with_newline: bool = False
    """The model writes a newline before its first marker."""
    newlines_before_calls: int = 0
    has_headers: bool = False
    """Text outside the markers of a thought, an answer or a call is a header."""

    @property
    def call_roles(self) -> list[Role]:
        if not self.has_opener:
            return []
        return [role for role in self.markers if role not in RESULT_ROLES]

    def read_call(self, source: CallText) -> ParsedCalls:
        usual, *others = self.forms
        form = next((each for each in others if each.opens(source)), usual)
        if form.repair:
            source.repairs.append(form.repair)
        return form.read(source)

    def bare_starts(self) -> list[str]:
        """How a line begins that may be a call with no opener."""
        return self.forms[0].bare_starts(self.markers.get(Role.CALL_CLOSE, ""))

    def parser(
        self, settings: ParserSettings, markers: Markers, token_bytes: TokenBytes
    ) -> Parser:
        rules = CallRules(
            read=self.read_call,
            tools=settings.tools,
            has_opener=self.has_opener,
            has_closer=Role.CALL_CLOSE in self.markers,
            bare_starts=self._bare_starts_of(settings.tools),
            starts=tuple(start for form in self.forms for start in form.starts),
            allows_unknown_tools=settings.allows_unknown_tools,
            streams=settings.streams_calls,
        )
        plain = {role for role in markers.spellings if not markers.first_tokens([role])}
        habits = Habits(
            spelt_markers=markers.spelt,
            plain_markers=frozenset(plain),
            drops_leading_space=self.begins_with_newline,
            drops_headers=self.has_headers,
            calls_need_a_block=Role.CALL_OPEN in plain
            and Role.CALLS_OPEN in self.markers,
        )
        return MarkedParser(settings, token_bytes, rules, habits)

    def _bare_starts_of(self, tools: Collection[str]) -> tuple[bytes, ...]:
        if not (tools and self.repairs_lost_opener):
            return ()
        starts = list(map(without_whitespace, self.bare_starts()))
        names = map(str.encode, tools)
        return tuple({x.replace(b"{name}", name): 0 for name in names for x in starts})

    def read_prompt_end(
        self,
        prompt: list[int],
        markers: Markers,
        controls: frozenset[int],
        spell: Callable[[list[int]], bytes],
    ) -> PromptEnd:
        punctuation = set(markers.punctuation.values())
        last = last_index(prompt, controls - punctuation)
        role = None if last is None else markers.roles.get(prompt[last])
        rest = prompt if last is None else prompt[last + 1 :]
        has_text = bool(rest)
        if spelt := markers.spelt:
            codes = "".join(
                code_of(x if x in punctuation else spell([x])) for x in rest
            )
            for marker in spelt.any.finditer(codes):
                role = spelt.roles[marker[0]]
                has_text = marker.end() < len(codes)
        if role is Role.THOUGHT_OPEN:
            return PromptEnd("open", has_text)
        if role in (Role.THOUGHT_CLOSE, Role.ANSWER_OPEN):
            return PromptEnd("closed")
        return PromptEnd("possible")

    def reply_format(self, shape: ReplyShape, markers: Markers) -> Expression:
        calls = self.calls_format(shape, markers)
        return reply_formats.held_reply(self, shape, markers, calls)

    def calls_format(self, shape: ReplyShape, markers: Markers) -> Expression:
        return reply_formats.all_calls(self, shape, markers)

    def free_reply_format(self, shape: ReplyShape, markers: Markers) -> Expression:
        return reply_formats.free_reply(self, shape, markers)
