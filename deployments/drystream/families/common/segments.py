"""What a family's parser is given, and what it makes of a reply's token IDs."""

from dataclasses import dataclass
from enum import Enum
from typing import Any, Literal, NamedTuple, Protocol

Json = dict[str, Any]
ThoughtState = Literal["open", "possible", "closed"]
"""Where a prompt ends: inside a thought, before one could begin, or past it."""


class Role(Enum):
    """What a marker token does."""

    THOUGHT_OPEN = "thought_open"
    THOUGHT_CLOSE = "thought_close"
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
    """A token that divides a call. Readers know it by its text."""


RESULT_ROLES = (Role.RESULT_OPEN, Role.RESULT_CLOSE)


@dataclass(frozen=True, slots=True)
class ParserSettings:
    """How to divide one reply into reasoning, answer and tool calls."""

    family: str
    """A key of `FAMILIES`."""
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


class TokenBytes(Protocol):
    markers: dict[int, Role]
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
            token_bytes.markers.get(token),
            token_bytes.in_arguments[token],
            token_bytes.in_text[token],
            position,
        )

    @classmethod
    def plain(cls, text: bytes, position: int) -> "TokenPart":
        return cls(None, text, text, position)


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


Segment = ThoughtStart | ThoughtText | ThoughtEnd | AnswerText | Pause | Call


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
    def held_from(self) -> int | None:
        """The position of the first token that is held back, and may yet be answer."""

    def feed(self, token: int, position: int) -> list[Segment]: ...

    def finish(self, turn_ended: bool) -> list[Segment]:
        """`turn_ended` is False if the reply was cut off."""
