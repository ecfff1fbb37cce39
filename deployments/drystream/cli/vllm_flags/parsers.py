"""Follows `--tool-call-parser` and `--reasoning-parser`, where detection falls short.

A family reads both thoughts and calls, and is detected from the model's own template.
So a parser's family takes over only if it can do what the detected one cannot.
"""

from collections.abc import Callable
from typing import NamedTuple

from drystream.errors import ConfigError, show
from drystream.families import Family, families
from drystream.resolver.loading.call_check import misreads_calls
from drystream.resolver.loading.model_facts import ModelFacts

_FROM_THE_MODEL = "hf"  # it follows a response_template, as detection does
_NO_MARKERS = "because this model is not known to write that format."


class Parsers(NamedTuple):
    """By vLLM's names."""

    tool_call: str | None = None
    reasoning: str | None = None


def check_parsers(parsers: Parsers) -> None:
    for flag, name, fitting in (
        ("--tool-call-parser", parsers.tool_call, _for_calls(parsers)),
        ("--reasoning-parser", parsers.reasoning, _for_thoughts(parsers)),
    ):
        if name and name != _FROM_THE_MODEL and not fitting:
            raise ConfigError(
                f"{flag}: none of drystream's families reads the format of "
                f"{show(name)}. Leave the flag out, and `drystream check` says "
                "whether a family fits the model"
            )


def follow_parsers(
    facts: ModelFacts, parsers: Parsers, warn: Callable[[str], None]
) -> ModelFacts:
    """The same facts, or those under a better family."""
    if facts.kind != "generation":
        return facts
    if name := parsers.tool_call:
        fitting = _for_calls(parsers)
        facts = _improved(facts, fitting, _reads_calls)
        family = facts.markers.family
        if not (family and _reads_calls(facts)):
            warn(f"--tool-call-parser {name} has no effect, {_NO_MARKERS}")
        elif fitting and family.name not in fitting:
            warn(f"--tool-call-parser {name} gives way to the family {family.name}.")
    if name := parsers.reasoning:
        facts = _improved(facts, _for_thoughts(parsers), _can_think)
        if not _can_think(facts):
            warn(f"--reasoning-parser {name} has no effect, {_NO_MARKERS}")
    if (parsers.reasoning or "").endswith("_append_think"):
        warn(
            f"--reasoning-parser {parsers.reasoning} leaves the thought in the answer, "
            "but drystream splits it off. To keep it there, set reasoning_format none."
        )
    return facts


def _for_calls(parsers: Parsers) -> list[str]:
    return _names_of(lambda family: parsers.tool_call in family.vllm_tool_parsers)


def _for_thoughts(parsers: Parsers) -> list[str]:
    return _names_of(lambda family: parsers.reasoning in family.vllm_reasoning_parsers)


def _names_of(fits: Callable[[Family], bool]) -> list[str]:
    return [family.name for family in families() if fits(family)]


def _reads_calls(facts: ModelFacts) -> bool:
    return facts.markers.can_call_tools and not misreads_calls(facts)


def _can_think(facts: ModelFacts) -> bool:
    return facts.markers.can_think


def _improved(
    facts: ModelFacts, fitting: list[str], can_read: Callable[[ModelFacts], bool]
) -> ModelFacts:
    if not fitting or facts.config.family != "auto" or can_read(facts):
        return facts
    other = ModelFacts(facts.config.model_copy(update={"family": fitting[0]}))
    keeps_all = all(can(other) or not can(facts) for can in (_reads_calls, _can_think))
    return other if can_read(other) and keeps_all else facts
