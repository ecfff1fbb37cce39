"""Model families.

Each can be detected, parses a reply's token IDs into segments, and gives a grammar. No
other package names a marker. To add a family, write a subclass of `MarkedFamily` in
`models/`, and list it in `registry.py`.
"""

from drystream.families.common.segments import ParserSettings, Role
from drystream.families.detection import find_markers
from drystream.families.family import (
    ArgumentTags,
    Boundaries,
    Markers,
    PromptEnd,
    ReplyShape,
)
from drystream.families.registry import FAMILIES, FAMILY_NAMES

__all__ = [
    "FAMILIES",
    "FAMILY_NAMES",
    "ArgumentTags",
    "Boundaries",
    "Markers",
    "ParserSettings",
    "PromptEnd",
    "ReplyShape",
    "Role",
    "find_markers",
]
