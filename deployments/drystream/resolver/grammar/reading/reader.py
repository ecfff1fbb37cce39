"""Has xgrammar read a schema or a GBNF grammar, and makes expressions of its rules."""

from collections import defaultdict
from enum import IntEnum
from typing import Any

from drystream.core.messages import Json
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
from drystream.resolver.grammar.reading.loops import RuleTable
from drystream.resolver.grammar.reading.pattern import read_pattern, without_counts
from drystream.resolver.grammar.reading.xgrammar_library import (
    parse_format,
    parse_regex,
)
from drystream.resolver.json_schema.keywords import subschemas

_NO_ATTRIBUTES = [-1, -1, "", False, None]
_LAST_STAND_IN = 0x10FFFD


class _ExpressionKind(IntEnum):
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


def read_format(part: Json, vocabulary_size: int) -> Expression:
    """Reads a schema, a GBNF grammar or a pattern, as a structural tag holds it.

    Raises ValueError.
    """
    set_aside = _set_counted_patterns_aside(part.get("json_schema"))
    return _GrammarReader(parse_format(part), vocabulary_size, set_aside).root()


def _set_counted_patterns_aside(root: Any) -> dict[str, str]:
    """Replaces each pattern that has a count with a private-use character.

    Merely to read `.{0,5000}`, xgrammar builds an automaton, which takes it half a
    minute. The result maps each stand-in, plain and escaped, to its pattern.
    """
    set_aside: dict[str, str] = {}
    references = " ".join(str(schema.get("$ref")) for schema in subschemas(root))

    def stand_in(pattern: Any) -> Any:
        if not isinstance(pattern, str) or without_counts(pattern) == pattern:
            return pattern
        if pattern in references:  # a pointer may lead through it
            return pattern
        code_point = _LAST_STAND_IN - len(set_aside)
        escaped = rf"\u{{{code_point:x}}}"
        set_aside[chr(code_point)] = pattern
        set_aside[escaped] = pattern
        return escaped

    for schema in subschemas(root):
        if "pattern" in schema:
            schema["pattern"] = stand_in(schema["pattern"])
        by_pattern = schema.get("patternProperties")
        if isinstance(by_pattern, dict):
            schema["patternProperties"] = {
                stand_in(pattern): value for pattern, value in by_pattern.items()
            }
    return set_aside


def _raw_pattern(pattern: str) -> Expression:
    return _GrammarReader(parse_regex(pattern), vocabulary_size=0, set_aside={}).root()


def _json_string_pattern(pattern: str) -> Expression:
    """Reads the pattern in whichever of its two dialects xgrammar would choose.

    The same pattern without counts is cheap to parse, and shows which that is.
    """
    schema = {"type": "string", "pattern": without_counts(pattern)}
    probe = parse_format({"type": "json_schema", "json_schema": schema})
    data = probe["grammar_expr_data"]
    kinds = {data[start] for start in probe["grammar_expr_indptr"]}
    if _ExpressionKind.PATTERN in kinds:
        return read_pattern(pattern, in_json_string=True)
    return _raw_pattern(pattern)


