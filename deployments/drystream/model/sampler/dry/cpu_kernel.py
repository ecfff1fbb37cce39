"""DRY for history that lives on the host, compiled with Numba.

A *shift* is a distance back from the newest token. The match at a shift is how many
tokens agree, going backwards, between that place and the end of the history. The token
after that place is its *follower*.

Each position is linked to the previous one that ends in the same two tokens, as in an
LZ77 compressor. So a step visits only the places that can match, however long the
history is.
"""

import math
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from drystream.model.sampler.dry.boundary_table import (
    CALL_CLOSER,
    CALL_OPENER,
    ENTRY_SIZE,
)
from drystream.model.sampler.dry.settings import (
    CYCLE_COPIES,
    MAX_PENALTY,
    SHORTEST_CYCLE,
    WHOLE_HISTORY,
    DrySettings,
)

Ints = NDArray[np.int32]

_BUCKET_BITS = 12
_BUCKETS = 2**_BUCKET_BITS
# A row's index is one array. In order, it holds:
# - the newest position in each bucket,
# - the same for the source alone,
# - how many positions have been read,
# - where the newest boundary of each kind ends,
# - each position's link.
_SOURCE_BUCKETS = _BUCKETS
READ = _SOURCE_BUCKETS + _BUCKETS
_BOUNDARY_ENDS = READ + 1
LINKS = _BOUNDARY_ENDS + 3

# The fields of `DrySettings` that the kernel reads as one record.
SETTINGS = np.dtype(
    [
        ("window", np.int64),
        ("allowed_length", np.int64),
        ("longest_match", np.int64),
        ("reply_start", np.int64),
        ("multiplier", np.float64),
        ("log_base", np.float64),
    ]
)
# A follower that would continue a match.
REPEAT = np.dtype(
    [
        ("penalty", np.float64),
        ("row", np.int32),
        ("token", np.int32),
        ("own", np.int32),  # its longest match in the section
        ("quoted", np.int32),  # its longest match in the source
        ("position", np.int32),  # where it last followed its longest match
        ("cycle", np.int32),  # its longest match that is a cycle, or 0
    ]
)


def as_record(settings: DrySettings) -> tuple[float, ...]:
    return tuple(getattr(settings, name) for name in SETTINGS.names or ())


class SingleHistoryDry:
    """The same kernel for one history, outside the engine. It lets go of the GIL."""

    def __init__(
        self, settings: DrySettings, max_length: int, vocabulary_size: int
    ) -> None:
        self._index = np.zeros(LINKS + max_length, np.int32)
        self._settings = np.array([as_record(settings)], SETTINGS)[0]
        self._breakers = np.frombuffer(settings.breaker_table, np.int32).copy()
        self._boundaries = np.frombuffer(settings.boundary_table, np.int32).copy()
        self._matches = np.empty(max_length, np.int32)
        self._repeat_of = np.zeros(vocabulary_size, np.int32)
        self._repeats = np.empty(min(max_length, vocabulary_size), REPEAT)

    def penalties(self, history: Ints) -> NDArray[Any]:
        """Each history must go on from the one in the call before."""
        count = _penalise_row(
            history,
            self._index,
            self._settings,
            self._breakers,
            self._boundaries,
            self._matches,
            self._repeat_of,
            self._repeats,
        )
        return self._repeats[:count]


@njit(cache=True)
def penalise_rows(
    rows: Ints,
    tokens: Ints,
    lengths: Ints,
    indexes: Ints,
    settings: Any,
    breakers: list[Ints],
    boundaries: Ints,
    matches: Ints,
    repeat_of: Ints,
    repeats: Any,
) -> int:
    """For the CPU build. In another file, Numba's cache of it would go stale."""
    count = 0
    for row in rows:
        history = tokens[row, : lengths[row]]
        free = repeats[count:]
        added = _penalise_row(
            history,
            indexes[row],
            settings[row],
            breakers[row],
            boundaries[row],
            matches,
            repeat_of,
            free,
        )
        for entry in range(added):
            free[entry].row = row
        count += added
    return count


