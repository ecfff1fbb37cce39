"""DRY for history that lives on the host, compiled with Numba.

A *shift* is a distance back from the newest token. The match at a shift is how many tokens agree,
going backwards, between that place and the end of the history. The token after that place is its *follower*.

Each position is linked to the previous one that ends in the same two tokens, as in an LZ77 compressor. So a
step visits only the places that can match, however long the history is.
"""

import math
from typing import Any

import numpy as np
from numba import njit
from numba.typed import List
from numpy.typing import NDArray

from drystream.model.boundary_table import (
    CALL_CLOSER,
    CALL_OPENER,
    ENTRY_SIZE,
    LARGEST_TABLE,
)
from drystream.model.dry_settings import (
    CYCLE_COPIES,
    MAX_PENALTY,
    SHORTEST_CYCLE,
    WHOLE_HISTORY,
    DrySettings,
)
from drystream.model.histories import Histories, Ints

Floats = NDArray[np.float64]

_BUCKET_BITS = 12
_BUCKETS = 2**_BUCKET_BITS
# A row's index holds each bucket's newest position, the same for the source alone, how many positions it has read,
# where the newest boundary of each kind ends, and then each position's link.
_SOURCE_BUCKETS = _BUCKETS
_READ = _SOURCE_BUCKETS + _BUCKETS
_BOUNDARY_ENDS = _READ + 1
_LINKS = _BOUNDARY_ENDS + 3
_NO_BREAKERS = np.zeros(3, np.int32)

_NUMBERS = np.dtype(
    [
        (name, np.int64)
        for name in ("window", "allowed_length", "longest_match", "reply_start")
    ]
    + [(name, np.float64) for name in ("multiplier", "log_base")]
)
# `position` is that of the newest follower with the longest match. `cycle` is the longest match of a cycle, or 0.
_FOUND = np.dtype(
    [("penalty", np.float64)]
    + [
        (name, np.int32)
        for name in ("row", "token", "own", "quoted", "position", "cycle")
    ]
)


def _numbers_of(settings: DrySettings) -> tuple[float, ...]:
    return tuple(getattr(settings, name) for name in _NUMBERS.names or ())


class CpuDry:
    def __init__(self, histories: Histories, vocabulary_size: int) -> None:
        rows, width = histories.tokens.shape
        self._histories = histories
        self._indexes = np.zeros((rows, _LINKS + width), np.int32)
        self._numbers = np.zeros(rows, _NUMBERS)
        self._breakers = List([_NO_BREAKERS] * rows)
        self._boundaries = np.zeros((rows, LARGEST_TABLE), np.int32)
        self._scratch = (np.empty(width, np.int32), np.zeros(vocabulary_size, np.int32))
        self._found = np.empty(rows * min(width, vocabulary_size), _FOUND)
        # These compile everything, so that no request has to.
        self.assign(0, None)
        self.penalties(np.arange(0))

    def assign(self, row: int, settings: DrySettings | None) -> None:
        self._indexes[row, _READ] = 0
        self._breakers[row] = (
            np.frombuffer(settings.breaker_table, np.int32).copy()
            if settings
            else _NO_BREAKERS
        )
        if settings:
            self._numbers[row] = _numbers_of(settings)
            boundaries = np.frombuffer(settings.boundary_table, np.int32)
            self._boundaries[row, : len(boundaries)] = boundaries

    def penalties(self, rows: NDArray[np.integer[Any]]) -> NDArray[Any]:
        """One line for each token to penalise. Valid until the next call."""
        batch = (
            self._histories.tokens,
            self._histories.lengths,
            self._indexes,
            self._numbers,
        )
        count = _penalise_rows(
            rows, *batch, self._breakers, self._boundaries, *self._scratch, self._found
        )
        return self._found[:count]


class LoneDry:
    """The same kernel for one history, outside the engine. It lets go of the GIL."""

    def __init__(
        self, settings: DrySettings, max_length: int, vocabulary_size: int
    ) -> None:
        self._state = (
            np.zeros(_LINKS + max_length, np.int32),
            np.array([_numbers_of(settings)], _NUMBERS)[0],
            np.frombuffer(settings.breaker_table, np.int32).copy(),
            np.frombuffer(settings.boundary_table, np.int32).copy(),
            np.empty(max_length, np.int32),
            np.zeros(vocabulary_size, np.int32),
        )
        self._found = np.empty(min(max_length, vocabulary_size), _FOUND)

    def penalties(self, history: Ints) -> NDArray[Any]:
        """Each history goes on from the one before."""
        return self._found[: _penalise_row(history, *self._state, self._found)]


