"""Has xgrammar read a schema or a GBNF grammar, and takes over the rules that it makes of it."""

import json
import sys
from collections import defaultdict
from enum import IntEnum
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from drystream.messages import Json
from drystream.resolver.grammar.expressions import (
    EMPTY,
    Expression,
    character,
    choice,
    complement,
    repeat,
    sequence,
    text,
    token,
)
from drystream.resolver.grammar.loops import Rules
from drystream.resolver.grammar.pattern import read_pattern, without_counts
from drystream.resolver.grammar.schemas import subschemas

_NO_ATTRIBUTES = [-1, -1, "", False, None]
_LAST_STAND_IN = 0x10FFFD


class _Kind(IntEnum):
    """How xgrammar numbers its kinds of expression."""

    BYTES = 0
    CLASS = 1
    CLASS_STAR = 2
    EMPTY = 3
    RULE = 4
    SEQUENCE = 5
    CHOICE = 6
    FREE_TEXT = 7
    REPEAT = 8
    TOKEN = 9
    ANY_OTHER_TOKEN = 10
    PATTERN = 12


@cache
def load_xgrammar() -> Any:
    """Its `Grammar`, from the native library alone. The package would import torch, at six seconds and 400 MB."""
    sys.modules["torch"] = None  # type: ignore[assignment]
    import tvm_ffi

    package = find_spec("xgrammar")
    assert package
    assert package.origin
    library = tvm_ffi.load_module(
        str(Path(package.origin).with_name("libxgrammar_bindings.so"))
    )
    grammar = type("Grammar", (tvm_ffi.Object,), {"library": library})
    return tvm_ffi.register_object("xgrammar.tvm_ffi_binding.Grammar")(grammar)


def read_format(part: Json, vocabulary_size: int) -> Expression:
    """A schema, a GBNF grammar or a pattern, as a structural tag holds it. Raises ValueError."""
    set_aside = _set_counted_patterns_aside(part.get("json_schema"))
    return _Reader(_parsed_format(part), vocabulary_size, set_aside).root()


def _parsed_format(part: Json) -> Json:
    return _parsed(
        "from_structural_tag", json.dumps({"type": "structural_tag", "format": part})
    )


def _parsed(constructor: str, *arguments: object) -> Json:
    try:
        grammar = getattr(load_xgrammar(), constructor)(*arguments)
    except Exception as error:  # its errors share no narrower class
        first_line = str(error).strip().partition("\n")[0]
        without_source_line = first_line.rpartition(".cc:")[2].lstrip("0123456789: ")
        raise ValueError(without_source_line) from None
    return dict(json.loads(grammar.serialize_json()))


def _set_counted_patterns_aside(root: Any) -> dict[str, str]:
    """Puts a private-use character in the place of each, and returns what those stand for.

    Merely to read `.{0,5000}`, xgrammar builds an automaton, which takes it half a minute.
    """
    set_aside: dict[str, str] = {}
    references = " ".join(str(schema.get("$ref")) for schema in subschemas(root))

    def stand_in(pattern: Any) -> Any:
        if (
            not isinstance(pattern, str)
            or without_counts(pattern) == pattern
            or pattern in references
        ):
            return pattern
        code_point = _LAST_STAND_IN - len(set_aside)
        escaped = rf"\u{{{code_point:x}}}"
        set_aside[chr(code_point)] = set_aside[escaped] = pattern
        return escaped

    for schema in subschemas(root):
        if "pattern" in schema:
            schema["pattern"] = stand_in(schema["pattern"])
        if isinstance(by_pattern := schema.get("patternProperties"), dict):
            schema["patternProperties"] = {
                stand_in(pattern): value for pattern, value in by_pattern.items()
            }
    return set_aside


def _raw_pattern(pattern: str) -> Expression:
    return _Reader(_parsed("from_regex", pattern, False), 0, {}).root()


def _json_string_pattern(pattern: str) -> Expression:
    """xgrammar has two dialects of patterns. A cheap relative shows which one it takes this for."""
    schema = {"type": "string", "pattern": without_counts(pattern)}
    relative = _parsed_format({"type": "json_schema", "json_schema": schema})
    kinds = {
        relative["grammar_expr_data"][start]
        for start in relative["grammar_expr_indptr"]
    }
    if _Kind.PATTERN in kinds:
        return read_pattern(pattern, in_json_string=True)
    return _raw_pattern(pattern)


