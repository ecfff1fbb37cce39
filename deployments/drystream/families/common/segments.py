"""What a family's parser is given, and what it makes of a reply's token IDs."""

import json
from dataclasses import dataclass
from enum import Enum
from typing import Any, Literal, NamedTuple, Protocol

Json = dict[str, Any]
ThoughtState = Literal["open", "possible", "closed"]
"""Where a prompt ends: inside a thought, before one could begin, or past it."""


class Role(Enum):
    """What a marker does."""

    THOUGHT_OPEN = "thought_open"
    THOUGHT_CLOSE = "thought_close"
    ANSWER_OPEN = "answer_open"
    ANSWER_CLOSE = "answer_close"
    REPLY_CLOSE = "reply_close"
    CALL_OPEN = "call_open"
    CALL_CLOSE = "call_close"
    CALLS_OPEN = "calls_open"
    CALLS_CLOSE = "calls_close"
    QUOTE = "quote"
    RESULT_OPEN = "result_open"
    RESULT_CLOSE = "result_close"
    MESSAGE_OPEN = "message_open"
    CHANNEL = "channel"
    CONTENT_TYPE = "content_type"
    BODY_OPEN = "body_open"
    MESSAGE_CLOSE = "message_close"
    PUNCTUATION = "punctuation"
    """A token that divides a call, or is part of a marker. Readers know its text."""


OPENER_ROLES = (Role.CALLS_OPEN, Role.CALL_OPEN)
RESULT_ROLES = (Role.RESULT_OPEN, Role.RESULT_CLOSE)


@dataclass(frozen=True, slots=True)
class ParserSettings:
    """How to divide one reply into reasoning, answer and tool calls."""

    thought: ThoughtState
    tools: dict[str, Json]
    """The parameter schema of each tool that may be called."""
    thought_label: bytes = b""
    label_in_prompt: bool = False
    thinks_first: bool = False
    """Once the answer has begun, the marker that opens a thought is text."""
    continues_an_answer: bool = False
    single_call: bool = False
    answer_is_constrained: bool = False
    allows_unknown_tools: bool = False
    streams_calls: bool = False


class TokenBytes(Protocol):
    roles: dict[int, Role]
    in_arguments: list[bytes]
    """Each token's bytes inside an argument."""
    in_text: list[bytes]
    """Each token's bytes in a thought or an answer, where control tokens have none."""


class TokenPart(NamedTuple):
    """A token, or a part of one, with its bytes as in `TokenBytes`."""

    role: Role | None
    in_arguments: bytes
    in_text: bytes
    position: int

    @classmethod
    def whole(cls, token: int, position: int, token_bytes: TokenBytes) -> "TokenPart":
        return cls(
            token_bytes.roles.get(token),
            token_bytes.in_arguments[token],
            token_bytes.in_text[token],
            position,
        )

    @classmethod
    def plain(cls, text: bytes, position: int) -> "TokenPart":
        return cls(None, text, text, position)

    def cut_at(self, offset: int) -> tuple["TokenPart", "TokenPart"]:
        role, in_arguments, in_text, position = self
        return (
            TokenPart(role, in_arguments[:offset], in_text[:offset], position),
            TokenPart(role, in_arguments[offset:], in_text[offset:], position),
        )


class ThoughtStart(NamedTuple):
    label: bytes = b""
    """What the model may write next that is not part of the thought."""


class ThoughtText(NamedTuple):
    text: bytes
    position: int


class ThoughtEnd(NamedTuple):
    pass


class AnswerText(NamedTuple):
    text: bytes
    position: int
    """The index of its token in the reply."""


class Pause(NamedTuple):
    """Whitespace from here on is answer only if more text follows."""


class Call(NamedTuple):
    name: str
    arguments: Json
    repairs: tuple[str, ...] = ()
    """What was wrong with the call as the model wrote it."""

    def as_json(self) -> str:
        return json.dumps(self.arguments, ensure_ascii=False)


class CallPiece(NamedTuple):
    """The next piece of a long call's JSON. A `Call` or a `SpoiltCall` follows them."""

    name: str
    text: str


class SpoiltCall(NamedTuple):
    """The pieces so far make no call. They cannot be taken back, so the reply ends."""

    name: str


Segment = (
    ThoughtStart
    | ThoughtText
    | ThoughtEnd
    | AnswerText
    | Pause
    | Call
    | CallPiece
    | SpoiltCall
)


class Parser(Protocol):
    """Reads one reply. Its segments depend on the tokens alone."""

    markers_swallowed: int
    has_unreadable_call: bool
    """A marker opened a call outside a thought, and what followed was none."""

    @property
    def in_thought(self) -> bool: ...

    @property
    def in_markup(self) -> bool:
        """Whether the newest token belongs to a call or a header.

        A reasoning budget must not break either.
        """

    @property
    def call_start(self) -> int | None:
        """While a call is being read, the position of the token that began it."""

    @property
    def held_from(self) -> int | None:
        """The position of the first token that is held back, and may yet be answer."""

    def feed(self, token: int, position: int) -> list[Segment]: ...

    def finish(self, turn_ended: bool) -> list[Segment]:
        """`turn_ended` is False if the reply was cut off."""
