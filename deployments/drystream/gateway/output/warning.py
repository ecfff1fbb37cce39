"""One entry of a reply's `warnings`."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from drystream.errors import show

WarningKind = Literal[
    "unknown",
    "unsupported",
    "inert",
    "cut_short",
    "repaired",
    "risky",
    "adapted",
    "loop",
]
_MOST_ADAPTATIONS = 8


class ReplyWarning(NamedTuple):
    kind: WarningKind
    """The metric's label."""
    text: str


DRY_SPOILS_COPIES = ReplyWarning(
    "risky",
    'dry_scope: under "all", DRY corrupts the paths, IDs and code that are copied '
    'into a tool call or a schema; "auto" spares them',
)

DRY_RANGE_HINT = (
    "A request set dry_multiplier with a dry_penalty_last_n of 0, which turns DRY off, "
    "as it does in llama.cpp. In SillyTavern, raise Penalty Range under DRY Repetition "
    "Penalty; its presets leave it at 0."
)


def adaptations(texts: Iterable[str]) -> list[ReplyWarning]:
    """Warns of each distinct change to a history once, up to a limit."""
    distinct = list(dict.fromkeys(texts))
    return [ReplyWarning("adapted", text) for text in distinct[:_MOST_ADAPTATIONS]]


def no_effect(kind: WarningKind, field: str, reason: str) -> ReplyWarning:
    """Like a refusal, it begins with the field's name."""
    return ReplyWarning(kind, f"{field}: it had no effect, because {reason}")


def cut_short(field: str, reason: str) -> ReplyWarning:
    return ReplyWarning("cut_short", f"{field}: the reply ends early, because {reason}")


def unfinished_call(fault: str) -> ReplyWarning:
    return cut_short("tools", f"{fault}, and a part of that call had been sent")


def unknown_tool(tool: str) -> ReplyWarning:
    text = f"tools: the model called {show(tool)}, which is not among them"
    return ReplyWarning("risky", text)


def repaired(tool: str, repairs: Sequence[str]) -> ReplyWarning:
    reasons = " and ".join(repairs)
    text = f"tools: the model's call to {show(tool)} was repaired, because {reasons}"
    return ReplyWarning("repaired", text)
