"""Counts the values in a JSON text without parsing it.

Parsed, a value of three bytes takes 20 times as much memory, and the parser holds the
GIL until it has made them all.
"""

import numpy as np

# At the default limit, this is as many real token IDs as a body has room for.
_NUMBERS_IN_A_VALUE = 4


def count_values(text: bytes | bytearray) -> int:
    """A key counts as a value. A number, true, false or null counts as part of one."""
    unescaped = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    characters = np.frombuffer(unescaped, np.uint8)
    # Of a string, this leaves only its closing quote.
    in_string = np.logical_xor.accumulate(characters == ord('"'))
    outside: bytes = characters[~in_string].tobytes()

    containers = outside.count(b"[") + outside.count(b"{")
    strings = outside.count(b'"')
    # Every value but the outermost follows an opening bracket, a comma or a colon.
    numbers = 1 + outside.count(b",") + outside.count(b":") - strings
    return containers + strings + numbers // _NUMBERS_IN_A_VALUE


def excess_message(limit: int) -> str:
    return (
        f"the request holds over the limit of {limit} JSON keys and values "
        "(max_json_values)"
    )


class ValueBudget:
    """How many more values the JSON inside a request's strings may hold.

    Validators that parse a string get it as their context.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._left = limit

    def spend_on(self, text: str) -> None:
        self._left -= count_values(text.encode())
        if self._left < 0:
            raise ValueError(excess_message(self._limit))
