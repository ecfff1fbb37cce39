"""One model's family, with its markers in that model's tokens."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

from drystream.core.expressions import Expression, sequence, text, token
from drystream.families.common.segments import OPENER_ROLES, RESULT_ROLES, Role
from drystream.families.common.spelling import Spelling, SpeltMarkers
from drystream.families.family import (
    THINK_TAGS,
    THOUGHT_CHANNEL,
    Family,
    ThoughtMarkers,
)

Encode = Callable[[str], list[int]]

_CALL_CLOSERS = (Role.CALL_CLOSE, Role.CALLS_CLOSE)
# What may share a token with the edge of a marker that is plain text, likeliest first.
_BEFORE = ("", '"}}]', "}}]", ".", ">", " ", ":")
_AFTER = ("", "\n", "\n\n", "[", "<", "name")
_MOST_SPELLINGS = 4  # DRY's kernels take 8 boundaries of a kind, and two roles make one


class Boundaries(NamedTuple):
    """The token sequences that divide a reply into thoughts, answers and calls."""

    section_markers: list[list[int]]
    call_openers: list[list[int]]
    call_closers: list[list[int]]


@dataclass(frozen=True)
class Markers:
    family: Family | None = None
    spellings: dict[Role, Spelling] = field(default_factory=dict)
    other_spellings: dict[Spelling, Role] = field(default_factory=dict)
    punctuation: dict[str, int] = field(default_factory=dict)
    thoughts: ThoughtMarkers | None = None
    handover: int | None = None
    missing: list[str] = field(default_factory=list)
    """Declared by the family, but not in the vocabulary."""
    reason: str = ""
    """Why this family was chosen, or none."""

    @cached_property
    def ids(self) -> dict[Role, int]:
        """Of the markers that are one token."""
        return {
            role: first
            for role, (first, *rest) in self.spellings.items()
            if isinstance(first, int) and not rest
        }

    @cached_property
    def roles(self) -> dict[int, Role]:
        roles = dict.fromkeys(self.punctuation.values(), Role.PUNCTUATION)
        return roles | {token_id: role for role, token_id in reversed(self.ids.items())}

    @cached_property
    def spelt(self) -> SpeltMarkers | None:
        """The markers that take several tokens, if any does."""
        ids = self.ids
        own = [(each, role) for role, each in self.spellings.items() if role not in ids]
        entries = (*self.other_spellings.items(), *reversed(own))
        return SpeltMarkers(dict(entries)) if entries else None

    @property
    def can_call_tools(self) -> bool:
        if not (self.family and self.family.forms):
            return False
        return all(role in self.spellings for role in self.family.call_roles)

    @property
    def can_think(self) -> bool:
        return self.thoughts is not None or Role.CHANNEL in self.spellings

    @property
    def can_split_reply(self) -> bool:
        return bool(self.spellings) or self.can_call_tools

    @property
    def call_openers(self) -> list[int]:
        """The tokens that only calls begin with."""
        others = self.first_tokens(set(Role) - {*OPENER_ROLES, *_CALL_CLOSERS})
        return [each for each in self.first_tokens(OPENER_ROLES) if each not in others]

    @property
    def echoed_ids(self) -> set[int]:
        """The markers that an unsplit reply carries back in an assistant message."""
        if self.family and self.family.markers_open_turns:
            return set()
        roles = self.roles
        return {token_id for token_id in roles if roles[token_id] not in RESULT_ROLES}

    def first_tokens(self, roles: Iterable[Role]) -> list[int]:
        """The first token that counts by its ID, in each of these that has one."""
        firsts = [_ids_in(self.spellings.get(role, ()))[:1] for role in roles]
        return list(dict.fromkeys(each for first in firsts for each in first))

    def tokens_of(self, role: Role, encode: Encode) -> list[int]:
        return _encoded(self.spellings.get(role, ()), encode)

    def thought_close(self, encode: Encode) -> list[int]:
        closer = self.tokens_of(Role.THOUGHT_CLOSE, encode)
        return closer or self.tokens_of(Role.MESSAGE_CLOSE, encode)

    def boundaries(self, encode: Encode, has_tools: bool) -> Boundaries:
        def sequences_of(*roles: Role) -> list[list[int]]:
            spellings = filter(None, map(self.spellings.get, roles))
            return [x for each in spellings for x in _likely_tokens(each, encode)]

        sections = sequences_of(Role.THOUGHT_OPEN, Role.THOUGHT_CLOSE, Role.BODY_OPEN)
        openers = []
        if has_tools or self.first_tokens([Role.CALL_OPEN]):
            openers += sequences_of(Role.CALL_OPEN)
        if self.family and has_tools:
            openers += map(encode, self.family.call_signs)
        closers = sequences_of(*_CALL_CLOSERS, Role.MESSAGE_CLOSE)
        return Boundaries(sections, openers, closers)

    def thought_is_spelt_in(self, grammar: str) -> bool:
        openers = [THINK_TAGS.open, THOUGHT_CHANNEL.open]
        if self.thoughts:
            openers.append(self.thoughts.open)
        if self.family and Role.CHANNEL in self.spellings:
            openers.append(self.family.markers[Role.CHANNEL])
        return any(opener in grammar for opener in openers)

    def marker_format(self, role: Role) -> Expression:
        """It is empty if the model has no such marker."""
        return format_of(self.spellings.get(role, ()))


def format_of(spelling: Spelling) -> Expression:
    return sequence(*[token(x) if isinstance(x, int) else text(x) for x in spelling])


def _ids_in(spelling: Spelling) -> list[int]:
    return [part for part in spelling if isinstance(part, int)]


def _encoded(spelling: Spelling, encode: Encode) -> list[int]:
    parts = [encode(part) if isinstance(part, str) else [part] for part in spelling]
    return [token_id for part in parts for token_id in part]


def _likely_tokens(spelling: Spelling, encode: Encode) -> list[list[int]]:
    """The tokens that a marker has, after each usual neighbour and before any."""
    options = []
    for before in _BEFORE if isinstance(spelling[0], str) else [""]:
        encodings = [_between(before, spelling, after, encode) for after in _AFTER]
        tokens = shared_start(encodings) or encodings[0]
        tokens = tokens[len(shared_start([encode(before), tokens])) :]
        if tokens and tokens not in options:
            options.append(tokens)
    return options[:_MOST_SPELLINGS]


def _between(before: str, spelling: Spelling, after: str, encode: Encode) -> list[int]:
    parts = list(spelling)
    if isinstance(parts[0], str):
        parts[0] = before + parts[0]
    if isinstance(parts[-1], str):
        parts[-1] += after
    return _encoded(tuple(parts), encode)


def shared_start(sequences: list[list[int]]) -> list[int]:
    columns = takewhile(lambda x: len(set(x)) == 1, zip(*sequences, strict=False))
    return [column[0] for column in columns]
