"""The base of every family whose thoughts and calls begin with a marker."""

from abc import abstractmethod
from collections.abc import Callable, Collection

from drystream.core.expressions import (
    Expression,
    choice,
    optional,
    repeat,
    sequence,
    text,
    token,
)
from drystream.families.common.calls.extent import CallRules
from drystream.families.common.calls.reading import CallText, ParsedCalls
from drystream.families.common.marked_parser import MarkedParser
from drystream.families.common.segments import Parser, ParserSettings, Role, TokenBytes
from drystream.families.family import Family, Markers, PromptEnd, ReplyShape, last_index

NEWLINES = repeat(text("\n"), most=2)


class MarkedFamily(Family):
    call_roles: tuple[Role, ...] = (Role.CALL_OPEN, Role.CALL_CLOSE)
    parser_class = MarkedParser
    has_opener = True
    has_closer = True
    begins_with_newline = False
    """The model writes a newline before its first marker."""
    before_calls: tuple[Expression, ...] = ()
    """The format of what it writes before the first marker of its calls."""

    @abstractmethod
    def read_call(self, source: CallText) -> ParsedCalls:
        """Reads from after the opener to before the closer. Raises ValueError."""

    @abstractmethod
    def call_starts(self, tools: Collection[str]) -> list[str]:
        """What may follow the opener, without whitespace.

        If anything else follows, the opener was only mentioned.
        """

    def bare_call_starts(self, tools: Collection[str]) -> list[str]:
        """How a line begins that may be a call with no opener, without whitespace."""
        return []

    @abstractmethod
    def call_format(
        self, name: str, arguments: Expression, markers: Markers
    ) -> Expression:
        """The grammar of what `read_call` reads."""

    def parser(self, settings: ParserSettings, token_bytes: TokenBytes) -> Parser:
        tools = settings.tools
        bare_starts = self.bare_call_starts(tools) if tools else []
        rules = CallRules(
            read=self.read_call,
            tools=tools,
            has_opener=self.has_opener,
            has_closer=self.has_closer,
            bare_starts=tuple(map(str.encode, bare_starts)),
            starts=tuple(map(str.encode, self.call_starts(tools))),
        )
        return self.parser_class(settings, token_bytes, rules, self.begins_with_newline)

    def read_prompt_end(
        self,
        prompt: list[int],
        markers: Markers,
        controls: frozenset[int],
        spell: Callable[[list[int]], bytes],
    ) -> PromptEnd:
        last = last_index(prompt, controls)
        if last is None:
            return PromptEnd("possible")
        role = markers.roles.get(prompt[last])
        if role is Role.THOUGHT_OPEN:
            thought = spell(prompt[last + 1 :])
            return PromptEnd("open", has_thought_text=bool(thought))
        if role is Role.THOUGHT_CLOSE:
            return PromptEnd("closed")
        return PromptEnd("possible")

    def reply_format(self, shape: ReplyShape, markers: Markers) -> Expression:
        """A grammar applies from the first token, so it leaves room for the thought."""
        calls = sequence(*self.before_calls, self.calls_format(shape, markers))
        answer = choice(shape.answer, calls)
        lead = []
        if self.begins_with_newline:
            lead.append(optional(text("\n")))
        without_thought = sequence(*lead, answer)
        if shape.thought == "closed" or Role.THOUGHT_OPEN not in markers.ids:
            return without_thought
        thought = repeat(shape.token_but(markers.roles))
        closer = markers.marker_format(Role.THOUGHT_CLOSE)
        # Side by side, the newlines and the answer can be one lexeme, even if the
        # answer may begin with a newline.
        from_inside_thought = sequence(thought, closer, NEWLINES, answer)
        if shape.thought == "open":
            return from_inside_thought
        opener = markers.marker_format(Role.THOUGHT_OPEN)
        return choice(without_thought, sequence(*lead, opener, from_inside_thought))

    def free_reply_format(self, shape: ReplyShape, markers: Markers) -> Expression:
        """A call in a thought is free too, since its marker may only be mentioned."""
        calls = self.calls_format(shape, markers)
        opener, closer = map(markers.ids.get, (Role.THOUGHT_OPEN, Role.THOUGHT_CLOSE))
        if opener is None or closer is None:
            return repeat(choice(shape.token_but(markers.call_openers), calls))
        # llguidance takes a token for only one terminal, so no two may share one.
        free = shape.token_but([*markers.call_openers, opener])
        thought = repeat(shape.token_but([closer]))
        parts = choice(free, calls, sequence(token(opener), thought, token(closer)))
        reply = sequence(repeat(parts), optional(token(opener), thought))
        if shape.thought == "open":
            return sequence(thought, optional(token(closer), reply))
        return reply

    def calls_format(self, shape: ReplyShape, markers: Markers) -> Expression:
        """The grammar of a reply's calls, from their first marker on."""
        opener = markers.marker_format(Role.CALL_OPEN)
        closer = markers.marker_format(Role.CALL_CLOSE)
        call = sequence(opener, self.any_call_format(shape, markers), closer)
        return shape.call_series(call, NEWLINES)

    def any_call_format(self, shape: ReplyShape, markers: Markers) -> Expression:
        calls = [self.call_format(*tool, markers) for tool in shape.tools.items()]
        return choice(*calls)
