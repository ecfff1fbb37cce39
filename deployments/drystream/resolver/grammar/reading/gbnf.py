"""Reads llama.cpp's GBNF."""

import re
from itertools import pairwise

from drystream.core.expressions import (
    ANY_CHARACTER,
    Expression,
    character,
    complement,
    text,
    token,
)
from drystream.errors import show
from drystream.resolver.grammar.reading.loops import RuleTable
from drystream.resolver.grammar.reading.operators import combined

_HEX = "[0-9a-fA-F]"
_CHARACTER = rf"\\(?:x{_HEX}{{2}}|(?:u|U000{_HEX}|U0010){_HEX}{{4}}|.)|[^\\]"
_LITERAL = r'"(?:\\.|[^"\\])*+"'
_CLASS = r"\[(?:\\.|[^\]\\])*+\]"
_NAME = re.compile(r"[\w-]+")
_TOKEN = re.compile(r"(!?)<\[(\d+)\]>")
_WORD = re.compile(
    rf"#[^\r\n]*|::=|{_LITERAL}|{_CLASS}|!?<[^<>\s]+>|\{{[\d,\s]+\}}|[\w-]+|[^\s\ufeff]",
    re.DOTALL,
)
_CLASS_MEMBER = re.compile(rf"({_CHARACTER})(?:-({_CHARACTER}))?", re.DOTALL)
_CONTROL_ESCAPES = dict(zip("0abefnrtv", "\0\a\b\x1b\f\n\r\t\v", strict=True))


def read_gbnf(grammar: str, vocabulary_size: int) -> Expression:
    """Raises ValueError."""
    words = [word for word in _WORD.findall(grammar) if not word.startswith("#")]
    starts = [index for index, word in enumerate(words[1:]) if word == "::="]
    if 0 not in starts:
        raise ValueError(f"{show(grammar)} does not begin with a rule's name and ::=")
    bodies = {
        words[start]: words[start + 2 : end]
        for start, end in pairwise([*starts, len(words)])
    }

    def read_rule(name: str) -> Expression:
        if name not in bodies:
            raise ValueError(f"the rule {show(name)} is not defined")
        return combined([read_word(word) for word in bodies[name]])

    def read_word(word: str) -> Expression | str:
        if _NAME.fullmatch(word):
            return rules[word]
        if reference := _TOKEN.fullmatch(word):
            if int(reference[2]) >= vocabulary_size:
                raise ValueError(f"the token {show(word)} is not in the vocabulary")
            return token(int(reference[2]), negated=bool(reference[1]))
        return _read_text(word)

    rules = RuleTable(read_rule)
    return rules["root"]


def _read_text(word: str) -> Expression | str:
    if word == ".":
        return character(ANY_CHARACTER)
    if word in ('"', "["):
        raise ValueError(f"a {word} is not closed")
    if word.startswith('"'):
        characters = re.findall(_CHARACTER, word[1:-1], re.DOTALL)
        return text("".join(map(_unescaped, characters)))
    if word.startswith("["):
        members = _CLASS_MEMBER.findall(word[1:-1].removeprefix("^"))
        ranges = [
            (ord(_unescaped(first)), ord(_unescaped(last or first)))
            for first, last in members
        ]
        return character(complement(ranges) if word[1] == "^" else ranges)
    return word


def _unescaped(spelling: str) -> str:
    if len(spelling) > 2:
        return chr(int(spelling[2:], 16))
    if len(spelling) == 1 or not spelling[1].isalnum():
        return spelling[-1]
    if spelling[1] not in _CONTROL_ESCAPES:
        raise ValueError(f"{show(spelling)} is not an escape of GBNF")
    return _CONTROL_ESCAPES[spelling[1]]