class _Reader:
    def __init__(
        self, grammar: Json, vocabulary_size: int, set_aside: dict[str, str]
    ) -> None:
        self._grammar = grammar
        self._vocabulary_size = vocabulary_size
        self._set_aside = set_aside
        self._rules = Rules([rule[0] for rule in grammar["rules"]], self._body)

    def root(self) -> Expression:
        return self._rules[self._grammar["root_rule_id"]]

    def _body(self, rule: int) -> Expression:
        # A lookahead is only a hint to xgrammar's compiler.
        name, body, _lookahead, _is_exact, *attributes = self._grammar["rules"][rule]
        if attributes != _NO_ATTRIBUTES:
            raise ValueError(f"the rule {name} has attributes, which are not GBNF")
        return self._expression(body)

    def _fields(self, number: int) -> list[int]:
        data = self._grammar["grammar_expr_data"]
        start = self._grammar["grammar_expr_indptr"][number]
        kind, length = data[start : start + 2]
        return [kind, *data[start + 2 : start + 2 + length]]

    def _expression(self, number: int) -> Expression:
        match self._fields(number):
            case [_Kind.EMPTY]:
                return EMPTY
            case [_Kind.BYTES, *encoded]:
                written = _decoded(encoded)
                if pattern := self._set_aside.get(written):
                    return _raw_pattern(pattern)
                return text(written)
            case [_Kind.CLASS, negated, *bounds]:
                return _character_class(negated, bounds)
            case [_Kind.CLASS_STAR, negated, *bounds]:
                return repeat(_character_class(negated, bounds))
            case [_Kind.RULE, rule]:
                return self._rules[rule]
            case [_Kind.SEQUENCE, *items]:
                return sequence(*[self._expression(item) for item in items])
            case [_Kind.CHOICE, *options]:
                return choice(*[self._expression(option) for option in options])
            case [_Kind.REPEAT, rule, least, most]:
                return repeat(self._rules[rule], least, None if most < 0 else most)
            case [_Kind.TOKEN | _Kind.ANY_OTHER_TOKEN as kind, *ids]:
                if not ids or max(ids) >= self._vocabulary_size:
                    raise ValueError(
                        f"the token IDs {ids} are not all in the vocabulary"
                    )
                return token(ids, negated=kind == _Kind.ANY_OTHER_TOKEN)
            case [_Kind.PATTERN, in_json_string, *encoded]:
                written = _decoded(encoded)
                if pattern := self._set_aside.get(written):
                    return _json_string_pattern(pattern)
                return read_pattern(written, bool(in_json_string))
            case [_Kind.FREE_TEXT, _loops, excluded]:
                literals = [
                    self._fields(each)[1:] for each in self._fields(excluded)[1:]
                ]
                return _text_without([_decoded(each) for each in literals])
        raise ValueError("it uses a macro of xgrammar's, which is not GBNF")


def _decoded(encoded: list[int]) -> str:
    """A stray byte becomes a surrogate, which matches nothing.

    xgrammar has them only where it spells out a declared key, beside a class that has the whole character.
    """
    return bytes(each % 256 for each in encoded).decode(errors="surrogateescape")


def _character_class(negated: int, bounds: list[int]) -> Expression:
    ranges = list(zip(bounds[::2], bounds[1::2], strict=True))
    return character(complement(ranges) if negated else ranges)


def _text_without(excluded: list[str]) -> Expression:
    """Any text that holds none of these. There is a rule for each beginning of one that a text can end in."""
    beginnings = sorted(
        {"", *(each[:length] for each in excluded for length in range(len(each)))}
    )
    letters = {letter: (ord(letter), ord(letter)) for letter in "".join(excluded)}

    def body(state: int) -> Expression:
        steps = defaultdict(list, {0: complement(letters.values())})
        for letter, span in letters.items():
            seen = beginnings[state] + letter
            if not seen.endswith(tuple(excluded)):
                longest = max(filter(seen.endswith, beginnings), key=len)
                steps[beginnings.index(longest)].append(span)
        return choice(
            EMPTY,
            *[
                sequence(character(ranges), rules[target])
                for target, ranges in steps.items()
            ],
        )

    rules = Rules(beginnings, body)
    return rules[0]
