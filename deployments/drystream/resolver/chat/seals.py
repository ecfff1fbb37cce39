"""Seals stand for control tokens while a chat is rendered.

A seal is one character that no client can send: a lone surrogate, which valid text
never holds. So no cutting, joining or change of case makes one out of text, and none
turns one seal into another.
"""

import re
from collections.abc import Iterable, Mapping
from itertools import groupby

_SURROGATES = range(0xD800, 0xE000)
ANY_SEAL = re.compile("[\ud800-\udfff]")


def any_of(names: Iterable[str]) -> re.Pattern[str]:
    """Matches the longest of the names."""
    return re.compile(_trie_pattern(names))


def _trie_pattern(texts: Iterable[str]) -> str:
    """A regular expression shaped as a trie, so that many names cost as much as one."""
    names = sorted(set(texts))
    if not names:
        return "(?!)"  # never matches
    if len(names) == 1:
        return re.escape(names[0])
    branches = []
    for first, group in groupby(filter(None, names), key=lambda name: name[0]):
        rests = [name[1:] for name in group]
        branches.append(re.escape(first) + _trie_pattern(rests))
    pattern = f"(?:{'|'.join(branches)})"
    if "" in names:
        pattern += "?"
    return pattern


class Seals:
    def __init__(self, names: Iterable[str] = ()) -> None:
        self._any_name = any_of(names)
        # A vocabulary can have more control tokens than there are surrogates, so each
        # gets its seal on first use.
        self._unused = map(chr, _SURROGATES)
        self._seals: dict[str, str] = {}
        self._names: dict[str, str] = {}

    def seal(self, text: str, only: re.Pattern[str] | None = None) -> str:
        """Whatever names a control token in `text` becomes that token.

        So the caller has to trust the text.
        """
        return (only or self._any_name).sub(self._seal_of, text)

    def unseal(self, text: str, spellings: Mapping[str, str] | None = None) -> str:
        """Each seal becomes its token's name, or the spelling given for that name."""
        if spellings is None:
            return ANY_SEAL.sub(lambda seal: self._names.get(seal[0], "\ufffd"), text)
        return ANY_SEAL.sub(lambda seal: spellings[self._names[seal[0]]], text)

    def _seal_of(self, found: re.Match[str]) -> str:
        name = found[0]
        if name not in self._seals:
            seal = next(self._unused)
            self._names[seal] = name
            self._seals.setdefault(name, seal)  # another thread may have been first
        return self._seals[name]