@njit(cache=True)
def _penalise_rows(
    rows: Ints,
    tokens: Ints,
    lengths: Ints,
    indexes: Ints,
    numbers: Any,
    breakers: list[Ints],
    boundaries: Ints,
    matches: Ints,
    line_of: Ints,
    found: Any,
) -> int:
    count = 0
    for row in rows:
        history = tokens[row, : lengths[row]]
        free = found[count:]
        added = _penalise_row(
            history,
            indexes[row],
            numbers[row],
            breakers[row],
            boundaries[row],
            matches,
            line_of,
            free,
        )
        for line in range(added):
            free[line].row = row
        count += added
    return count


@njit(cache=True, nogil=True)
def _penalise_row(
    tokens: Ints,
    index: Ints,
    numbers: Any,
    breakers: Ints,
    boundaries: Ints,
    matches: Ints,
    line_of: Ints,
    found: Any,
) -> int:
    """Returns how many lines of `found` it filled. `line_of` is all zeros before and after."""
    _catch_up(tokens, index, numbers, boundaries)
    ends = index[_BOUNDARY_ENDS:_LINKS]
    if len(tokens) == 0 or ends[CALL_OPENER] > ends[CALL_CLOSER]:
        return 0
    section_start = max(0, numbers.reply_start, ends.max())
    count = _find_matches(
        tokens, index[_LINKS:], numbers, section_start, matches, line_of, found
    )
    if count == 0:
        return 0

    longest = 0
    for line in found[:count]:
        line_of[line.token] = 0
        longest = max(longest, line.own)
    limit = _tokens_since_breaker(
        tokens, len(tokens) - 1, min(len(tokens), numbers.window), breakers, longest
    )

    kept = 0
    for line in found[:count]:
        if section_start and numbers.allowed_length >= 2 and not line.quoted:
            line.quoted = _source_has_pair(tokens, index, line.token)
        if line.cycle - line.quoted >= SHORTEST_CYCLE and line.cycle > limit:
            line.own = line.cycle
        else:
            line.own = min(line.own, limit)
            line.quoted = min(line.quoted, limit)
        exponent = (
            min(line.own - line.quoted, numbers.longest_match) - numbers.allowed_length
        )
        if exponent >= 0 and not _is_breaker(breakers, line.token):
            line.penalty = min(
                numbers.multiplier * math.exp(exponent * numbers.log_base), MAX_PENALTY
            )
            found[kept] = line
            kept += 1
    return kept


@njit(cache=True)
def _bucket(previous: int, token: int, allowed: int) -> int:
    """Where one matching token is enough, or none, fewer tokens make the key."""
    key = token * (allowed >= 1) + previous * (allowed >= 2) * 40503
    return (key * 2654435761 >> (32 - _BUCKET_BITS)) % _BUCKETS


@njit(cache=True)
def _catch_up(tokens: Ints, index: Ints, numbers: Any, boundaries: Ints) -> None:
    """Links the new positions, and notes the boundaries that end at them."""
    if not 0 < index[_READ] <= len(tokens):  # a new request, or vLLM took tokens back
        index[:_BUCKETS] = -1
        index[_READ:_LINKS] = 0
    for position in range(index[_READ], len(tokens)):
        bucket = _bucket(
            tokens[max(position - 1, 0)], tokens[position], numbers.allowed_length
        )
        index[_LINKS + position] = index[bucket]
        index[bucket] = position
        written = position + 1 - numbers.reply_start
        if written == 0 or (
            written > 0
            and _note_boundaries(tokens, position, written, boundaries, index)
        ):
            for bucket in range(
                _BUCKETS
            ):  # a new section begins, so all before it is source
                index[_SOURCE_BUCKETS + bucket] = index[bucket]
    index[_READ] = len(tokens)


@njit(cache=True, inline="always")
def _note_boundaries(
    tokens: Ints, position: int, written: int, boundaries: Ints, index: Ints
) -> bool:
    """Whether one ends at this position. It has to lie in the `written` tokens of the reply."""
    found_one = False
    for entry in range(1, 1 + boundaries[0] * ENTRY_SIZE, ENTRY_SIZE):
        length = boundaries[entry + 1]
        agree = 0
        while (
            agree < min(length, written)
            and boundaries[entry + 2 + agree] == tokens[position - agree]
        ):
            agree += 1
        if agree == length:
            index[_BOUNDARY_ENDS + boundaries[entry]] = position + 1
            found_one = True
    return found_one