@njit(cache=True, nogil=True)
def _penalise_row(
    tokens: Ints,
    index: Ints,
    settings: Any,
    breakers: Ints,
    boundaries: Ints,
    matches: Ints,
    repeat_of: Ints,
    repeats: Any,
) -> int:
    """Returns how many records of `repeats` it filled.

    `repeat_of` is all zeros before and after. In between, it holds the number of each
    follower's record, counted from 1.
    """
    _catch_up(tokens, index, settings, boundaries)
    ends = index[_BOUNDARY_ENDS:LINKS]
    if len(tokens) == 0 or ends[CALL_OPENER] > ends[CALL_CLOSER]:
        return 0
    section_start = max(0, settings.reply_start, ends.max())
    links = index[LINKS:]
    count = _find_matches(
        tokens, links, settings, section_start, matches, repeat_of, repeats
    )
    if count == 0:
        return 0

    longest = 0
    for repeat in repeats[:count]:
        repeat_of[repeat.token] = 0
        longest = max(longest, repeat.own)
    newest = len(tokens) - 1
    window = min(len(tokens), settings.window)
    limit = _tokens_since_breaker(tokens, newest, window, breakers, longest)

    kept = 0
    for repeat in repeats[:count]:
        if section_start and settings.allowed_length >= 2 and not repeat.quoted:
            repeat.quoted = _source_has_pair(tokens, index, repeat.token)
        if repeat.cycle - repeat.quoted >= SHORTEST_CYCLE and repeat.cycle > limit:
            repeat.own = repeat.cycle
        else:
            repeat.own = min(repeat.own, limit)
            repeat.quoted = min(repeat.quoted, limit)
        length = min(repeat.own - repeat.quoted, settings.longest_match)
        exponent = length - settings.allowed_length
        if exponent >= 0 and not _is_breaker(breakers, repeat.token):
            penalty = settings.multiplier * math.exp(exponent * settings.log_base)
            repeat.penalty = min(penalty, MAX_PENALTY)
            repeats[kept] = repeat
            kept += 1
    return kept


@njit(cache=True)
def _bucket(previous: int, token: int, allowed: int) -> int:
    """Hashes the last two tokens, or fewer if a shorter match is penalised."""
    key = token * (allowed >= 1) + previous * (allowed >= 2) * 40503
    return (key * 2654435761 >> (32 - _BUCKET_BITS)) % _BUCKETS


@njit(cache=True)
def _catch_up(tokens: Ints, index: Ints, settings: Any, boundaries: Ints) -> None:
    """Links the new positions, and notes the boundaries that end at them."""
    if not 0 < index[READ] <= len(tokens):  # a new request, or vLLM took tokens back
        index[:_BUCKETS] = -1
        index[READ:LINKS] = 0
    for position in range(index[READ], len(tokens)):
        previous = tokens[max(position - 1, 0)]
        bucket = _bucket(previous, tokens[position], settings.allowed_length)
        index[LINKS + position] = index[bucket]
        index[bucket] = position

        written = position + 1 - settings.reply_start
        if written < 0:
            continue
        if written == 0 or _note_boundaries(
            tokens, position, written, boundaries, index
        ):
            # A new section begins, so all before it is source.
            for bucket in range(_BUCKETS):
                index[_SOURCE_BUCKETS + bucket] = index[bucket]
    index[READ] = len(tokens)


@njit(cache=True, inline="always")
def _note_boundaries(
    tokens: Ints, position: int, written: int, boundaries: Ints, index: Ints
) -> bool:
    """Notes each boundary that ends at this position, and returns whether any does.

    A boundary has to lie within the `written` tokens of the reply.
    """
    found_one = False
    for entry in range(1, 1 + boundaries[0] * ENTRY_SIZE, ENTRY_SIZE):
        length = boundaries[entry + 1]
        agree = 0
        while agree < min(length, written):
            if boundaries[entry + 2 + agree] != tokens[position - agree]:
                break
            agree += 1
        if agree == length:
            kind = boundaries[entry]
            index[_BOUNDARY_ENDS + kind] = position + 1
            found_one = True
    return found_one


