"""The grammar of a Gemma 4 call's arguments, for which xgrammar has no style."""

import json
from typing import Any

from drystream.families.calls.schemas import referred_schema
from drystream.families.segments import Json


class ArgumentGrammar:
    """A JSON schema's types, enums and required keys, as EBNF over the call syntax."""

    def __init__(self, root: Json, quote_id: int) -> None:
        self._root = root
        self._quote = f"Token({quote_id})"
        self._references: dict[str, str] = {}
        self._rules = [
            f"string ::= {self._quote} ExcludeToken({quote_id})* {self._quote}",
            'integer ::= "-"? ("0" | [1-9] [0-9]{0,17})',
            'number ::= integer ("." [0-9]{1,17})? ([eE] [+-]? [0-9]{1,2})?',
            'boolean ::= "true" | "false"',
            'null ::= "null"',
            'member ::= [a-zA-Z0-9_.-]+ ":" value',
            'object ::= "{" (member ("," member)*)? "}"',
            'value ::= string | number | boolean | null | object | "[" (value ("," value)*)? "]"',
        ]

    def ebnf(self) -> str:
        root = self._value({"type": "object"} | self._root)
        return "\n".join([f"root ::= {root}", *self._rules])

    def _value(self, schema: Any) -> str:
        if not isinstance(schema, dict):
            return "value"
        if "$ref" in schema:
            return self._reference(schema)
        if "const" in schema or schema.get("enum"):
            return _either(
                [
                    self._constant(value)
                    for value in schema.get("enum") or [schema["const"]]
                ]
            )
        options = schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf")
        if (
            options and "properties" not in schema
        ):  # beside properties, they only say which are required
            return _either([self._value(option) for option in options])
        kind = schema.get("type", _implied_type(schema))
        return _either(
            [
                self._of_type(name, schema)
                for name in (kind if isinstance(kind, list) else [kind])
            ]
        )

    def _of_type(self, kind: object, schema: Json) -> str:
        if kind == "array" and isinstance(schema.get("prefixItems"), list):
            return f'"[" {self._entries(schema)} "]"'
        if kind == "array":
            item = self._rule(self._value(schema.get("items")))
            return (
                f'"[" ({item} ("," {item})*){"" if schema.get("minItems") else "?"} "]"'
            )
        is_map = (
            not schema.get("properties")
            and schema.get("additionalProperties", "properties" not in schema)
            is not False
        )
        if kind == "object" and not is_map:
            return f'"{{" {self._members(schema)} "}}"'
        return (
            str(kind)
            if kind in ("string", "integer", "number", "boolean", "null", "object")
            else "value"
        )

    def _entries(self, schema: Json) -> str:
        """A tuple's, built from the last. As in xgrammar, it may stop early, and has more only if `items` says so."""
        entries = [self._entry(entry) for entry in schema["prefixItems"]]
        rest = '""'
        if schema.get("items", False) is not False:
            item = self._rule(self._value(schema["items"]))
            rest = f'("," {item})*'
            entries = entries or [item]
        least = schema.get("minItems")
        for index, entry in reversed(list(enumerate(entries))):
            comma = '"," ' if index else ""
            is_required = isinstance(least, int) and index < least
            rest = self._rule(f"({comma}{entry} {rest}){'' if is_required else '?'}")
        return rest

    def _entry(self, schema: Any) -> str:
        """One that is no valid schema allows any value, and leaves no rule or reference behind."""
        rules, references = len(self._rules), len(self._references)
        try:
            return self._value(schema)
        except (TypeError, LookupError, AttributeError):
            del self._rules[rules:]
            while len(self._references) > references:
                self._references.popitem()
            return "value"

    def _members(self, schema: Json) -> str:
        """Keys in the template's sorted order. Built from the last: `first` opens the list, `later` goes on."""
        first = later = '""'
        for key in sorted(schema.get("properties", {}), key=str.lower, reverse=True):
            member = self._rule(
                f"{_text(key + ':')} {self._value(schema['properties'][key])}"
            )
            optional = key not in schema.get("required", [])
            first = self._rule(
                f"{member} {later}" + (f" | {first}" if optional else "")
            )
            later = self._rule(f'("," {member}){"?" if optional else ""} {later}')
        return first

    def _constant(self, value: Any) -> str:
        if isinstance(value, str):
            return f"{self._quote} {_text(value)} {self._quote}"
        return "value" if isinstance(value, dict | list) else _text(json.dumps(value))

    def _reference(self, schema: Json) -> str:
        path = schema["$ref"]
        if path not in self._references:
            name = self._references[path] = f"reference{len(self._references)}"
            body = self._value(referred_schema(schema, self._root))
            self._rules.append(f"{name} ::= {body}")
        return self._references[path]

    def _rule(self, body: str) -> str:
        name = f"rule{len(self._rules)}"
        self._rules.append(f"{name} ::= {body}")
        return name


def _implied_type(schema: Json) -> str | None:
    if "properties" in schema:
        return "object"
    if "prefixItems" in schema:
        return "array"
    return None


def _either(options: list[str]) -> str:
    return f"({' | '.join(options)})"


def _text(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
