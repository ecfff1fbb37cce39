"""Takes a regular expression apart, and rewrites it for an engine that knows less."""

import re
from collections.abc import Iterator

_ESCAPE = r"\\(?:[xupP]\{[^}]*\}|x\w{2}|u\w{4}|U\w{8}|[pP]\w|0[0-7]{0,2}|.)"
_CLASS = rf"\[\^?(?:\](?=[^\[]*\]))?(?:\[:\w+:\]|{_ESCAPE}|[^\]\\])*+\]"
_FLAGS = r"\(\?[a-zA-Z-]+\)"
_OPENING = r"\((?:\?(?:<?[=!]|P?<\w+>|[a-zA-Z-]*:))?"
_QUANTIFIER = r"(?:[*+?]|\{(?:\d+,?\d*|,\d+)\})[?+]?"
_ELEMENT = re.compile(
    rf"{_ESCAPE}|{_CLASS}|{_FLAGS}|{_OPENING}|{_QUANTIFIER}|.", re.DOTALL
)
_MAY_BE_RESPELT = re.compile(r"(\\[dws]-(?!\])|-\\[dws])|\\.|^\[\^?\]|^[{}]$", re.I)
_SPELLINGS = {"{": r"\{", "}": r"\}", "[^]": r"[^\]", "[]": r"[\]", r"\0": r"\x00"}
_SPELLINGS |= {r"\A": "^", r"\Z": "$", r"\z": "$", r"\<": "<", r"\>": ">"}

BEGINNINGS = ("^", r"\A")
ENDS = ("$", r"\Z", r"\z")
LOOKAROUNDS = ("(?=", "(?!", "(?<=", "(?<!", r"\b", r"\B")


def elements(pattern: str) -> list[str]:
    """Its characters, classes, brackets and quantifiers."""
    return _ELEMENT.findall(pattern)


def sets_flags(element: str) -> bool:
    return bool(re.fullmatch(_FLAGS, element))


def respelt(pattern: str) -> str:
    r"""Escapes what browsers and Python take as text, such as the dash of `[\w-.]`."""

    def spelling(found: re.Match[str]) -> str:
        if found[1] and found.string.startswith("["):
            return found[1].replace("-", r"\-")
        return _SPELLINGS.get(found[0], found[0])

    known = [r"[\s\S]" if each == "[^]" else each for each in elements(pattern)]
    return "".join(_MAY_BE_RESPELT.sub(spelling, each) for each in known)


def without_lookarounds(pattern: str) -> str:
    """It matches all that the original does, and may match more."""
    kept = []
    skipped_at = None
    for element, depth in _with_depths(pattern):
        if skipped_at is None and element in LOOKAROUNDS:
            skipped_at = depth if element.startswith("(") else None
        elif skipped_at is None:
            kept.append(element)
        elif element == ")" and depth == skipped_at:
            skipped_at = None
    return "".join(kept)


def for_whole_text(pattern: str) -> str:
    """A schema's pattern may match anywhere. This one matches from end to end."""
    flags = ""
    options: list[list[str]] = [[]]
    for element, depth in _with_depths(without_lookarounds(pattern)):
        if depth == 0 and sets_flags(element):
            flags += element
        elif depth == 0 and element == "|":
            options.append([])
        else:
            options[-1].append(element)
    return flags + "|".join(map(_padded, options))


def _padded(option: list[str]) -> str:
    before = "" if option and option[0] in BEGINNINGS else "(?s:.*)"
    after = "" if option and option[-1] in ENDS else "(?s:.*)"
    kept = [element for element in option if element not in BEGINNINGS + ENDS]
    return before + "".join(kept) + after


def _with_depths(pattern: str) -> Iterator[tuple[str, int]]:
    """Each element, with the number of groups around it."""
    depth = 0
    for element in elements(pattern):
        depth -= element == ")"
        yield element, depth
        depth += element.startswith("(") and not sets_flags(element)
