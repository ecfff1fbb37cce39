"""Finds a model's family from its chat template and its vocabulary, and says why."""

from collections.abc import Callable, Iterable

from drystream.families.family import (
    THINK_TAGS,
    THOUGHT_CHANNEL,
    Family,
    Markers,
    ThoughtMarkers,
)
from drystream.families.registry import FAMILIES
from drystream.families.segments import Role

TokenLookup = Callable[[str], int | None]


def find_markers(setting: str, template: str, id_of: TokenLookup) -> Markers:
    """`setting` is a family's name, `auto` or `none`."""
    if setting == "none":
        return Markers(reason="the setting family says so")
    candidates = [
        family for family in FAMILIES.values() if setting in ("auto", family.name)
    ]
    family = max(candidates, key=lambda each: _evidence(each, template, id_of))
    signs, tokens = _signs_in(template, family), _tokens_of(family, id_of)
    if setting != "auto":
        return _markers_of(family, id_of, "the setting family says so")
    if signs:
        return _markers_of(family, id_of, f"the chat template has {_listed(signs)}")
    if tokens:
        return _markers_of(
            family,
            id_of,
            f"the chat template fits no family, but the vocabulary has {_listed(tokens)}",
        )
    return Markers(
        reason="neither the chat template nor the vocabulary has the markers of a family"
    )


def _evidence(family: Family, template: str, id_of: TokenLookup) -> tuple[int, int]:
    return len(_signs_in(template, family)), len(_tokens_of(family, id_of))


def _signs_in(template: str, family: Family) -> tuple[str, ...]:
    return (
        family.template_signs
        if all(sign in template for sign in family.template_signs)
        else ()
    )


def _tokens_of(family: Family, id_of: TokenLookup) -> list[str]:
    """A family whose calls need no marker is not known by one: its vocabulary serves many other models."""
    return list(_known(family.token_names, id_of)) if family.call_roles else []


def _markers_of(family: Family, id_of: TokenLookup, reason: str) -> Markers:
    known = _known(family.token_names, id_of)
    ids = {role: known[name] for role, name in family.markers.items() if name in known}
    if not all(role in ids for role in family.call_roles):
        ids = {
            role: token
            for role, token in ids.items()
            if role in (Role.RESULT_OPEN, Role.RESULT_CLOSE)
        }
    thoughts = _find_thoughts(family, id_of)
    if thoughts:
        opener, closer = _known([thoughts.open, thoughts.close], id_of).values()
        ids = {Role.THOUGHT_OPEN: opener, Role.THOUGHT_CLOSE: closer} | ids
    return Markers(
        family=family,
        ids=ids,
        punctuation=_known(family.punctuation, id_of),
        thoughts=thoughts,
        handover=id_of(family.handover) if family.handover else None,
        missing=[
            name
            for name in family.token_names
            if name not in known and name not in family.may_lack
        ],
        reason=reason,
    )


def _find_thoughts(family: Family, id_of: TokenLookup) -> ThoughtMarkers | None:
    """A fine-tune may think in another family's markers. Both of a pair have to be tokens."""
    if not family.has_thought_markers:
        return None
    for pair in (THINK_TAGS, THOUGHT_CHANNEL, family.thoughts):
        if pair and id_of(pair.open) is not None and id_of(pair.close) is not None:
            return pair
    return None


def _known(names: Iterable[str], id_of: TokenLookup) -> dict[str, int]:
    return {name: token for name in names if (token := id_of(name)) is not None}


def _listed(texts: Iterable[str]) -> str:
    return ", ".join(text.strip() for text in texts)