@njit(cache=True)
def _find_matches(
    tokens: Ints,
    links: Ints,
    settings: Any,
    section_start: int,
    matches: Ints,
    repeat_of: Ints,
    repeats: Any,
) -> int:
    """Makes a record for each follower of a match in the section. Returns how many."""
    newest = len(tokens) - 1
    window = min(len(tokens), settings.window)
    first_quoted = len(tokens) + 1 - section_start
    has_scope = settings.reply_start != WHOLE_HISTORY
    if has_scope:
        size = len(tokens)
        longest_match = size
    else:  # a match counts only as far as the penalty grows
        size = window
        longest_match = settings.longest_match
    count = 0

    # The Z algorithm: the match at `box` reaches `box_end`, so a shift inside it
    # repeats an earlier one. With two tokens of the box left, that one has the same
    # key, and so was visited too.
    box = 0
    box_end = 0
    shift = newest - int(links[newest])
    while shift < size and (count or shift < min(window, first_quoted)):
        if box_end - shift >= 2:
            length = min(int(matches[shift - box]), box_end - shift)
        else:
            length = 0
        most = min(longest_match, size - shift)
        while length < most:
            if tokens[newest - shift - length] != tokens[newest - length]:
                break
            length += 1
        matches[shift] = length
        if shift + length > box_end:
            box = shift
            box_end = shift + length

        position = newest - shift + 1
        follower = tokens[position]
        own = min(length, window - shift)
        if not 0 <= follower < len(repeat_of):
            pass  # it has no logit
        elif shift >= first_quoted:
            if repeat_of[follower]:
                repeat = repeats[repeat_of[follower] - 1]
                repeat.quoted = max(repeat.quoted, length)
        elif shift < window and own >= settings.allowed_length:
            if not repeat_of[follower]:
                _begin_repeat(repeats[count], follower)
                count += 1
                repeat_of[follower] = count
            repeat = repeats[repeat_of[follower] - 1]
            if own > repeat.own:
                repeat.own = own
                repeat.position = position
            if has_scope and own >= (CYCLE_COPIES - 1) * shift:
                repeat.cycle = max(repeat.cycle, own)
        shift = newest - int(links[newest - shift])
    return count


@njit(cache=True)
def _begin_repeat(repeat: Any, token: int) -> None:
    repeat.token = token
    repeat.own = -1
    repeat.quoted = 0
    repeat.cycle = 0


@njit(cache=True)
def _source_has_pair(tokens: Ints, index: Ints, follower: int) -> bool:
    """Whether the source has the newest token and then this follower.

    That is a quotation of one token, and the links lead only to those of two or more.
    """
    position = index[_SOURCE_BUCKETS + _bucket(tokens[-1], follower, 2)]
    while position > 0:
        if tokens[position] == follower and tokens[position - 1] == tokens[-1]:
            return True
        position = index[LINKS + position]
    return False


@njit(cache=True)
def _is_breaker(table: Ints, token: int) -> bool:
    """Whether the token is a breaker by itself."""
    entry = _first_entry(table, token)
    count = table[0]
    return entry < 2 + count and table[entry] == token and table[entry + count] == 0


@njit(cache=True)
def _first_entry(table: Ints, token: int) -> int:
    """Where the token's entries begin among the heads, or would."""
    low = 2
    high = 2 + int(table[0])
    while low < high:
        middle = (low + high) // 2
        if table[middle] < token:
            low = middle + 1
        else:
            high = middle
    return low


@njit(cache=True)
def _tokens_since_breaker(
    tokens: Ints, newest: int, size: int, table: Ints, longest: int
) -> int:
    """Searches only as far back as the `longest` match, since no more can matter."""
    count = int(table[0])
    for back in range(min(size, longest + table[1] + 1)):
        head = newest - back
        longest_tail = -1
        entry = _first_entry(table, tokens[head])
        while entry < 2 + count and table[entry] == tokens[head]:
            tail = 2 + 2 * count + table[entry + count]
            length = int(table[tail])
            agree = 0
            while agree < min(length, back):
                if table[tail + 1 + agree] != tokens[head + 1 + agree]:
                    break
                agree += 1
            if agree == length:
                longest_tail = max(longest_tail, length)
            entry += 1
        if longest_tail >= 0:
            return back - longest_tail
    return size
