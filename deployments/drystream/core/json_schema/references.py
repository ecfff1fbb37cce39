"""Finds what a `$ref` points to, by pointer, by anchor or by ID."""

from collections import Counter
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urljoin

from drystream.core.json_schema.drafts import DEFINITIONS, SCHEMA_MAPS, Json

_DATA_KEYWORDS = {"const", "enum", "default", "examples"}


class ReferenceIndex:
    """Knows a document's schemas by their identity."""

    def __init__(self, root: Json) -> None:
        self._root = root
        self._named: dict[tuple[str, str], Json] = {("", ""): root}
        """By address and anchor."""
        self._bases: dict[int, str] = {}
        self.dynamic_anchors: Counter[str] = Counter()

    def _add(self, schema: Any, base: str) -> None:
        """A `$ref` can point anywhere, so unknown keywords are searched too."""
        if isinstance(schema, list):
            for each in schema:
                self._add(each, base)
        if not isinstance(schema, dict):
            return
        own_id = schema.get("$id", schema.get("id"))
        if isinstance(own_id, str):
            base, anchor = _address_and_fragment(base, own_id)
            self._named.setdefault((base, ""), schema)
            self._named.setdefault((base, anchor), schema)
        for keyword in schema.keys() & {"$anchor", "$dynamicAnchor"}:
            self._named.setdefault((base, str(schema[keyword])), schema)
        for keyword in schema.keys() & {"$dynamicAnchor", "$recursiveAnchor"}:
            self.dynamic_anchors[str(schema[keyword])] += 1
        self._bases[id(schema)] = base
        for keyword, value in schema.items():
            if keyword in (*SCHEMA_MAPS, *DEFINITIONS) and isinstance(value, dict):
                self._add(list(value.values()), base)
            elif keyword not in _DATA_KEYWORDS:
                self._add(value, base)

    def target(self, holder: Json, keyword: str = "$ref") -> Any:
        """What `holder` refers to, or None if that is not in this document."""
        reference = holder.get(keyword)
        if not isinstance(reference, str):
            return None
        if not self._bases:  # most schemas have no reference, and need no index
            self._add(self._root, base="")
        found = self._find(self._bases.get(id(holder), ""), reference)
        if found is None:
            # Generators give each subschema an ID, and still point from the root.
            return self._find("", reference)
        return found

    def _find(self, base: str, reference: str) -> Any:
        address, fragment = _address_and_fragment(base, reference)
        if not fragment.startswith("/"):
            return self._named.get((address, fragment))
        found: Any = self._named.get((address, ""))
        for step in unquote(fragment).split("/")[1:]:
            key = step.replace("~1", "/").replace("~0", "~")
            found = _child(found, key)
        return found


def _address_and_fragment(base: str, reference: str) -> tuple[str, str]:
    address, _, fragment = reference.partition("#")
    with suppress(ValueError):  # what is no URI is only a name
        address = urljoin(base, address)
    return address, fragment


def _child(holder: Any, key: str) -> Any:
    if isinstance(holder, list):
        holder = {str(index): entry for index, entry in enumerate(holder)}
    return holder.get(key) if isinstance(holder, dict) else None
