"""Which family a model belongs to, and the token IDs of its markers."""

from dataclasses import dataclass, field

from drystream.families import FAMILIES, THOUGHT_PAIRS, Family, Role
from drystream.resolver.vocabulary import Vocabulary

_THOUGHT = (Role.THOUGHT_OPEN, Role.THOUGHT_CLOSE)
_CALL = (Role.CALL_OPEN, Role.CALL_CLOSE)


@dataclass(frozen=True)
class Markers:
    family: Family | None = None
    ids: dict[Role, int] = field(default_factory=dict)
    thought_label: bytes = b""
    missing: list[str] = field(default_factory=list)
    """Declared by the family, but not in the vocabulary."""

    @property
    def can_call_tools(self) -> bool:
        needed = {*_CALL, Role.QUOTE} & self.family.markers.keys() if self.family else set()
        return bool(needed) and needed <= self.ids.keys()


def find_markers(vocabulary: Vocabulary, template: str) -> Markers:
    def known(*names: str) -> bool:
        return all(vocabulary.id_of(name) is not None for name in names)

    def evidence(family: Family) -> tuple[int, int, int]:
        signs = len(family.template_signs)
        in_template = all(sign in template for sign in family.template_signs)
        return signs * in_template, sum(map(known, family.markers.values())), -signs

    family = max(FAMILIES.values(), key=evidence)
    if not any(evidence(family)[:2]):
        return Markers()

    names = {role: name for role, name in family.markers.items() if role not in _THOUGHT}
    if not known(*(family.markers[role] for role in _CALL)):
        names = {role: name for role, name in names.items() if role not in _CALL}
    own_pair = tuple(family.markers[role] for role in _THOUGHT if role in family.markers)
    pair = next((pair for pair in (*THOUGHT_PAIRS, own_pair) if pair and known(*pair)), ())
    names.update(zip(_THOUGHT, pair, strict=False))
    label = next((f.thought_label for f in FAMILIES.values() if f.markers.get(Role.THOUGHT_OPEN) in pair[:1]), "")
    return Markers(
        family=family,
        ids={role: token for role in Role if role in names and (token := vocabulary.id_of(names[role])) is not None},
        thought_label=label.encode(),
        missing=[name for name in family.markers.values() if not known(name)],
    )
