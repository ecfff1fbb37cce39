"""Finds the markers that take several tokens, such as a `</think>` that is no token."""

import re
from collections.abc import Iterator, Mapping

from drystream.families.common.segments import Role, TokenPart

Spelling = tuple[int | str, ...]
"""A marker's parts: token IDs, and texts that any tokens may spell."""

_FIRST_TOKEN_CODE = 256


def code_of(part: int | bytes) -> str:
    """One character for a token that counts by its ID, and one for each other byte."""
    if isinstance(part, int):
        return chr(_FIRST_TOKEN_CODE + part)
    return part.decode("latin-1")


class SpeltMarkers:
    """One model's markers, in the characters of `code_of`."""

    def __init__(self, roles: Mapping[Spelling, Role]) -> None:
        self.roles = {_encoded(spelling): role for spelling, role in roles.items()}
        self.any = re.compile("|".join(map(re.escape, self.roles)) or "(?!)")
        beginnings = {code[:end] for code in self.roles for end in range(1, len(code))}
        any_beginning = "|".join(map(re.escape, beginnings)) or "(?!)"
        self.last_beginning = re.compile(rf"(?:{any_beginning})\Z")
        self.firsts = frozenset(code[0] for code in self.roles)

    def __deepcopy__(self, memo: object) -> "SpeltMarkers":
        """It has no state, so a parser's copy shares it."""
        return self


def _encoded(spelling: Spelling) -> str:
    parts = [part.encode() if isinstance(part, str) else part for part in spelling]
    return "".join(map(code_of, parts))


class MarkerJoiner:
    """Joins each marker's tokens into one part, so that a parser sees no difference."""

    def __init__(self, markers: SpeltMarkers) -> None:
        self._markers = markers
        self.held: list[TokenPart] = []
        """The parts that may begin a marker."""
        self._codes = ""

    def add(self, part: TokenPart, token: int) -> list[TokenPart]:
        code = code_of(token if part.role else part.in_arguments)
        if not self.held and self._markers.firsts.isdisjoint(code):
            return [part]
        self.held.append(part)
        self._codes += code
        return list(self._decided())

    def finish(self) -> list[TokenPart]:
        return self._take(len(self._codes))

    def _decided(self) -> Iterator[TokenPart]:
        markers = self._markers
        while marker := markers.any.search(self._codes):
            yield from self._take(marker.start())
            parts = self._take(len(marker[0]))
            text = b"".join(part.in_arguments for part in parts)
            yield TokenPart(markers.roles[marker[0]], text, b"", parts[0].position)
        beginning = markers.last_beginning.search(self._codes)
        undecided = len(beginning[0]) if beginning else 0
        # A token is cut only at a marker, as each piece would get a log-probability.
        while self.held and _size(self.held[0]) <= len(self._codes) - undecided:
            self._codes = self._codes[_size(self.held[0]) :]
            yield self.held.pop(0)

    def _take(self, count: int) -> list[TokenPart]:
        """Removes the parts of the first `count` characters."""
        self._codes = self._codes[count:]
        taken = []
        while count:
            part = self.held.pop(0)
            if _size(part) > count:
                part, rest = part.cut_at(count)
                self.held.insert(0, rest)
            taken.append(part)
            count -= _size(part)
        return taken


def _size(part: TokenPart) -> int:
    return 1 if part.role else len(part.in_arguments)
