"""Model families.

Each can be detected, parses a reply's token IDs into segments, and gives a grammar. No
other package names a marker. To add a family, describe it as a `MarkedFamily` in
`models/`, and list it in `registry.py`.
"""

from drystream.families.common.forms.form import ArgumentTags
from drystream.families.common.segments import ParserSettings, Role
from drystream.families.detection import Checkpoint, find_markers, shipped_template
from drystream.families.family import Family, PromptEnd, ReplyShape
from drystream.families.markers import Boundaries, Markers
from drystream.families.registry import FAMILY_NAMES, families

__all__ = [
    "FAMILY_NAMES",
    "ArgumentTags",
    "Boundaries",
    "Checkpoint",
    "Family",
    "Markers",
    "ParserSettings",
    "PromptEnd",
    "ReplyShape",
    "Role",
    "families",
    "find_markers",
    "shipped_template",
]
