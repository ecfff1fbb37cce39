"""Counts the values in a JSON text without parsing it.

Parsed, a value of three bytes takes 20 times as much memory, and the parser holds the
GIL until it has made them all. A value is counted by the bracket, comma or colon before
it, so a key counts too.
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
    """How many more JSON values a request may hold.

    Validators that parse a string get it as their context.
    """

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.left = limit

    def spend_on(self, text: str) -> None:
        self.left -= count_values(text.encode())
        if self.left < 0:
            raise ValueError(self.excess_message)

    @property
    def excess_message(self) -> str:
        """The cause to give when refusing a request that is over the budget."""
        return (
            f"the request holds over the limit of {self.limit} JSON keys and values "
            "(max_json_values)"
        )


def max_value_count(text: bytes | bytearray) -> int:
    """A quick upper bound, which also counts the punctuation inside strings."""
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
    """The members of the outermost object that hold many values."""
    members = []
    # What carries over from one block to the next.
    depth = 0
    member_start = 0
    member_values = 0
    for offset, block in _outside_strings(text):
        opens = (block == ord("[")) | (block == ord("{"))
        closes = (block == ord("]")) | (block == ord("}"))
        commas = block == ord(",")
        colons = block == ord(":")
        depth_changes = opens.view(np.int8) - closes.view(np.int8)
        depths = depth + np.cumsum(depth_changes, dtype=np.int32)
        counts = member_values + np.cumsum(opens | commas | colons, dtype=np.int32)

        # A member lies between two borders: the object's braces, and its own commas.
        before_member = (opens | commas) & (depths == 1)
        after_object = closes & (depths == 0)
        borders = np.flatnonzero(before_member | after_object)
        starts = np.append(member_start, offset + borders + 1)
        sizes = np.diff(counts[borders], prepend=0)
        for index in np.flatnonzero(sizes > _LONG_MEMBER_VALUES):
            if found := _KEY.match(text, starts[index]):
                key = found[1].decode(errors="replace")
                end = offset + int(borders[index])
                members.append(Member(key, found.end(), end, int(sizes[index])))

        depth = int(depths[-1])
        member_start = int(starts[-1])
        member_values = int(counts[-1] - sizes.sum())
    return members


def _outside_strings(
    text: bytes | bytearray,
) -> Iterator[tuple[int, NDArray[np.uint8]]]:
    """Blocks of the text and their offsets, with zeros where the strings were."""
    in_string = False
    offset = 0
    while offset < len(text):
        unescaped = text[offset : offset + _BLOCK_BYTES]
        if b"\\" in unescaped:
            unescaped = unescaped.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        block = np.frombuffer(unescaped, np.uint8)
        if len(block) > 1 and block[-1] == ord("\\"):
            # The backslash goes in the next block, with the byte that it escapes.
            block = block[:-1]
        inside = np.logical_xor.accumulate(block == ord('"')) ^ in_string
        yield offset, block * ~inside
        in_string = bool(inside[-1])
        offset += len(block)
