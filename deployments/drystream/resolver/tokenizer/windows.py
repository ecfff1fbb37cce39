"""Encodes a long text in overlapping windows.

A tokenizer needs about 250 bytes of memory for each byte that it is given.

A cut disturbs the tokens on both sides of it. So the overlap of two windows is also
encoded by itself, and the windows are joined in its middle third, only if all three
encodings agree there. BPE's result is the one sequence in which every two neighbours
would stay as they are by themselves, so what is joined that way is the encoding of the
whole text.
"""

import re
import sys
from array import array
from collections.abc import Callable
from dataclasses import dataclass

WINDOW_CHARACTERS = 2**15
_OVERLAP_CHARACTERS = 2**11
# In a run of one character, a window must start where a token does. This is more than
# the longest such token.
_MOST_SHIFTS = 2**8 + 1
_NOT_BLANK = re.compile(r"[\S\r\n]|\Z")


@dataclass(frozen=True)
class _Seam:
    shift: int
    """How many characters longer than usual the overlap is."""
    tokens: list[int]
    """The overlap's own encoding."""


def encode_in_windows(
    text: str,
    encode: Callable[[str], list[int]],
    can_cut: Callable[[str], bool],
    most: int = sys.maxsize,
) -> "array[int]":
    """The tokens of `encode(text)`.

    If there are more than `most`, it may stop at any length above that.
    """
    tokens = array("i")
    start = 0
    size = WINDOW_CHARACTERS
    seam = _Seam(0, [])
    next_non_blank = 0
    while True:
        end = start + size
        # Pre-tokenizers ask whether a run of blanks ends in a newline, however far off
        # that is.
        if next_non_blank < end and (found := _NOT_BLANK.search(text, end)):
            next_non_blank = found.start()
        window_text = text[start:end] + text[next_non_blank : next_non_blank + 1]
        window = encode(window_text)
        third = len(seam.tokens) // 3
        if window[: 2 * third] != seam.tokens[: 2 * third]:
            # Something far ahead has changed the tokens at the seam.
            return array("i", encode(text))
        del window[:third]
        if end >= len(text) or len(tokens) + len(window) // 2 > most:
            tokens.extend(window)
            return tokens

        next_seam = None
        if can_cut(window_text[-_OVERLAP_CHARACTERS:]):
            next_seam = _find_seam(window_text, window, encode, seam.shift)
        if next_seam is None:
            size *= 2
            continue
        seam = next_seam
        left_to_next_window = len(seam.tokens) - len(seam.tokens) // 3
        tokens.extend(window[:-left_to_next_window])
        start += len(window_text) - _OVERLAP_CHARACTERS - seam.shift
        size = WINDOW_CHARACTERS


def _find_seam(
    window_text: str,
    window: list[int],
    encode: Callable[[str], list[int]],
    last_shift: int,
) -> _Seam | None:
    """An overlap whose last two thirds are the window's last tokens."""
    for shift in (last_shift, *range(_MOST_SHIFTS)):
        overlap = encode(window_text[-_OVERLAP_CHARACTERS - shift :])
        third = len(overlap) // 3
        if third and window[third - len(overlap) :] == overlap[third:]:
            return _Seam(shift, overlap)
    return None
