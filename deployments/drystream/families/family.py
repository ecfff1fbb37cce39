"""What a family is: signs to detect it by, markers, a parser, and a grammar."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, Self

from drystream.core.expressions import Expression, repeat, sequence, token
from drystream.families.common.forms.form import CallForm
from drystream.families.common.segments import (
    Parser,
    ParserSettings,
    Role,
    ThoughtState,
    TokenBytes,
)

if TYPE_CHECKING:
    from drystream.families.markers import Markers

SAMPLE_VALUE = "quokka"
"""Signs are also looked for in a call that the template renders, with this value."""


class ThoughtMarkers(NamedTuple):
    open: str
    close: str
    label: str = ""
    """What the model writes first in a thought, and is not part of it."""
    thinks_first: bool = True
    """The model thinks once, before its answer."""


THINK_TAGS = ThoughtMarkers("<think>", "</think>")
THOUGHT_CHANNEL = ThoughtMarkers("<|channel>", "<channel|>", "thought\n", False)


class PromptEnd(NamedTuple):
    """Where a prompt leaves the model, with respect to its thought."""

    thought: ThoughtState
    has_thought_text: bool = False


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


@dataclass(frozen=True, kw_only=True)
class Family(ABC):
    name: str
    release: str = ""
    """Tells apart the releases of one family whose calls differ."""
    template_signs: tuple[str, ...]
    """Texts that its chat templates all contain.

    Of the families that match a template, the one with most signs wins.
    """
    architectures: tuple[str, ...] = ()
    """Names in `config.json`, as architecture or model type. They break a tie."""
    template_file: str = ""
    """In `templates/`, for those architectures. They are published with none."""
    markers: Mapping[Role, str]
    """Every marker but those of a thought. One may take several tokens."""
    other_spellings: Mapping[str, Role] = field(default_factory=dict)
    thoughts: ThoughtMarkers | None = None
    punctuation: tuple[str, ...] = ()
    """The tokens that divide a call, and those that are a part of a marker."""
    may_lack: tuple[str, ...] = ()
    """Markers that only some releases have."""
    markers_open_turns: bool = False
    """Then a message can never carry one."""
    forms: tuple[CallForm, ...] = ()
    """The first is how it should write a call. The others are read too."""
    call_signs: tuple[str, ...] = ()
    """Texts that begin a call which has no marker. Each ends where a token does."""
    handover: str = ""
    """The token at which the model hands over to the tool."""
    vllm_tool_parsers: tuple[str, ...] = ()
    """The values of vLLM's `--tool-call-parser` that read the same calls."""
    vllm_reasoning_parsers: tuple[str, ...] = ()
    """Those of its `--reasoning-parser` that are for this family's thoughts."""

    @property
    def key(self) -> str:
        return f"{self.name} ({self.release})" if self.release else self.name

    @property
    def token_names(self) -> list[str]:
        names = [*self.markers.values(), *self.punctuation]
        if self.thoughts:
            return [self.thoughts.open, self.thoughts.close, *names]
        return names

    @property
    @abstractmethod
    def call_roles(self) -> list[Role]:
        """The markers without which the model cannot call a tool."""

    def __deepcopy__(self, memo: object) -> Self:
        """It has no state, so a parser's copy shares it."""
        return self

    @abstractmethod
    def parser(
        self, settings: ParserSettings, markers: "Markers", token_bytes: TokenBytes
    ) -> Parser: ...

    @abstractmethod
    def reply_format(self, shape: ReplyShape, markers: "Markers") -> Expression:
        """The grammar of the whole reply, thought included."""

    @abstractmethod
    def free_reply_format(self, shape: ReplyShape, markers: "Markers") -> Expression:
        """The grammar of a reply in which all is free but the calls."""

    @abstractmethod
    def read_prompt_end(
        self,
        prompt: list[int],
        markers: "Markers",
        controls: frozenset[int],
        spell: Callable[[list[int]], bytes],
    ) -> PromptEnd: ...


def last_index(tokens: list[int], wanted: Iterable[int]) -> int | None:
    wanted = frozenset(wanted)
    for index in reversed(range(len(tokens))):
        if tokens[index] in wanted:
            return index
    return None
