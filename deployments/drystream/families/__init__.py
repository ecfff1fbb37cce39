"""Model families. To add one, add a module here that defines `FAMILY`."""

import importlib
import pkgutil

from drystream.families._base import QUOTE, THOUGHT_PAIRS, Family, Role

FAMILIES: dict[str, Family] = {
    family.name: family
    for family in (
        importlib.import_module(f"{__name__}.{module.name}").FAMILY
        for module in pkgutil.iter_modules(__path__)
        if not module.name.startswith("_")
    )
}

__all__ = ["FAMILIES", "QUOTE", "THOUGHT_PAIRS", "Family", "Role"]
