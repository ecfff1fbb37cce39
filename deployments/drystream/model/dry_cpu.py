"""DRY for history that lives on the host, compiled with Numba.

A *shift* is a distance back from the newest token. The match at a shift is how many tokens agree,
going backwards, between that place and the end of the history.
"""

import math
from collections.abc import Iterable

import numpy as np
from numba import njit
from numpy.typing import NDArray

from drystream.breaker_table import pack_sequences
from drystream.model.dry_settings import MAX_PENALTY, DrySettings

Ints = NDArray[np.int32]

_BLOCK = 64
_PADDING = _BLOCK + 1  # lets the first block be read whole


class History:
    """A request's tokens in one array. `output` is vLLM's own list, which it goes on changing."""

    def __init__(self, prompt: list[int], output: list[int]) -> None:
        self._output = output
        self.prompt_length = len(prompt)
        self.buffer = np.zeros(_PADDING + len(prompt) + len(output) + 256, np.int32)
        self.buffer[_PADDING : _PADDING + len(prompt)] = prompt
        self._first_output = _PADDING + len(prompt)
        self._copied = 0

    def sync(self) -> int:
        """Returns the end of the history in `buffer`."""
        count = len(self._output)
        end = self._first_output + count
        if end > len(self.buffer):
            self.buffer = np.concatenate([self.buffer, np.zeros(end, np.int32)])
        if count == self._copied + 1:
            self.buffer[end - 1] = self._output[-1]
        elif count != self._copied:
            self.buffer[self._first_output : end] = self._output
        self._copied = count
        return end

    def tokens(self) -> Ints:
        end = self.sync()
        return self.buffer[_PADDING:end]


class DryRequest:
    def __init__(self, settings: DrySettings, history: History) -> None:
        self.history = history
        self.table = np.frombuffer(settings.breaker_table, np.int32)
        self.numbers = (
            settings.window,
            settings.allowed_length,
            settings.longest_match,
            settings.multiplier,
            settings.log_base,
        )


class CpuDry:
    def __init__(self, vocabulary_size: int, max_length: int) -> None:
        self._matches = np.empty(max_length + 1, np.int32)
        self._longest = np.zeros(vocabulary_size, np.int32)
        self._found = np.empty((2 * max_length, 3), np.float64)
        warm_up = DryRequest(DrySettings(1.0, 0.0, 1, 2, 1, pack_sequences([])), History([0], []))
        self.penalties([(0, warm_up)])

    def penalties(self, rows: Iterable[tuple[int, DryRequest]]) -> NDArray[np.float64]:
        """One line of row, token and penalty for each token to penalise. Valid until the next call."""
        count, matches, longest, found = 0, self._matches, self._longest, self._found
        for row, request in rows:
            end = request.history.sync()
            if count + end > len(found):
                found = self._found = np.concatenate([found, np.empty((count + end, 3))])
            count = _penalise_row(
                request.history.buffer,
                end,
                request.table,
                *request.numbers,
                matches,
                longest,
                found,
                count,
                row,
            )
        return found[:count]


@njit(inline="always")
def _block_may_match(tokens: Ints, first: int, newest: int, allowed: int) -> bool:
    """Compares the last two tokens at a whole block of places. Unsigned indices let this vectorise."""
    last, before = tokens[newest], tokens[newest - 1]
    need_last, need_before = allowed >= 1, allowed >= 2
    hits = 0
    for offset in range(_BLOCK):
        hits |= ((tokens[np.uint64(first + offset)] == last) >= need_last) & (
            (tokens[np.uint64(first + offset - 1)] == before) >= need_before
        )
    return hits != 0


@njit
def _first_entry(table: Ints, token: int) -> int:
    """Where the token's entries begin among the heads, or would."""
    low, high = 2, 2 + int(table[0])
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if table[middle] < token else (low, middle)
    return low


@njit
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


@njit
def _penalise_row(
    tokens: Ints,
    end: int,
    table: Ints,
    window: int,
    allowed: int,
    longest_match: int,
    multiplier: float,
    log_base: float,
    matches: Ints,
    longest: Ints,
    found: NDArray[np.float64],
    count: int,
    row: int,
) -> int:
    """Appends to `found`, and returns its new length. `longest` is all zeros before and after."""
    newest, size = end - 1, min(end - _PADDING, window)
    first_found, longest_of_all = count, 0

    # The Z algorithm: the match at `box` reaches `box_end`, so shifts inside it repeat earlier ones.
    box = box_end = 0
    for block in range(1, size, _BLOCK):
        if not _block_may_match(tokens, newest - block - _BLOCK + 1, newest, allowed):
            continue
        for shift in range(block, min(block + _BLOCK, size)):
            if allowed and tokens[newest - shift] != tokens[newest]:
                continue
            if allowed >= 2 and tokens[newest - shift - 1] != tokens[newest - 1]:
                continue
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
    if count == first_found:
        return count

    limit = _tokens_since_breaker(tokens, newest, size, table, longest_of_all)
    kept = first_found
    for index in range(first_found, count):
        token = int(found[index, 1])
        length = min(int(longest[token]) - 1, limit)
        longest[token] = 0
        if length < allowed:
            continue
        entry = _first_entry(table, token)
        if entry < 2 + table[0] and table[entry] == token and table[entry + table[0]] == 0:
            continue
        found[kept, 0], found[kept, 1] = row, token
        found[kept, 2] = min(multiplier * math.exp((length - allowed) * log_base), MAX_PENALTY)
        kept += 1
    return kept