@njit(cache=True)
def _find_matches(
    tokens: Ints,
    links: Ints,
    numbers: Any,
    section_start: int,
    matches: Ints,
    line_of: Ints,
    found: Any,
) -> int:
    """Gives a line to each follower of a match in the section, with its longest there and in the source."""
    newest, window = len(tokens) - 1, min(len(tokens), numbers.window)
    first_quoted = len(tokens) + 1 - section_start
    has_scope = numbers.reply_start != WHOLE_HISTORY
    # Under `all`, a match counts only as far as the penalty grows.
    size = len(tokens) if has_scope else window
    longest_match = size if has_scope else numbers.longest_match
    count = 0

    # The Z algorithm: the match at `box` reaches `box_end`, so a shift inside it repeats an earlier one.
    # With two tokens of the box left, that one has the same key, and so was visited too.
    box = box_end = 0
    shift = newest - int(links[newest])
    while shift < size and (count or shift < min(window, first_quoted)):
        length = (
            min(int(matches[shift - box]), box_end - shift)
            if box_end - shift >= 2
            else 0
        )
        most = min(longest_match, size - shift)
        while (
            length < most and tokens[newest - shift - length] == tokens[newest - length]
        ):
            length += 1
        matches[shift] = length
        if shift + length > box_end:
            box, box_end = shift, shift + length

        position = newest - shift + 1
        follower = tokens[position]
        own = min(length, window - shift)
        if not 0 <= follower < len(line_of):
            pass
        elif shift >= first_quoted:
            if line_of[follower]:
                line = found[line_of[follower] - 1]
                line.quoted = max(line.quoted, length)
        elif shift < window and own >= numbers.allowed_length:
            if not line_of[follower]:
                _begin_line(found[count], follower)
                count += 1
                line_of[follower] = count
            line = found[line_of[follower] - 1]
            if own > line.own:
                line.own = own
                line.position = position
            if has_scope and own >= (CYCLE_COPIES - 1) * shift:
                line.cycle = max(line.cycle, own)
        shift = newest - int(links[newest - shift])
    return count


@njit(cache=True)
def _begin_line(line: Any, token: int) -> None:
    line.token = token
    line.own = -1
    line.quoted = 0
    line.cycle = 0


@njit(cache=True)
def _source_has_pair(tokens: Ints, index: Ints, follower: int) -> bool:
    """A quotation of one token, which the links of the newest two do not lead to."""
    position = index[_SOURCE_BUCKETS + _bucket(tokens[-1], follower, 2)]
    while position > 0:
        if tokens[position] == follower and tokens[position - 1] == tokens[-1]:
            return True
        position = index[_LINKS + position]
    return False


@njit(cache=True)
def _is_breaker(table: Ints, token: int) -> bool:
    """Whether the token is a breaker by itself."""
    entry = _first_entry(table, token)
    return (
        entry < 2 + table[0] and table[entry] == token and table[entry + table[0]] == 0
    )


@njit(cache=True)
def _first_entry(table: Ints, token: int) -> int:
    """Where the token's entries begin among the heads, or would."""
    low, high = 2, 2 + int(table[0])
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if table[middle] < token else (low, middle)
    return low


@njit(cache=True)
def _tokens_since_breaker(
    tokens: Ints, newest: int, size: int, table: Ints, longest: int
) -> int:
    """A breaker further back than the longest match changes nothing, so the search ends there."""
    count = int(table[0])
    for back in range(min(size, longest + table[1] + 1)):
        head, longest_tail = newest - back, -1
        entry = _first_entry(table, tokens[head])
        while entry < 2 + count and table[entry] == tokens[head]:
            tail = 2 + 2 * count + table[entry + count]
            length, agree = int(table[tail]), 0
            while (
                agree < min(length, back)
                and table[tail + 1 + agree] == tokens[head + 1 + agree]
            ):
                agree += 1
            if agree == length:
                longest_tail = max(longest_tail, length)
            entry += 1
        if longest_tail >= 0:
            return back - longest_tail
    return size
