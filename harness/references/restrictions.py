"""Tells whether a valid instance breaks one of the two stated restrictions.

It shares no code with the mask, and when in doubt it says no.
"""

import re
from urllib.parse import unquote

_ASK_FOR_KEYS = ("additionalProperties", "unevaluatedProperties", "propertyNames")


def breaks_a_restriction(instance, root, allows_other_keys=False):
    """Its keys are out of order, or it has one that the schema does not ask for."""

    def breaks(value, schemas):
        parts = _parts(schemas, root)
        if isinstance(value, list):
            return any(
                breaks(item, [_of_item(part, index) for part in parts])
                for index, item in enumerate(value)
            )
        if not isinstance(value, dict):
            return False
        listings = [
            list(part["properties"]) for part in parts if part.get("properties")
        ]
        declared = {key for keys in listings for key in keys}
        others = [key for key in value if key not in declared]
        is_closed = declared and not allows_other_keys
        if is_closed and not all(_is_asked_for(key, parts) for key in others):
            return True
        if list(value)[len(value) - len(others) :] != others:
            return True
        if listings and not any(_is_in_order(value, keys) for keys in listings):
            return True
        return any(
            breaks(entry, [each for part in parts for each in _of_key(part, key)])
            for key, entry in value.items()
        )

    return breaks(instance, [root])


def _parts(schemas, root):
    """These, and all that they are made of."""
    found = {}
    pending = list(schemas)
    while pending:
        part = pending.pop()
        if isinstance(part, dict) and id(part) not in found:
            found[id(part)] = part
            pending += [_target(part.get("$ref"), root), part.get("then")]
            for keyword in ("allOf", "anyOf", "oneOf"):
                pending += part.get(keyword, [])
    return list(found.values())


def _target(reference, root):
    if not str(reference).startswith("#"):
        return None
    for step in unquote(reference).split("/")[1:]:
        root = root.get(step) if isinstance(root, dict) else None
    return root


def _of_item(part, index):
    items = part.get("items")
    entries = items if isinstance(items, list) else part.get("prefixItems", [])
    return entries[index] if index < len(entries) else items


def _of_key(part, key):
    declared = part.get("properties", {})
    own = [declared[key]] if key in declared else []
    return own + _by_pattern(part, key) or [part.get("additionalProperties")]


def _by_pattern(part, key):
    patterns = part.get("patternProperties", {})
    return [
        patterns[each] for each in patterns if r"\p" in each or re.search(each, key)
    ]


def _is_asked_for(key, parts):
    return any(
        key in part.get("required", [])
        or _by_pattern(part, key)
        or any(part.get(keyword, False) is not False for keyword in _ASK_FOR_KEYS)
        for part in parts
    )


def _is_in_order(value, keys):
    return [key for key in value if key in keys] == [
        key for key in keys if key in value
    ]
