"""Finds a model's family from its own files, and says why."""

from collections.abc import Callable, Collection, Iterable
from importlib.resources import files
from typing import NamedTuple

from drystream.families.common.forms.form import split_at
from drystream.families.common.segments import RESULT_ROLES, Json, Role
from drystream.families.common.spelling import Spelling
from drystream.families.described import family_described_by, has_calls_of
from drystream.families.family import (
    THINK_TAGS,
    THOUGHT_CHANNEL,
    Family,
    ThoughtMarkers,
)
from drystream.families.markers import Markers
from drystream.families.registry import families

_SET_BY_USER = "the setting family says so"


class Checkpoint(NamedTuple):
    """What a model's family is told by."""

    template: str
    """The chat template, and a call that it has rendered."""
    id_of: Callable[[str], int | None]
    added_tokens: list[str]
    architectures: list[str]
    response_template: Json | None


def shipped_template(architectures: Collection[str]) -> str:
    """Our chat template for a model that is published with none, or else nothing."""
    for family in families():
        if family.template_file and _has_architecture(family, architectures):
            file = files(__package__) / "templates" / family.template_file
            source = file.read_text(encoding="utf-8")
            return f'{{%- set release = "{family.release}" -%}}\n{source}'
    return ""


def find_markers(setting: str, model: Checkpoint) -> Markers:
    """`setting` is a family's name, `auto` or `none`."""
    if setting == "none":
        return Markers(reason=_SET_BY_USER)
    known = families(model.added_tokens)
    candidates = [each for each in known if setting in ("auto", each.name)]
    family = max(candidates, key=lambda each: _evidence(each, model))
    if setting != "auto":
        return _markers_of(family, model, _SET_BY_USER)

    signs = _template_signs(family, model)
    aside = ""
    thoughts = None
    if model.response_template:
        try:
            own = family_described_by(model.response_template, model.added_tokens)
        except ValueError as error:
            aside = f"; its response_template cannot be used, as {error}"
        else:
            # Where both agree, ours knows more of the model's mistakes.
            if not (signs and has_calls_of(own, family)):
                reason = "the model has a response_template"
                return _markers_of(own, model, reason, own.thoughts)
            thoughts = own.thoughts
    if signs:
        reason = f"the chat template has {_listed(signs)}"
        return _markers_of(family, model, reason + aside, thoughts)
    if tokens := _vocabulary_signs(family, model):
        names = _listed(tokens)
        reason = f"the chat template fits no family, but the vocabulary has {names}"
        return _markers_of(family, model, reason + aside)
    reason = "neither the chat template nor the vocabulary has the markers of a family"
    return Markers(reason=reason + aside)


def _evidence(family: Family, model: Checkpoint) -> tuple[int, bool, int]:
    """The template counts first. The architecture and the vocabulary break a tie."""
    signs = _template_signs(family, model)
    tokens = _vocabulary_signs(family, model)
    has_architecture = _has_architecture(family, model.architectures)
    if not family.forms:
        # A thought is weaker evidence than any token of a call.
        return 0, False, bool(signs or tokens)
    return len(signs), has_architecture, len(tokens)


def _has_architecture(family: Family, names: Collection[str]) -> bool:
    return any(name in names for name in family.architectures)


def _template_signs(family: Family, model: Checkpoint) -> tuple[str, ...]:
    if all(sign in model.template for sign in family.template_signs):
        return family.template_signs
    return ()


def _vocabulary_signs(family: Family, model: Checkpoint) -> list[str]:
    tokens = list(_known_ids(family.token_names, model))
    if not family.forms:
        return tokens
    if not family.call_roles:
        # Its calls need no marker, and its vocabulary serves many other models.
        return []
    own = set(tokens) - set(THINK_TAGS[:2])
    if not own or own < set(family.punctuation):
        return []
    return tokens


def _markers_of(
    family: Family,
    model: Checkpoint,
    reason: str,
    described: ThoughtMarkers | None = None,
) -> Markers:
    spell = _Speller(family, model)
    spellings = {role: spell(marker) for role, marker in family.markers.items()}
    others = {spell(marker): role for marker, role in family.other_spellings.items()}
    if not all(spellings[role] for role in family.call_roles):
        spellings = {role: spellings.get(role, ()) for role in RESULT_ROLES}
        others = {}
    thoughts = _find_thoughts(family, model, spell, described)
    if thoughts:
        pair = {Role.THOUGHT_OPEN: thoughts.open, Role.THOUGHT_CLOSE: thoughts.close}
        spellings = {role: spell(x) or (x,) for role, x in pair.items()} | spellings
    required = [name for name in family.token_names if name not in family.may_lack]
    present = [*(thoughts or ())[:2], *filter(spell, required)]
    return Markers(
        family=family,
        spellings={role: spelling for role, spelling in spellings.items() if spelling},
        other_spellings={each: role for each, role in others.items() if each},
        punctuation=spell.punctuation,
        thoughts=thoughts,
        handover=model.id_of(family.handover) if family.handover else None,
        missing=[name for name in required if name not in present],
        reason=reason,
    )


class _Speller:
    def __init__(self, family: Family, model: Checkpoint) -> None:
        self._family = family
        self._model = model
        self.punctuation = _known_ids(family.punctuation, model)

    def __call__(self, marker: str) -> Spelling:
        """Empty if this model does not have the marker.

        One that holds no token counts only if the model's own files spell it out.
        """
        family = self._family
        token = self._model.id_of(marker)
        if token is not None:
            return (token,)
        parts = split_at(family.punctuation, marker)
        tokens = set(parts) & set(family.punctuation)
        if tokens - self.punctuation.keys():
            return ()
        is_described = not family.template_signs
        if tokens or is_described or marker in self._model.template:
            return tuple(self.punctuation.get(part, part) for part in parts)
        return ()


def _find_thoughts(
    family: Family, model: Checkpoint, spell: _Speller, described: ThoughtMarkers | None
) -> ThoughtMarkers | None:
    """A fine-tune may think in another family's markers."""
    if Role.CHANNEL in family.markers:
        return None  # its channels say what is a thought
    if described:
        # Gemma's description takes the label for a part of the marker.
        is_channel = described.open.startswith(THOUGHT_CHANNEL.open)
        return THOUGHT_CHANNEL if is_channel else described

    def evidence(pair: ThoughtMarkers) -> tuple[bool, bool]:
        spellings = [spell(pair.open), spell(pair.close)]
        has_tokens = all(any(isinstance(x, int) for x in each) for each in spellings)
        return has_tokens, pair.open in model.template

    pairs = filter(None, (THINK_TAGS, THOUGHT_CHANNEL, family.thoughts))
    best = max(pairs, key=evidence)
    return best if any(evidence(best)) else None


def _known_ids(names: Iterable[str], model: Checkpoint) -> dict[str, int]:
    ids = {name: model.id_of(name) for name in names}
    return {name: token for name, token in ids.items() if token is not None}


def _listed(texts: Iterable[str]) -> str:
    return ", ".join(text.strip() for text in texts)
