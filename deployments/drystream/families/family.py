"""What a family is: signs to detect it by, a parser, and a grammar."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from drystream.core.expressions import Expression, repeat, sequence, text, token
from drystream.families.common.segments import (
    RESULT_ROLES,
    Parser,
    ParserSettings,
    Role,
    ThoughtState,
    TokenBytes,
)


class ThoughtMarkers(NamedTuple):
    open: str
    close: str
    label: str = ""
    """What the model writes first in a thought, and is not part of it."""
    thinks_first: bool = False
    """The model thinks once, before its answer."""


THINK_TAGS = ThoughtMarkers("<think>", "</think>", thinks_first=True)
THOUGHT_CHANNEL = ThoughtMarkers("<|channel>", "<channel|>", label="thought\n")


class ArgumentTags(NamedTuple):
    """What stands around an argument's key and value, in a family that uses no JSON."""

    before_key: str
    close: str
    """No string can hold this. The fields below are regular expressions."""
    before_string: str
    before_other: str
    after_value: str


class PromptEnd(NamedTuple):
    """Where a prompt leaves the model, with respect to its thought."""

    thought: ThoughtState
    has_thought_text: bool = False


class Boundaries(NamedTuple):
    """The token sequences that divide a reply into thoughts, answers and calls."""

    section_markers: list[list[int]]
    call_openers: list[list[int]]
    call_closers: list[list[int]]


@dataclass(frozen=True)
class ReplyShape:
    """What a grammar has to allow."""

    thought: ThoughtState
    answer: Expression
    """`NOTHING` if the model has to call a tool."""
    tools: Mapping[str, Expression]
    """Each with the grammar of its arguments."""
    several_calls: bool
    end_tokens: Sequence[int]

    def call_series(self, call: Expression, *separator: Expression) -> Expression:
        """One call, and any number more if several are allowed."""
        if self.several_calls:
            return sequence(call, repeat(sequence(*separator, call)))
        return call

    def token_but(self, markers: Iterable[int]) -> Expression:
        return token(*markers, *self.end_tokens, negated=True)


@dataclass(frozen=True)
class Markers:
    """A model's family, with the token IDs of its markers."""

    family: "Family | None" = None
    ids: dict[Role, int] = field(default_factory=dict)
    punctuation: dict[str, int] = field(default_factory=dict)
    thoughts: ThoughtMarkers | None = None
    handover: int | None = None
    missing: list[str] = field(default_factory=list)
    """Declared by the family, but not in the vocabulary."""
    reason: str = ""
    """Why this family was chosen, or none."""

    @property
    def roles(self) -> dict[int, Role]:
        roles = dict.fromkeys(self.punctuation.values(), Role.PUNCTUATION)
        return roles | {token_id: role for role, token_id in self.ids.items()}

    @property
    def can_call_tools(self) -> bool:
        if self.family is None:
            return False
        return all(role in self.ids for role in self.family.call_roles)

    @property
    def can_split_reply(self) -> bool:
        return bool(self.ids) or self.can_call_tools

    @property
    def call_openers(self) -> list[int]:
        return self._ids_of(Role.CALLS_OPEN, Role.CALL_OPEN)

    @property
    def thought_close(self) -> int | None:
        return self.ids.get(Role.THOUGHT_CLOSE, self.ids.get(Role.MESSAGE_CLOSE))

    @property
    def echoed_ids(self) -> set[int]:
        """The markers that an unsplit reply carries back in an assistant message.

        None of them can open a turn.
        """
        if Role.MESSAGE_OPEN in self.ids:
            return set()
        roles = self.roles
        return {token_id for token_id in roles if roles[token_id] not in RESULT_ROLES}

    def boundaries(
        self, encode: Callable[[str], list[int]], has_tools: bool
    ) -> Boundaries:
        def sequences_of(*roles: Role) -> list[list[int]]:
            return [[token_id] for token_id in self._ids_of(*roles)]

        sections = sequences_of(Role.THOUGHT_OPEN, Role.THOUGHT_CLOSE, Role.BODY_OPEN)
        openers = sequences_of(Role.CALL_OPEN)
        if self.family and has_tools:
            openers += [encode(sign) for sign in self.family.call_signs]
        closers = sequences_of(Role.CALL_CLOSE, Role.MESSAGE_CLOSE)
        return Boundaries(sections, openers, closers)

    def thought_is_spelt_in(self, grammar: str) -> bool:
        openers = [THINK_TAGS.open, THOUGHT_CHANNEL.open]
        if self.thoughts:
            openers.append(self.thoughts.open)
        if self.family and Role.CHANNEL in self.ids:
            openers.append(self.family.markers[Role.CHANNEL])
        return any(opener in grammar for opener in openers)

    def marker_format(self, role: Role) -> Expression:
        return token(self.ids[role])

    def punctuation_format(self, name: str) -> Expression:
        if name in self.punctuation:
            return token(self.punctuation[name])
        return text(name)

    def _ids_of(self, *roles: Role) -> list[int]:
        return [self.ids[role] for role in roles if role in self.ids]


class Family(ABC):
    name: str
    release: str = ""
    """Tells apart the releases of one family whose calls differ."""
    template_signs: tuple[str, ...]
    """Texts that its chat templates all contain.

    Of the families that match a template, the one with most signs wins.
    """
    markers: Mapping[Role, str]
    """Every marker but those of a thought."""
    call_roles: tuple[Role, ...]
    """The markers without which the model cannot call a tool."""
    call_signs: tuple[str, ...] = ()
    """Texts that begin a call which has no marker. Each ends where a token does."""
    punctuation: tuple[str, ...] = ()
    argument_tags: ArgumentTags | None = None
    thoughts: ThoughtMarkers | None = None
    has_thought_markers: bool = True
    """False if something else says what is a thought."""
    may_lack: tuple[str, ...] = ()
    """Markers that only some releases have."""
    handover: str = ""
    """The token at which the model hands over to the tool."""

    @property
    def key(self) -> str:
        return f"{self.name} ({self.release})" if self.release else self.name

    @property
    def token_names(self) -> list[str]:
        names = [*self.markers.values(), *self.punctuation]
        if self.thoughts:
            return [self.thoughts.open, self.thoughts.close, *names]
        return names

    def __deepcopy__(self, memo: object) -> Self:
        """It has no state, so a parser's copy shares it."""
        return self

    @abstractmethod
    def parser(self, settings: ParserSettings, token_bytes: TokenBytes) -> Parser: ...

    @abstractmethod
    def reply_format(self, shape: ReplyShape, markers: Markers) -> Expression:
        """The grammar of the whole reply, thought included."""

    @abstractmethod
    def free_reply_format(self, shape: ReplyShape, markers: Markers) -> Expression:
        """The grammar of a reply in which all is free but the calls."""

    @abstractmethod
    def read_prompt_end(
        self,
        prompt: list[int],
        markers: Markers,
        controls: frozenset[int],
        spell: Callable[[list[int]], bytes],
    ) -> PromptEnd: ...


def last_index(tokens: list[int], wanted: Iterable[int]) -> int | None:
    wanted = frozenset(wanted)
    for index in reversed(range(len(tokens))):
        if tokens[index] in wanted:
            return index
    return None
