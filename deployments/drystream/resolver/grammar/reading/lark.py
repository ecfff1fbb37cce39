"""Reads a client's Lark grammar, with the library of that name."""

from collections import defaultdict
from importlib.resources import files

from lark import LarkError
from lark.load_grammar import load_grammar

from drystream.core.expressions import Expression, choice, repeat, sequence
from drystream.errors import show
from drystream.resolver.grammar.reading.loops import RuleTable
from drystream.resolver.grammar.reading.regex import read_regex

# The library's own definition has a lookbehind.
_ESCAPED_STRING = r'%override ESCAPED_STRING: /"([^"\\\n]|\\.)*"/'


def read_lark(grammar: str) -> Expression:
    """Raises ValueError."""
    try:
        parsed, _ = load_grammar(grammar, "grammar", [_import_common], False)
        terminals, productions, ignored_names = parsed.compile(["start"], set())
    except (LarkError, AssertionError) as error:
        raise ValueError(str(error).strip().partition("\n")[0]) from None

    patterns = {each.name: read_regex(each.pattern.to_regexp()) for each in terminals}
    ignored = repeat(choice(*[patterns[name] for name in ignored_names]))
    options_of = defaultdict(list)
    for production in productions:
        names = [symbol.name for symbol in production.expansion]
        options_of[production.origin.name].append(names)

    def read_rule(name: str) -> Expression:
        if name in patterns:
            return sequence(ignored, patterns[name])
        if name not in options_of:
            raise ValueError(f"the rule {show(name)} is not defined")
        options = [[rules[each] for each in names] for names in options_of[name]]
        return choice(*[sequence(*items) for items in options])

    rules = RuleTable(read_rule)
    return sequence(rules["start"], ignored)


def _import_common(base: object, path: str) -> tuple[str, str]:
    """Any other import would read a file."""
    if path != "common.lark":
        raise ValueError(f"only common can be imported, and not {show(path)}")
    return path, files("lark.grammars").joinpath(path).read_text() + _ESCAPED_STRING
