"""What the sampling benchmarks feed a step. Needs only NumPy."""

import re

import numpy as np

from benchmarks.common import PROSE
from harness.inputs.presets import whole_preset, wide_rows

VOCABULARY = 152_000

_IDS = {}
TEXT = [
    _IDS.setdefault(word, len(_IDS)) for word in re.findall(r" ?\w+|\n| +|.", PROSE)
]
BREAKERS = [_IDS[mark] for mark in '\n:"*']
DRY = {"dry_multiplier": 0.8, "dry_sequence_breakers": BREAKERS}


def reply_scope(start):
    """With a thought's and a call's markers.

    The text holds none of them, so that the whole reply is searched.
    """
    unused = len(_IDS)
    boundaries = {
        "dry_section_markers": [[unused], [unused + 1]],
        "dry_call_openers": [[unused + 2]],
        "dry_call_closers": [[unused + 3]],
    }
    return {"dry_scope": "reply", "dry_reply_start": start} | boundaries


def real_text(rows, length):
    looped = TEXT * (length // len(TEXT) + 2)
    return [
        looped[start : start + length]
        for start in range(0, len(TEXT), len(TEXT) // rows)
    ][:rows]


def presets():
    """By name, each with the shape of logits that it is timed on."""
    without, with_top_k = whole_preset(), whole_preset(top_k=40)
    without.dry = with_top_k.dry = DRY
    return {
        "preset": (without, "peaked"),
        "preset with top_k 40": (with_top_k, "peaked"),
        "preset on flat logits": (without, "flat"),
    }


def logits_of(shape, rows, vocabulary=VOCABULARY):
    """The rows differ in the order of their tokens.

    Peaked ones follow Zipf's law, as a model's roughly do.
    """
    one_row = wide_rows(vocabulary)[shape]
    return np.stack([np.roll(one_row, 997 * row) for row in range(rows)])
