"""What the families have in common whose thoughts and calls begin with a marker."""

from abc import abstractmethod
from collections.abc import Callable, Collection

from drystream.families.calls.extent import CallRules
from drystream.families.calls.reading import CallText, Reading
from drystream.families.family import Family, Markers, PromptEnd, ReplyShape, last_index
from drystream.families.formats import (
    NEWLINES,
    any_tokens_but,
    any_tool,
    either,
    literal,
    optional,
    repeated,
    sequence,
    token,
)
from drystream.families.marked_parser import MarkedParser
from drystream.families.segments import Json, Parser, ParserSettings, Role, TokenBytes


class MarkedFamily(Family):
    call_roles: tuple[Role, ...] = (Role.CALL_OPEN, Role.CALL_CLOSE)
    parser_class = MarkedParser
    has_opener = True
    has_closer = True
    begins_with_newline = False
    """The model writes a newline before its first marker."""

    @abstractmethod
    def read_call(self, source: CallText) -> Reading:
        """Reads from after the opener to before the closer. Raises ValueError."""

    @abstractmethod
    def call_starts(self, tools: Collection[str]) -> list[str]:
        """What may follow the opener, without whitespace. With anything else, it was only mentioned."""

    def bare_call_starts(self, tools: Collection[str]) -> list[str]:
        """How a line begins that may be a call with no opener, without whitespace."""
        return []

    @abstractmethod
    def call_format(self, name: str, schema: Json, markers: Markers) -> list[Json]:
        """The grammar of what `read_call` reads."""

    def parser(self, settings: ParserSettings, token_bytes: TokenBytes) -> Parser:
        tools = settings.tools
        rules = CallRules(
            read=self.read_call,
            tools=tools,
            has_opener=self.has_opener,
            has_closer=self.has_closer,
            bare_starts=tuple(map(str.encode, self.bare_call_starts(tools)))
            if tools
            else (),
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
        role = None if last is None else markers.roles.get(prompt[last])
        if last is not None and role is Role.THOUGHT_OPEN:
            return PromptEnd("open", has_thought_text=bool(spell(prompt[last + 1 :])))
        return PromptEnd("closed" if role is Role.THOUGHT_CLOSE else "possible")

    def reply_format(self, shape: ReplyShape, markers: Markers) -> Json:
        """A grammar applies from the first token, so it has to leave room for the thought."""
        options = [shape.answer] if shape.answer else []
        if shape.tools:
            options.append(self.calls_format(shape, markers))
        answer = either(*options)
        lead = [optional(literal("\n"))] if self.begins_with_newline else []
        if shape.thought == "closed" or Role.THOUGHT_OPEN not in markers.ids:
            return sequence(*lead, answer)
        thought = any_tokens_but([*markers.roles, *shape.end_tokens])
        # Side by side, the newlines and the answer can be one lexeme, even if the answer may begin with a newline.
        rest = sequence(
            thought, token(markers.ids[Role.THOUGHT_CLOSE]), NEWLINES, answer
        )
        if shape.thought == "open":
            return rest
        return either(
            sequence(*lead, answer),
            sequence(*lead, token(markers.ids[Role.THOUGHT_OPEN]), rest),
        )

    def calls_format(self, shape: ReplyShape, markers: Markers) -> Json:
        opener, closer = (
            token(markers.ids[role]) for role in (Role.CALL_OPEN, Role.CALL_CLOSE)
        )
        call = sequence(opener, self.any_call_format(shape, markers), closer)
        return sequence(call, repeated(NEWLINES, call)) if shape.several_calls else call

    def any_call_format(self, shape: ReplyShape, markers: Markers) -> Json:
        return any_tool(
            shape.tools, lambda name, schema: self.call_format(name, schema, markers)
        )
