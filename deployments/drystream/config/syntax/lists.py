"""Lists that people type or paste as one string, in requests and in settings."""

import json
from contextlib import suppress
from typing import Any

from drystream.errors import show


def as_list(value: object) -> list[Any]:
    if isinstance(value, list):
        return value
    return [value]


def json_array(typed: str) -> list[object]:
    """Reads an array with or without its brackets."""
    text = typed.removeprefix("\ufeff").strip().removesuffix(",")
    # A bare newline is a mistake, and must not pass for an empty list.
    if text or not typed:
        if not text.startswith("["):
            text = f"[{text}]"
        with suppress(ValueError, RecursionError):
            entries: list[object] = json.loads(text, strict=False)
            json.dumps(entries, ensure_ascii=False).encode()  # no lone surrogates
            return entries
    raise ValueError(rf'{show(typed)} is not a JSON array, such as ["\n", ":"]')


def _phrases_in_text(typed: str) -> list[object]:
    """A string is a JSON array if it begins like one, and otherwise one phrase."""
    text = typed.lstrip("\ufeff").lstrip()
    if text.startswith(("[", '"')):
        return json_array(typed)
    if "\n" in typed:
        raise ValueError(
            f"{show(typed)} has several lines, which could be one phrase or many; "
            "write a list"
        )
    return [typed]


def phrases(value: object) -> list[str]:
    """The entries of a list or of one string, without the empty ones."""
    if isinstance(value, str):
        value = _phrases_in_text(value)
    return _texts("phrase", value)


def stops(value: object) -> list[str]:
    return _texts("stop", value)


def _texts(noun: str, value: object) -> list[str]:
    texts = []
    for entry in as_list(value):
        if entry in ("", None):
            continue
        if not isinstance(entry, str):
            raise ValueError(
                f"a {noun} is a string, not {show(entry)}; put it in quotes"
            )
        entry.encode()  # bytes that were not UTF-8 reach argv as lone surrogates
        texts.append(entry)
    return texts
