"""How an operator types breakers.

Entries keep their escapes, so that errors can quote them as typed.
"""

import re

from drystream.config.syntax.lists import as_list
from drystream.errors import show

_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "\\": "\\", ",": ","}
_ENTRY = re.compile(r"(?:\\.|[^,])+", re.DOTALL)
NONE = "none"


def unescape(typed: str) -> str:
    return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[0]), typed)


def split_at_commas(typed: str) -> list[str]:
    entries: list[str] = _ENTRY.findall(typed)
    if not entries:
        raise ValueError(
            f"{show(typed)} names no breaker: "
            "commas separate breakers and empty entries are skipped. "
            rf"Write \, for a comma, or {NONE} for no breakers"
        )
    return entries


def token_entries(value: object) -> object:
    """One string is split at commas, as the flag is. A list's entries are not."""
    if isinstance(value, str):
        value = split_at_commas(value)
    return text_entries(value)


def text_entries(value: object) -> object:
    if value is None:
        return None
    typed = as_list(value)
    for entry in typed:
        if not isinstance(entry, str):
            raise ValueError(
                f"a breaker is a string, but YAML read {show(entry)}; put it in quotes"
            )
        entry.encode()  # bytes that were not UTF-8 reach argv as lone surrogates
    entries = [entry for entry in typed if entry]
    if typed and not entries:
        raise ValueError(f"an empty string is no breaker; write {NONE} for no breakers")
    if NONE not in entries:
        return entries
    if len(entries) > 1:
        raise ValueError(
            f"{NONE} clears the breakers, so it cannot stand beside others"
        )
    return []
