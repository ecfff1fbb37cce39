"""Measures the match of each place in a history with its end, in linear time.

A *sequence* is the address of a history's newest token, and how many tokens may be read
back from there. A *shift* is a distance back from that token. The match at a shift is
how many tokens agree, going backwards, between that place and the end of the history.
The token that came after that place is the shift's *follower*.
"""

import triton
import triton.language as tl


@triton.jit
def token_at(sequence: tl.tuple, back: tl.tensor, mask: tl.tensor) -> tl.tensor:
    """The token `back` places before the newest, or -1."""
    newest, size = sequence
    return tl.load(newest - back, mask=mask & (back < size), other=-1)


@triton.jit
def any_of(flags: tl.tensor) -> tl.tensor:
    return tl.max(flags.to(tl.int32)) > 0


@triton.jit
def find_matches(
    sequence: tl.tuple,
    shifts: tl.tuple,
    lengths: tl.tuple,
    matches: tl.tensor,
    hits: tl.tensor,
    WIDE: tl.constexpr,
    BLOCK: tl.constexpr,
    SHORT: tl.constexpr,
) -> tl.tuple:
    """Measures a range of shifts. Returns the longest match and the number of hits.

    `lengths` is the least and the most that matter. A shift that may have the least is
    listed in `hits`. The shifts up to half of a match must have been measured.
    """
    least, most = lengths
    short_least = tl.minimum(least, SHORT)
    short_most = tl.minimum(most, SHORT)
    longest, hit_count = _match_short(
        sequence, shifts, short_least, short_most, matches, hits, WIDE
    )
    tl.debug_barrier()
    if (longest == SHORT) & (most > SHORT):
        longest = _complete_long_matches(sequence, shifts, most, matches, BLOCK, SHORT)
    return longest, hit_count


@triton.jit
def _match_short(
    sequence: tl.tuple,
    shifts: tl.tuple,
    least: tl.tensor,
    most: tl.tensor,
    matches: tl.tensor,
    hits: tl.tensor,
    WIDE: tl.constexpr,
) -> tl.tuple:
    size = sequence[1]
    start, stop = shifts
    longest = tl.zeros([], tl.int32)
    hit_count = tl.zeros([], tl.int32)
    while start < stop:
        shift = start + tl.arange(0, WIDE)
        inside = shift < stop
        match = tl.zeros([WIDE], tl.int32)
        agreeing = inside
        any_agree = most > 0
        steps = tl.zeros([], tl.int32)
        while any_agree & (steps < most):
            earlier = token_at(sequence, shift + steps, agreeing)
            in_history = shift + steps < size
            agreeing &= in_history & (earlier == token_at(sequence, steps, size > 0))
            match += agreeing.to(tl.int32)
            any_agree = any_of(agreeing)
            steps += any_agree.to(tl.int32)
        tl.store(matches + shift, match, mask=inside)
        longest = tl.maximum(longest, steps)

        if steps >= least:
            hit = (inside & (match >= least)).to(tl.int32)
            tl.store(hits + hit_count + tl.cumsum(hit) - 1, shift, mask=hit != 0)
            hit_count += tl.sum(hit)
        start += WIDE
    return longest, hit_count


@triton.jit
def _agreement(
    sequence: tl.tuple,
    near: tl.tensor,
    far: tl.tensor,
    most: tl.tensor,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    """How many tokens agree going back from two shifts, up to `most`."""
    length = tl.minimum(most, sequence[1] - far)
    start = tl.zeros([], tl.int32)
    while start < length:
        step = start + tl.arange(0, BLOCK)
        near_token = token_at(sequence, near + step, step < length)
        far_token = token_at(sequence, far + step, step < length)
        length = tl.min(tl.where(near_token != far_token, step, length))
        start += BLOCK
    return length


@triton.jit
def _first_shift(
    matches: tl.tensor,
    start: tl.tensor,
    stop: tl.tensor,
    reach: tl.tensor,
    least: tl.tensor,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    """The first shift whose match has `least` tokens and gets to `reach`, or `stop`."""
    while start < stop:
        shift = start + tl.arange(0, BLOCK)
        match = tl.load(matches + shift, mask=shift < stop, other=0)
        fits = (shift < stop) & (match >= least) & (shift + match >= reach)
        stop = tl.min(tl.where(fits, shift, stop))
        start += BLOCK
    return stop


@triton.jit
def _complete_long_matches(
    sequence: tl.tuple,
    shifts: tl.tuple,
    most: tl.tensor,
    matches: tl.tensor,
    BLOCK: tl.constexpr,
    SHORT: tl.constexpr,
) -> tl.tensor:
    """Returns the longest match. Each visit skips ahead in proportion to its work."""
    size = sequence[1]
    start, stop = shifts
    one = tl.full([], 1, tl.int32)
    longest = one * SHORT
    shift = _first_shift(matches, start, stop, 0, SHORT, BLOCK)
    while shift < stop:
        match = _agreement(sequence, 0, shift, most, BLOCK)
        longest = tl.maximum(longest, match)
        tl.store(matches + shift, match)
        tl.debug_barrier()
        # Only a shift a whole period of the matched text further on can outrun it.
        period = _first_shift(matches, one, match // 2 + 1, match, 0, BLOCK)
        run = match
        skip = period
        if 2 * period <= match:
            run = period + _agreement(sequence, shift, shift + period, size, BLOCK)
            skip = match - period + 1
            if run > match:
                # The multiples of the period match alike, until the run's end is near.
                skip = tl.cdiv(run - match, period) * period
        skipped = tl.minimum(skip, stop - shift)
        _infer_skipped(matches, shift, skipped, period, run, BLOCK)
        shift = _first_shift(matches, shift + skip, stop, 0, SHORT, BLOCK)
    return longest


@triton.jit
def _infer_skipped(
    matches: tl.tensor,
    shift: tl.tensor,
    skip: tl.tensor,
    period: tl.tensor,
    run: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """Fills in the matches of the skipped shifts.

    From `shift` on, the text has this period for `run` tokens. So it matches as the
    first period does.
    """
    match = tl.load(matches + shift)
    start = tl.full([], 1, tl.int32)
    while start < skip:
        further = start + tl.arange(0, BLOCK)
        phase = further % period
        inside = further < skip
        out_of_phase = tl.load(matches + phase, mask=inside & (phase > 0), other=0)
        in_phase = tl.minimum(match, run - further)
        inferred = tl.where(phase > 0, out_of_phase, in_phase)
        tl.store(matches + shift + further, inferred, mask=inside)
        start += BLOCK
    tl.debug_barrier()


@triton.jit
def read_hits(
    sequence: tl.tuple,
    hits: tl.tensor,
    start: tl.tensor,
    stop: tl.tensor,
    vocabulary: tl.tensor,
    BLOCK: tl.constexpr,
) -> tl.tuple:
    """One block of hits: their entries, shifts and followers, and which are valid."""
    entry = start + tl.arange(0, BLOCK)
    shift = tl.load(hits + entry, mask=entry < stop, other=1)
    follower = token_at(sequence, shift - 1, entry < stop)
    has_logit = (follower >= 0) & (follower < vocabulary)
    return entry, shift, follower, has_logit
