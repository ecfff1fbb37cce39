"""Lists that people type or paste as one string, in requests and in settings."""

import json
from contextlib import suppress

from drystream.errors import show


def json_array(typed: str) -> list[object]:
    """With or without its brackets. A bare newline is not one, and must not pass for an empty list."""
    text = typed.removeprefix("\ufeff").strip().removesuffix(",")
    with suppress(ValueError, RecursionError):
        if text or not typed:
            entries: list[object] = json.loads(
                text if text.startswith("[") else f"[{text}]", strict=False
            )
            json.dumps(entries, ensure_ascii=False).encode()  # no lone surrogates
            return entries
    raise ValueError(rf'{show(typed)} is not a JSON array, such as ["\n", ":"]')


def phrase_entries(value: object) -> list[object]:
    """One string is a JSON array if it begins like one, and otherwise a single phrase. Empty entries are skipped."""
    entries = value if isinstance(value, list) else [value]
    if isinstance(value, str) and value.lstrip("\ufeff").lstrip().startswith(
        ("[", '"')
    ):
        entries = json_array(value)
    elif isinstance(value, str) and "\n" in value:
        raise ValueError(
            f"{show(value)} has several lines, which could be one phrase or many; write a list"
        )
    return [entry for entry in entries if entry not in ("", None)]


def phrases(value: object) -> list[str]:
    texts = []
    for entry in phrase_entries(value):
        if not isinstance(entry, str):
            raise ValueError(
                f"a phrase is a string, not {show(entry)}; put it in quotes"
            )
        entry.encode()  # bytes that were not UTF-8 reach argv as lone surrogates
        texts.append(entry)
    return texts
