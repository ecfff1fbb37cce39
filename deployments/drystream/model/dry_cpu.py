"""DRY for history that lives on the host, compiled with Numba.

A *shift* is a distance back from the newest token. The match at a shift is how many tokens agree,
going backwards, between that place and the end of the history.

Each position is linked to the previous one that ends in the same two tokens, as in an LZ77 compressor. So a
step visits only the places that can match, however long the history is.
"""

import math
from typing import Any

import numpy as np
from numba import njit
from numba.typed import List
from numpy.typing import NDArray

from drystream.model.dry_settings import MAX_PENALTY, DrySettings
from drystream.model.histories import Histories, Ints

Floats = NDArray[np.float64]

_BUCKET_BITS = 12
# A row of links holds each bucket's newest position, then how many positions are linked, then their links.
_LINKED = 2**_BUCKET_BITS
_LINKS = _LINKED + 1
_NO_BREAKERS = np.zeros(3, np.int32)


class CpuDry:
    def __init__(self, histories: Histories, vocabulary_size: int) -> None:
        rows, width = histories.tokens.shape
        self._histories = histories
        self._links = np.zeros((rows, _LINKS + width), np.int32)
        self._numbers = np.zeros((rows, 5))
        self._tables = List([_NO_BREAKERS] * rows)
        self._scratch = (np.empty(width, np.int32), np.zeros(vocabulary_size, np.int32))
        self._found = np.empty((rows * min(width, vocabulary_size), 3))
        # These compile everything, so that no request has to.
        self.assign(0, None)
        self.penalties(np.arange(0))

    def assign(self, row: int, settings: DrySettings | None) -> None:
        self._links[row, _LINKED] = 0
        self._tables[row] = np.frombuffer(settings.breaker_table, np.int32).copy() if settings else _NO_BREAKERS
        if settings:
            lengths = (settings.window, settings.allowed_length, settings.longest_match)
            self._numbers[row] = (*lengths, settings.multiplier, settings.log_base)

    def penalties(self, rows: NDArray[np.integer[Any]]) -> Floats:
        """One line of row, token and penalty for each token to penalise. Valid until the next call."""
        batch = (self._histories.tokens, self._histories.lengths, self._links, self._numbers)
        return self._found[: _penalise_rows(rows, *batch, self._tables, *self._scratch, self._found)]


@njit(cache=True)
def _penalise_rows(
    rows: Ints,
    tokens: Ints,
    lengths: Ints,
    links: Ints,
    numbers: Floats,
    tables: list[Ints],
    matches: Ints,
    longest: Ints,
    found: Floats,
) -> int:
    count = 0
    for row in rows:
        history = tokens[row, : lengths[row]]
        _link(history, links[row], int(numbers[row, 1]))
        added = _penalise_row(history, links[row, _LINKS:], tables[row], numbers[row], matches, longest, found[count:])
        for line in range(count, count + added):
            found[line, 0] = row
        count += added
    return count


@njit(cache=True)
def _link(tokens: Ints, links: Ints, allowed: int) -> None:
    """Links the new positions. Where one matching token is enough, or none, fewer tokens make the key."""
    if not 0 < links[_LINKED] <= len(tokens):  # a new request, or vLLM took tokens back
        links[:_LINKED] = -1
        links[_LINKED] = 0
    for position in range(links[_LINKED], len(tokens)):
        key = tokens[position] * (allowed >= 1) + tokens[max(position - 1, 0)] * (allowed >= 2) * 40503
        bucket = (key * 2654435761 >> (32 - _BUCKET_BITS)) % _LINKED
        links[_LINKS + position] = links[bucket]
        links[bucket] = position
    links[_LINKED] = len(tokens)


@njit(cache=True)
def _first_entry(table: Ints, token: int) -> int:
    """Where the token's entries begin among the heads, or would."""
    low, high = 2, 2 + int(table[0])
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if table[middle] < token else (low, middle)
    return low


@njit(cache=True)
def _tokens_since_breaker(tokens: Ints, newest: int, size: int, table: Ints, longest: int) -> int:
    """A breaker further back than the longest match changes nothing, so the search ends there."""
    count = int(table[0])
    for back in range(min(size, longest + table[1] + 1)):
        head, longest_tail = newest - back, -1
        entry = _first_entry(table, tokens[head])
        while entry < 2 + count and table[entry] == tokens[head]:
            tail = 2 + 2 * count + table[entry + count]
            length, agree = int(table[tail]), 0
            while agree < min(length, back) and table[tail + 1 + agree] == tokens[head + 1 + agree]:
                agree += 1
            if agree == length:
                longest_tail = max(longest_tail, length)
            entry += 1
        if longest_tail >= 0:
            return back - longest_tail
    return size


@njit(cache=True)
def _penalise_row(
    tokens: Ints, links: Ints, table: Ints, numbers: Floats, matches: Ints, longest: Ints, found: Floats
) -> int:
    """Returns how many lines of `found` it filled. `longest` is all zeros before and after."""
    window, allowed, longest_match = int(numbers[0]), int(numbers[1]), int(numbers[2])
    multiplier, log_base = numbers[3], numbers[4]
    newest, size = len(tokens) - 1, min(len(tokens), window)
    count = longest_of_all = 0
    if size == 0:
        return 0

    # The Z algorithm: the match at `box` reaches `box_end`, so a shift inside it repeats an earlier one.
    # With two tokens of the box left, that one has the same key, and so was visited too.
    box = box_end = 0
    shift = newest - int(links[newest])
    while shift < size:
        length = min(int(matches[shift - box]), box_end - shift) if box_end - shift >= 2 else 0
        most = min(longest_match, size - shift)
        while length < most and tokens[newest - shift - length] == tokens[newest - length]:
            length += 1
        matches[shift] = length
        if shift + length > box_end:
            box, box_end = shift, shift + length
        follower = tokens[newest - shift + 1]
        if length >= allowed and 0 <= follower < len(longest):
            if not longest[follower]:
                found[count, 1] = follower
                count += 1
            longest[follower] = max(longest[follower], length + 1)
            longest_of_all = max(longest_of_all, length)
        shift = newest - int(links[newest - shift])
    if count == 0:
        return 0

    limit = _tokens_since_breaker(tokens, newest, size, table, longest_of_all)
    kept = 0
    for index in range(count):
        token = int(found[index, 1])
        length = min(int(longest[token]) - 1, limit)
        longest[token] = 0
        if length < allowed:
            continue
        entry = _first_entry(table, token)
        if entry < 2 + table[0] and table[entry] == token and table[entry + table[0]] == 0:
            continue
        found[kept, 1] = token
        found[kept, 2] = min(multiplier * math.exp((length - allowed) * log_base), MAX_PENALTY)
        kept += 1
    return kept
