"""Finds what a `$ref` points to, by pointer, by anchor or by ID."""

from typing import Any
from urllib.parse import unquote

from drystream.core.messages import Json
from drystream.resolver.json_schema.keywords import subschemas

_NAME_PREFIXES = {"id": "", "$id": "", "$anchor": "#"}
"""The keywords that name a schema, and what a `$ref` puts before such a name."""


class ReferenceIndex:
    def __init__(self, root: Json) -> None:
        self._named: dict[str, Json] = {"": root}
        for schema in subschemas(root):
            for keyword, prefix in _NAME_PREFIXES.items():
                if isinstance(schema.get(keyword), str):
                    name = prefix + schema[keyword].removesuffix("#")
                    self._named.setdefault(name, schema)

    def target(self, reference: object) -> Json | None:
        """The schema that is referred to, or None if it is not in this document."""
        if not isinstance(reference, str):
            return None
        if reference in self._named:
            return self._named[reference]
        document, _, fragment = reference.partition("#")
        if document not in self._named:
            return None
        if fragment and not fragment.startswith("/"):
            return self._named.get(f"#{fragment}")

        found: Any = self._named[document]
        for step in unquote(fragment).split("/")[1:]:
            key = step.replace("~1", "/").replace("~0", "~")
            found = _child(found, key)
        if found is True:
            return {}
        if isinstance(found, dict):
            return found
        return None


def _child(holder: Any, key: str) -> Any:
    if isinstance(holder, dict):
        return holder.get(key)
    try:
        return holder[int(key)]
    except (TypeError, ValueError, IndexError):
        return None
