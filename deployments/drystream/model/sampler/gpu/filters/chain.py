"""The kernel that runs a row's filters, on its head for as long as that will do."""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from drystream.core.stages import STAGES
from drystream.model.sampler.gpu.filters import changes, cuts, layout
from drystream.model.sampler.gpu.filters.carrying import Carried, carried_by, note_of
from drystream.model.sampler.gpu.filters.changes import Change
from drystream.model.sampler.gpu.filters.cuts import Cut
from drystream.model.sampler.gpu.filters.layout import TILES, Batch, Row, own_row
from drystream.model.sampler.gpu.filters.rules import (
    MIROSTAT_SAMPLE,
    rule_of,
    zipf_slope,
)
from drystream.model.sampler.gpu.filters.summary import (
    Summary,
    load_block,
    merge,
    merge_tiles,
    no_candidates,
    summarise,
)
from drystream.model.sampler.gpu.filters.xtc import (
    exclude_top_choices,
    is_top_choice,
    xtc_acts,
)
from drystream.model.sampler.gpu.phase_columns import is_stage, setting
from drystream.model.sampler.phases import CODES

# A bit for the code of each stage that needs no sums.
_WEIGHTLESS = tl.constexpr(
    sum(1 << CODES.index(name) for name, stage in STAGES.items() if not stage.weighs)
)


class Candidates(NamedTuple):
    logits: Any
    """The head, or the whole row once it is wide."""
    size: Any
    is_wide: Any
    tail: Summary
    logged: Any
    """How many changes the tail has yet to get. Until then its sums are stale, and its
    best logit and its count are only upper bounds."""


