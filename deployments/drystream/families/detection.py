"""Finds a model's family from its chat template and its vocabulary, and says why."""

from collections.abc import Callable, Iterable

from drystream.families.common.segments import RESULT_ROLES, Role
from drystream.families.family import (
    THINK_TAGS,
    THOUGHT_CHANNEL,
    Family,
    Markers,
    ThoughtMarkers,
)
from drystream.families.registry import FAMILIES

TokenLookup = Callable[[str], int | None]

_SET_BY_USER = "the setting family says so"


def find_markers(setting: str, template: str, id_of: TokenLookup) -> Markers:
    """`setting` is a family's name, `auto` or `none`."""
    if setting == "none":
        return Markers(reason=_SET_BY_USER)
    candidates = [each for each in FAMILIES.values() if setting in ("auto", each.name)]
    family = max(candidates, key=lambda each: _evidence(each, template, id_of))
    if setting != "auto":
        return _markers_of(family, id_of, _SET_BY_USER)
    if signs := _template_signs(family, template):
        reason = f"the chat template has {_listed(signs)}"
        return _markers_of(family, id_of, reason)
    if tokens := _vocabulary_signs(family, id_of):
        names = _listed(tokens)
        reason = f"the chat template fits no family, but the vocabulary has {names}"
        return _markers_of(family, id_of, reason)
    reason = "neither the chat template nor the vocabulary has the markers of a family"
    return Markers(reason=reason)


def _evidence(family: Family, template: str, id_of: TokenLookup) -> tuple[int, int]:
    """The template counts first, and the vocabulary breaks a tie."""
    signs = _template_signs(family, template)
    tokens = _vocabulary_signs(family, id_of)
    return len(signs), len(tokens)


def _template_signs(family: Family, template: str) -> tuple[str, ...]:
    if all(sign in template for sign in family.template_signs):
        return family.template_signs
    return ()


def _vocabulary_signs(family: Family, id_of: TokenLookup) -> list[str]:
    if not family.call_roles:
        # Its calls need no marker, and its vocabulary serves many other models.
        return []
    return list(_known_ids(family.token_names, id_of))


def _markers_of(family: Family, id_of: TokenLookup, reason: str) -> Markers:
    known = _known_ids(family.token_names, id_of)
    ids = {role: known[name] for role, name in family.markers.items() if name in known}
    if not all(role in ids for role in family.call_roles):
        ids = {role: token for role, token in ids.items() if role in RESULT_ROLES}
    thoughts = _find_thoughts(family, id_of)
    if thoughts:
        opener, closer = _known_ids([thoughts.open, thoughts.close], id_of).values()
        ids = {Role.THOUGHT_OPEN: opener, Role.THOUGHT_CLOSE: closer} | ids
    required = [name for name in family.token_names if name not in family.may_lack]
    return Markers(
        family=family,
        ids=ids,
        punctuation=_known_ids(family.punctuation, id_of),
        thoughts=thoughts,
        handover=id_of(family.handover) if family.handover else None,
        missing=[name for name in required if name not in known],
        reason=reason,
    )


def _find_thoughts(family: Family, id_of: TokenLookup) -> ThoughtMarkers | None:
    """A fine-tune may think in another family's markers, if both are tokens."""
    if not family.has_thought_markers:
        return None
    for pair in (THINK_TAGS, THOUGHT_CHANNEL, family.thoughts):
        if pair and id_of(pair.open) is not None and id_of(pair.close) is not None:
            return pair
    return None


def _known_ids(names: Iterable[str], id_of: TokenLookup) -> dict[str, int]:
    ids = {}
    for name in names:
        token = id_of(name)
        if token is not None:
            ids[name] = token
    return ids


def _listed(texts: Iterable[str]) -> str:
    return ", ".join(text.strip() for text in texts)