class _GrammarReader:
    """Makes expressions of a grammar that xgrammar has serialized."""

    def __init__(
        self, grammar: Json, vocabulary_size: int, set_aside: dict[str, str]
    ) -> None:
        self._grammar = grammar
        self._vocabulary_size = vocabulary_size
        self._set_aside = set_aside
        names = [rule[0] for rule in grammar["rules"]]
        self._rules = RuleTable(names, self._body)

    def root(self) -> Expression:
        return self._rules[self._grammar["root_rule_id"]]

    def _body(self, rule: int) -> Expression:
        # A lookahead is only a hint to xgrammar's compiler.
        name, body, _lookahead, _is_exact, *attributes = self._grammar["rules"][rule]
        if attributes != _NO_ATTRIBUTES:
            raise ValueError(f"the rule {name} has attributes, which are not GBNF")
        return self._expression(body)

    def _fields(self, number: int) -> list[int]:
        """The kind of an expression, followed by its data."""
        data = self._grammar["grammar_expr_data"]
        start = self._grammar["grammar_expr_indptr"][number]
        kind, length = data[start : start + 2]
        return [kind, *data[start + 2 : start + 2 + length]]

    def _expression(self, number: int) -> Expression:
        match self._fields(number):
            case [_ExpressionKind.EMPTY]:
                return EMPTY
            case [_ExpressionKind.BYTES, *encoded]:
                written = _decoded(encoded)
                if pattern := self._set_aside.get(written):
                    return _raw_pattern(pattern)
                return text(written)
            case [_ExpressionKind.CLASS, negated, *bounds]:
                return _character_class(negated, bounds)
            case [_ExpressionKind.CLASS_STAR, negated, *bounds]:
                return repeat(_character_class(negated, bounds))
            case [_ExpressionKind.RULE, rule]:
                return self._rules[rule]
            case [_ExpressionKind.SEQUENCE, *items]:
                return sequence(*[self._expression(item) for item in items])
            case [_ExpressionKind.CHOICE, *options]:
                return choice(*[self._expression(option) for option in options])
            case [_ExpressionKind.REPEAT, rule, least, most]:
                if most < 0:
                    return repeat(self._rules[rule], least)
                return repeat(self._rules[rule], least, most)
            case [_ExpressionKind.TOKEN, *ids]:
                self._check_token_ids(ids)
                return token(ids, negated=False)
            case [_ExpressionKind.ANY_OTHER_TOKEN, *ids]:
                self._check_token_ids(ids)
                return token(ids, negated=True)
            case [_ExpressionKind.PATTERN, in_json_string, *encoded]:
                written = _decoded(encoded)
                if pattern := self._set_aside.get(written):
                    return _json_string_pattern(pattern)
                return read_pattern(written, bool(in_json_string))
            case [_ExpressionKind.FREE_TEXT, _loops, excluded]:
                return _text_without(self._literals(excluded))
        raise ValueError("it uses a macro of xgrammar's, which is not GBNF")

    def _check_token_ids(self, ids: list[int]) -> None:
        if not ids or max(ids) >= self._vocabulary_size:
            raise ValueError(f"the token IDs {ids} are not all in the vocabulary")

    def _literals(self, number: int) -> list[str]:
        """The texts of an expression that lists literals."""
        literals = []
        for member in self._fields(number)[1:]:
            encoded = self._fields(member)[1:]
            literals.append(_decoded(encoded))
        return literals


def _decoded(encoded: list[int]) -> str:
    """A stray byte becomes a surrogate, which matches nothing.

    xgrammar has stray bytes only where it spells out a declared key, beside a class
    that has the whole character.
    """
    return bytes(byte % 256 for byte in encoded).decode(errors="surrogateescape")


def _character_class(negated: int, bounds: list[int]) -> Expression:
    ranges = list(zip(bounds[::2], bounds[1::2], strict=True))
    if negated:
        ranges = complement(ranges)
    return character(ranges)


def _text_without(excluded: list[str]) -> Expression:
    """Any text that holds none of these literals.

    Each proper prefix of a literal has a rule, for when the text so far ends in it.
    """
    distinct_prefixes = {""}
    for literal in excluded:
        distinct_prefixes.update(literal[:length] for length in range(len(literal)))
    prefixes = sorted(distinct_prefixes)
    letters = {letter: (ord(letter), ord(letter)) for letter in "".join(excluded)}

    def body(rule: int) -> Expression:
        # Any other character leads back to rule 0, which has the empty prefix.
        ranges_by_target = defaultdict(list, {0: complement(letters.values())})
        for letter, span in letters.items():
            ending = prefixes[rule] + letter
            if not ending.endswith(tuple(excluded)):
                longest = max(filter(ending.endswith, prefixes), key=len)
                ranges_by_target[prefixes.index(longest)].append(span)
        options: list[Expression] = [EMPTY]
        for target, ranges in ranges_by_target.items():
            options.append(sequence(character(ranges), rules[target]))
        return choice(*options)

    rules = RuleTable(prefixes, body)
    return rules[0]