@triton.jit
def run_filters(
    batch: Batch,
    stride: tl.tensor,
    vocabulary: tl.tensor,
    carried: Carried,
    HEAD: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    row = own_row(batch, stride, vocabulary, HEAD)
    progress = row.scratch.progress
    task = tl.full([], layout.NOTHING, tl.int32)
    if tl.load(progress + layout.TASK) == layout.SUM_AGAIN:
        task = _run_until_a_sweep(row, carried, HEAD, TILE)
    tl.debug_barrier()  # every thread has read the old task
    tl.store(progress + layout.TASK, task)


@triton.jit
def _run_until_a_sweep(
    row: Row, carried: Carried, HEAD: tl.constexpr, TILE: tl.constexpr
) -> tl.tensor:
    """Returns the sweep's task."""
    scratch = row.scratch
    index = tl.load(scratch.progress + layout.NEXT_CODE)
    if index == 0:
        _put_head_in_order(row, HEAD, TILE)
    candidates = Candidates(
        scratch.head,
        _head_size(row, HEAD),
        tl.full([], False, tl.int1),
        merge_tiles(scratch.summaries, tl.cdiv(row.vocabulary, TILE)),
        tl.zeros([], tl.int32),
    )
    code = tl.load(row.codes + index)
    while (code != 0) & ~(is_stage(code, "pause") & (candidates.logged > 0)):
        is_idle = is_stage(code, "xtc") & ~xtc_acts(row.settings, row.length)
        if ~is_idle & ~is_stage(code, "pause"):
            candidates = _run_stage(row, candidates, code, carried, HEAD, TILE)
        tl.debug_barrier()
        index += 1
        code = tl.load(row.codes + index)

    tl.store(scratch.progress + layout.NEXT_CODE, index)
    tl.store(scratch.progress + layout.LOGGED, candidates.logged)
    task = tl.where(candidates.tail.alive > 0, layout.KEEP_TAIL, layout.DROP_TAIL)
    task = tl.where(candidates.is_wide, layout.NOTHING, task)
    return tl.where(code != 0, layout.SUM_AGAIN, task)


@triton.jit
def _run_stage(
    row: Row,
    candidates: Candidates,
    code: tl.tensor,
    carried: Carried,
    HEAD: tl.constexpr,
    TILE: tl.constexpr,
) -> Candidates:
    settings = row.settings
    head = summarise(candidates.logits, candidates.size, HEAD)
    whole = merge(head, candidates.tail)
    if _needs_the_tail(row, candidates, code, head, whole, HEAD):
        candidates = _widen(row, candidates, HEAD, TILE)
        whole = summarise(candidates.logits, candidates.size, HEAD)

    if is_stage(code, "xtc"):
        exclude_top_choices(candidates.logits, candidates.size, settings, whole, HEAD)
    elif is_stage(code, "note_total"):
        tl.store(note_of(carried, row.slot), whole.best + tl.log(whole.total))
    else:
        slope = tl.zeros([], tl.float64)
        if _fits_zipf(code, settings):
            slope = zipf_slope(candidates.logits, candidates.size, whole, HEAD)
        number = carried_by(carried, row.slot, row.length)
        cut, change = rule_of(code, settings, whole, number, (slope, row.vocabulary))
        if change.kind != changes.NO_CHANGE:
            candidates = _change(row, candidates, change, HEAD)
        elif cut.count < whole.alive:
            candidates = _cut(row, candidates, cut, HEAD, TILE)
    return candidates


@triton.jit
def _fits_zipf(code: tl.tensor, settings: tl.tensor) -> tl.tensor:
    return is_stage(code, "mirostat") & (setting(settings, "mirostat") == 1)


@triton.jit
def _needs_the_tail(
    row: Row,
    candidates: Candidates,
    code: tl.tensor,
    head: Summary,
    whole: Summary,
    HEAD: tl.constexpr,
) -> tl.tensor:
    """Whether the head and the tail's sums are too little for the stage's rule."""
    tail = candidates.tail
    has_overflowed = tl.load(row.scratch.progress + layout.LISTED) > HEAD
    lacks_the_best = head.best <= tail.best
    lacks_sums = (candidates.logged > 0) & ((1 << code) & _WEIGHTLESS == 0)
    lacks_choices = is_stage(code, "xtc") & is_top_choice(
        tail.best.to(tl.float32), row.settings, whole
    )
    lacks_ranks = _fits_zipf(code, row.settings) & (head.alive < MIROSTAT_SAMPLE)
    lacks = has_overflowed | lacks_the_best | lacks_sums | lacks_choices | lacks_ranks
    return (tail.alive > 0) & lacks


@triton.jit
def _change(
    row: Row, candidates: Candidates, change: Change, HEAD: tl.constexpr
) -> Candidates:
    start = tl.zeros([], tl.int32)
    while start < candidates.size:
        index, block = load_block(candidates.logits, candidates.size, start, HEAD)
        block = changes.changed(block, change)
        tl.store(candidates.logits + index, block, mask=index < candidates.size)
        start += HEAD
    if candidates.tail.alive > 0:
        candidates = _change_tail(row, candidates, change)
    return candidates


@triton.jit
def _change_tail(row: Row, candidates: Candidates, change: Change) -> Candidates:
    changes.append_to_log(row.scratch.log, candidates.logged, change)
    old = candidates.tail
    ceiling = changes.ceiling_after(change, old.best)
    tail = Summary(
        ceiling, old.alive, old.total, old.moment, old.logit_sum, old.square_sum
    )
    return _with_tail(candidates, tail, candidates.logged + 1)


@triton.jit
def _with_tail(candidates: Candidates, tail: Summary, logged: tl.tensor) -> Candidates:
    return Candidates(
        candidates.logits, candidates.size, candidates.is_wide, tail, logged
    )


@triton.jit
def _cut(
    row: Row, candidates: Candidates, cut: Cut, HEAD: tl.constexpr, TILE: tl.constexpr
) -> Candidates:
    boundary = cuts.find_boundary(candidates.logits, candidates.size, cut, HEAD)
    if candidates.tail.alive > 0:
        gap = tl.maximum(cut.centre - candidates.tail.best.to(tl.float32), 0.0)
        if cuts.bits_of(gap) <= boundary.distance:
            candidates = _widen(row, candidates, HEAD, TILE)
            boundary = cuts.find_boundary(candidates.logits, candidates.size, cut, HEAD)
        elif cuts.bits_of(gap) <= cut.radius:
            floor = changes.change_of(changes.FLOOR, cut.centre, cut.radius)
            candidates = _change_tail(row, candidates, floor)
        else:
            candidates = _with_tail(candidates, no_candidates(), tl.zeros([], tl.int32))
    cuts.remove_beyond(candidates.logits, candidates.size, cut, boundary, HEAD)
    return candidates


@triton.jit
def _widen(
    row: Row, candidates: Candidates, HEAD: tl.constexpr, TILE: tl.constexpr
) -> Candidates:
    """Does the work of a last sweep, and goes on with the whole row."""
    start = tl.where(candidates.logged > 0, 0, row.vocabulary)
    while start < row.vocabulary:
        token, block = load_block(row.logits, row.vocabulary, start, HEAD)
        block = changes.replay(block, row.scratch.log, candidates.logged)
        tl.store(row.logits + token, block, mask=token < row.vocabulary)
        start += HEAD
    tl.debug_barrier()

    tokens, places, listed = _arrivals(row, HEAD, TILE)
    logits = tl.load(row.scratch.head + places, mask=listed)
    tl.store(row.logits + tokens, logits, mask=listed)
    tl.debug_barrier()
    return Candidates(
        row.logits,
        row.vocabulary,
        tl.full([], True, tl.int1),
        no_candidates(),
        tl.zeros([], tl.int32),
    )


@triton.jit
def _put_head_in_order(row: Row, HEAD: tl.constexpr, TILE: tl.constexpr) -> None:
    scratch = row.scratch
    tile = tl.arange(0, TILES)
    used = tile < tl.cdiv(row.vocabulary, TILE)
    sizes = tl.load(scratch.segments + layout.SEGMENT_SIZE + tile, mask=used, other=0)
    tl.store(scratch.segments + layout.ORDERED_AT + tile, tl.cumsum(sizes) - sizes)
    tl.debug_barrier()

    _, places, listed = _arrivals(row, HEAD, TILE)
    logits = tl.load(scratch.arrived_logits + tl.arange(0, HEAD), mask=listed)
    tl.store(scratch.head + places, logits, mask=listed)
    tl.debug_barrier()


@triton.jit
def _arrivals(row: Row, HEAD: tl.constexpr, TILE: tl.constexpr) -> tl.tuple:
    """Each entry's token, its place in the ordered head, and whether it is in use."""
    entry = tl.arange(0, HEAD)
    listed = entry < _head_size(row, HEAD)
    tokens = tl.load(row.scratch.arrived_tokens + entry, mask=listed, other=0)
    segment = row.scratch.segments + tokens // TILE
    shift = tl.load(segment + layout.ORDERED_AT) - tl.load(segment + layout.ARRIVED_AT)
    return tokens, entry + shift, listed


@triton.jit
def _head_size(row: Row, HEAD: tl.constexpr) -> tl.tensor:
    return tl.minimum(tl.load(row.scratch.progress + layout.LISTED), HEAD)
