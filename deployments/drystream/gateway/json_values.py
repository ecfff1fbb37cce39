"""Counts the values in a JSON text without parsing it.

Parsed, a value of three bytes takes 20 times as much memory, and the parser holds the GIL until it has made them all.
A value is counted by the bracket, comma or colon before it, so a key counts too.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

_BEFORE_A_VALUE = b",:[{"
_BLOCK_BYTES = 2**18
_LONG_MEMBER_VALUES = 2**10
_KEY = re.compile(rb'\s*"([^"\\]{0,256})"\s*:')


@dataclass(frozen=True)
class Member:
    """A key of the outermost object, and where its value lies."""

    key: str
    start: int
    end: int
    values: int


class ValueBudget:
    """How many more JSON values a request may hold. Validators that parse a string get it as their context."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.left = limit

    def spend_on(self, text: str) -> None:
        self.left -= count_values(text.encode())
        if self.left < 0:
            raise ValueError(self.excess)

    @property
    def excess(self) -> str:
        return f"the request holds over the limit of {self.limit} JSON keys and values (max_json_values)"


def most_values(text: bytes | bytearray) -> int:
    """A quick bound, which also counts the punctuation inside strings."""
    return count_bytes(np.frombuffer(text, np.uint8), _BEFORE_A_VALUE)


def count_values(text: bytes | bytearray) -> int:
    return _count_outside_strings(text, _BEFORE_A_VALUE)


def count_containers(text: bytes | bytearray) -> int:
    return _count_outside_strings(text, b"[{")


def _count_outside_strings(text: bytes | bytearray, wanted: bytes) -> int:
    return sum(count_bytes(block, wanted) for _, block in _outside_strings(text))


def count_bytes(text: NDArray[np.uint8], wanted: bytes) -> int:
    """Several times as fast as `bytes.count`, and it releases the GIL."""
    return sum(int(np.count_nonzero(text == byte)) for byte in wanted)


def long_members(text: bytes | bytearray) -> list[Member]:
    members = []
    depth = start = values = 0
    for offset, block in _outside_strings(text):
        opens = (block == ord("[")) | (block == ord("{"))
        closes = (block == ord("]")) | (block == ord("}"))
        commas = block == ord(",")
        depths = depth + np.cumsum(
            opens.view(np.int8) - closes.view(np.int8), dtype=np.int32
        )
        counts = values + np.cumsum(
            opens | commas | (block == ord(":")), dtype=np.int32
        )

        # A member lies between two of these: the object's braces, and its own commas.
        borders = np.flatnonzero(
            (opens | commas) & (depths == 1) | closes & (depths == 0)
        )
        starts = np.append(start, offset + borders + 1)
        sizes = np.diff(counts[borders], prepend=0)
        for index in np.flatnonzero(sizes > _LONG_MEMBER_VALUES):
            if key := _KEY.match(text, starts[index]):
                end = offset + int(borders[index])
                members.append(
                    Member(
                        key[1].decode(errors="replace"),
                        key.end(),
                        end,
                        int(sizes[index]),
                    )
                )
        depth, start, values = (
            int(depths[-1]),
            int(starts[-1]),
            int(counts[-1] - sizes.sum()),
        )
    return members


def _outside_strings(
    text: bytes | bytearray,
) -> Iterator[tuple[int, NDArray[np.uint8]]]:
    """Blocks of the text and their offsets, with zeros where the strings were."""
    in_string, offset = False, 0
    while offset < len(text):
        unescaped = text[offset : offset + _BLOCK_BYTES]
        if b"\\" in unescaped:
            unescaped = unescaped.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        block = np.frombuffer(unescaped, np.uint8)
        if len(block) > 1 and block[-1] == ord(
            "\\"
        ):  # what it escapes is in the next block
            block = block[:-1]
        inside = np.logical_xor.accumulate(block == ord('"')) ^ in_string
        yield offset, block * ~inside
        in_string, offset = bool(inside[-1]), offset + len(block)
