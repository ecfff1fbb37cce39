"""What the forms share: a call's text is described by a layout.

A layout is that text with placeholders, such as `call:{name}{arguments}`. `{index}`
stands for a number, and `{id}` for nine letters or digits. A newline may be left out.
Both the reader's patterns and the grammar are made from it.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import cache
from string import ascii_letters, digits
from typing import NamedTuple

from drystream.core.expressions import (
    Expression,
    choice,
    optional,
    repeat,
    sequence,
    text,
    token,
)
from drystream.families.common.calls.reading import (
    NAME_CHARACTER,
    SPACE,
    CallText,
    ParsedCalls,
)

_PLACEHOLDER = r"\{(?:name|arguments|index|id|type)\}|\n"
_PATTERNS = {
    "\n": SPACE,
    "{index}": r"\d++",
    "{id}": r"\w*+",
    "{type}": r"(?P<type>\w++)",
}
_QUOTES = "\"'"


class ArgumentTags(NamedTuple):
    """What stands around an argument's key and value, for the grammar."""

    before_key: str
    close: str
    """No string can hold this. The fields below are regular expressions."""
    before_string: str
    before_other: str
    after_value: str


@dataclass(frozen=True)
class CallForm(ABC):
    layout: str
    """What stands between a call's markers."""
    _: KW_ONLY
    other_layouts: tuple[str, ...] = ()
    """Those of other releases, or those that the model drifts into."""
    repair: str = ""
    """It is noted for each call, if the model should not have used this form."""

    @property
    def layouts(self) -> tuple[str, ...]:
        return self.layout, *self.other_layouts

    @property
    def heads(self) -> tuple[str, ...]:
        """Each layout up to its arguments."""
        return tuple(each.partition("{arguments}")[0] for each in self.layouts)

    @property
    def tail(self) -> str:
        return self.layout.partition("{arguments}")[2]

    @property
    def starts(self) -> list[str]:
        """What may follow the opener. If anything else does, that was only a mention.

        `{name}` is any name, and whitespace does not count.
        """
        starts = []
        for head in self.heads:
            label, name, rest = map(str.strip, head.partition("{name}"))
            label = label.replace("{id}", "{name}")
            starts.append(label.rstrip(_QUOTES) or name + (rest[:1] or "<"))
        return starts

    def bare_starts(self, closer: str) -> list[str]:
        """How a line begins that may be a call with no opener."""
        return [re.split(r"\{index\}|\{id\}", head)[0] for head in self.heads]

    def opens(self, source: CallText) -> bool:
        return bool(head_pattern(self.heads).match(source.text, source.position))

    @abstractmethod
    def read(self, source: CallText) -> ParsedCalls:
        """Reads from after the opener to before the closer. Raises ValueError."""

    def grammar(
        self, name: str, arguments: Expression, punctuation: Mapping[str, int]
    ) -> Expression:
        digit = choice(*map(text, digits))
        letter_or_digit = choice(*map(text, ascii_letters + digits))
        known = {each: token(token_id) for each, token_id in punctuation.items()} | {
            "\n": optional(text("\n")),
            "{name}": text(name),
            "{arguments}": arguments,
            "{index}": repeat(digit, least=1, most=4),
            "{id}": repeat(letter_or_digit, least=9, most=9),
        }
        options = []
        for layout in self.layouts:
            parts = split_at(known, layout)
            options.append(sequence(*[known.get(each) or text(each) for each in parts]))
        return choice(*options)


def split_at(names: Iterable[str], whole: str) -> list[str]:
    """The names in a text, and what lies between them."""
    longest_first = sorted(names, key=len, reverse=True)
    any_name = "|".join(map(re.escape, longest_first)) or "(?!)"
    return list(filter(None, re.split(f"({any_name})", whole)))


def pattern_of(pieces: Iterable[str]) -> str:
    """Matches any of these pieces of layouts, and tries the longest first."""
    options = []
    for piece in sorted(dict.fromkeys(pieces), key=len, reverse=True):
        parts = re.split(f"({_PLACEHOLDER})", piece)
        options.append("".join(_PATTERNS.get(x) or re.escape(x) for x in parts))
    return f"(?:{'|'.join(options)})"


@cache
def head_pattern(heads: tuple[str, ...]) -> re.Pattern[str]:
    """It has the group `name`, whose quotes may be of either kind, or missing."""
    halves = [head.strip().partition("{name}") for head in heads]
    before = pattern_of(half.rstrip(_QUOTES) for half, _, _ in halves)
    after = pattern_of(half.lstrip(_QUOTES) for _, _, half in halves)
    name = f"[{_QUOTES}]?(?P<name>{NAME_CHARACTER}{{1,128}}?)[{_QUOTES}]?"
    end_of_word = f"(?:(?<!{NAME_CHARACTER})|(?!{NAME_CHARACTER}))"
    return re.compile(SPACE + before + name + after + end_of_word)
