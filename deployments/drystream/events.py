"""What a reply is made of, on every front end."""

from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(slots=True)
class Reasoning:
    """The next piece of the model's thought."""

    text: str


@dataclass(slots=True)
class Text:
    """The next piece of the answer."""

    text: str


@dataclass(slots=True)
class ToolCall:
    """One whole, well-formed call."""

    id: str
    name: str
    arguments: dict[str, Any]


@dataclass(slots=True)
class Finish:
    """Always the last event. `stop` is the stop string that fired, if one did."""

    reason: Literal["stop", "length", "tool_calls"]
    stop: str | None
    prompt_tokens: int
    completion_tokens: int
    warnings: list[str] = field(default_factory=list, kw_only=True, compare=False)
    dry_trace: list[dict[str, Any]] = field(
        default_factory=list, kw_only=True, compare=False, repr=False
    )


Event = Reasoning | Text | ToolCall | Finish
