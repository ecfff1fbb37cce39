"""The grammar of a Gemma 4 call's arguments, for which xgrammar has no style."""

import json
from typing import Any

from drystream.families.common.calls.parameters import referred_schema
from drystream.families.common.segments import Json

_TYPE_RULES = ("string", "integer", "number", "boolean", "null", "object")
_NOTHING = '""'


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
            "value ::= string | number | boolean | null | object"
            ' | "[" (value ("," value)*)? "]"',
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
            constants = schema.get("enum") or [schema["const"]]
            return _either([self._constant(value) for value in constants])
        options = schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf")
        # Beside properties, the options only say which of them are required.
        if options and "properties" not in schema:
            return _either([self._value(option) for option in options])
        kinds = schema.get("type", _implied_type(schema))
        if not isinstance(kinds, list):
            kinds = [kinds]
        return _either([self._of_type(kind, schema) for kind in kinds])

    def _of_type(self, kind: object, schema: Json) -> str:
        if kind == "array" and isinstance(schema.get("prefixItems"), list):
            return f'"[" {self._tuple_entries(schema)} "]"'
        if kind == "array":
            item = self._rule(self._value(schema.get("items")))
            items = f'({item} ("," {item})*)'
            if not schema.get("minItems"):
                items += "?"
            return f'"[" {items} "]"'
        if kind == "object" and not _has_free_keys(schema):
            return f'"{{" {self._members(schema)} "}}"'
        if kind in _TYPE_RULES:
            return str(kind)
        return "value"

    def _tuple_entries(self, schema: Json) -> str:
        """A tuple's entries, built from the last.

        As in xgrammar, a tuple may stop early, and has more only if `items` says so.
        """
        entries = [self._tuple_entry(entry) for entry in schema["prefixItems"]]
        rest = _NOTHING
        if schema.get("items", False) is not False:
            item = self._rule(self._value(schema["items"]))
            rest = f'("," {item})*'
            if not entries:
                entries = [item]
        fewest = schema.get("minItems")
        for index, entry in reversed(list(enumerate(entries))):
            if index:
                entry = f'"," {entry}'
            if isinstance(fewest, int) and index < fewest:
                rest = self._rule(f"({entry} {rest})")
            else:
                rest = self._rule(f"({entry} {rest})?")
        return rest

    def _tuple_entry(self, schema: Any) -> str:
        """An invalid schema allows any value, and leaves no rule or reference."""
        rule_count = len(self._rules)
        reference_count = len(self._references)
        try:
            return self._value(schema)
        except (TypeError, LookupError, AttributeError):
            del self._rules[rule_count:]
            while len(self._references) > reference_count:
                self._references.popitem()
            return "value"

    def _members(self, schema: Json) -> str:
        """An object's members in the template's sorted order, built from the last.

        `first` is the members from this one on if none came before, and `later` is the
        same if one did.
        """
        properties = schema.get("properties", {})
        first = _NOTHING
        later = _NOTHING
        for key in sorted(properties, key=str.lower, reverse=True):
            value = self._value(properties[key])
            member = self._rule(f"{_text(key + ':')} {value}")
            if key in schema.get("required", []):
                first = self._rule(f"{member} {later}")
                later = self._rule(f'("," {member}) {later}')
            else:
                first = self._rule(f"{member} {later} | {first}")
                later = self._rule(f'("," {member})? {later}')
        return first

    def _constant(self, value: Any) -> str:
        if isinstance(value, str):
            return f"{self._quote} {_text(value)} {self._quote}"
        if isinstance(value, dict | list):
            return "value"
        return _text(json.dumps(value))

    def _reference(self, schema: Json) -> str:
        path = schema["$ref"]
        if path not in self._references:
            # The name comes first, since the body may refer to it.
            name = f"reference{len(self._references)}"
            self._references[path] = name
            body = self._value(referred_schema(schema, self._root))
            self._rules.append(f"{name} ::= {body}")
        return self._references[path]

    def _rule(self, body: str) -> str:
        name = f"rule{len(self._rules)}"
        self._rules.append(f"{name} ::= {body}")
        return name


def _has_free_keys(schema: Json) -> bool:
    if schema.get("properties"):
        return False
    if "additionalProperties" in schema:
        return schema["additionalProperties"] is not False
    return "properties" not in schema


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
