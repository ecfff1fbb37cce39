"""One entry of a reply's `warnings`."""

from typing import Literal, NamedTuple

NoticeKind = Literal["unknown", "unsupported", "inert"]


class Notice(NamedTuple):
    kind: NoticeKind
    """The metric's label."""
    text: str


def no_effect(kind: NoticeKind, field: str, reason: str) -> Notice:
    """Like a refusal, it begins with the field's name."""
    return Notice(kind, f"{field}: it had no effect, because {reason}")
