"""Finds what a `$ref` points to, by pointer, by anchor or by ID."""

from typing import Any
from urllib.parse import unquote

from drystream.messages import Json
from drystream.resolver.grammar.schemas import subschemas


class References:
    def __init__(self, root: Json) -> None:
        self._named: dict[str, Json] = {"": root}
        for schema in subschemas(root):
            for keyword, prefix in (("id", ""), ("$id", ""), ("$anchor", "#")):
                if isinstance(schema.get(keyword), str):
                    self._named.setdefault(
                        prefix + schema[keyword].removesuffix("#"), schema
                    )

    def target(self, reference: object) -> Json | None:
        """None if it is not in this document."""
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
            found = _child(found, step.replace("~1", "/").replace("~0", "~"))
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
