"""Reads a grammar in any of the notations that clients send."""

from drystream.core.expressions import NOTHING, Expression
from drystream.core.messages import Grammar
from drystream.resolver.grammar.reading.gbnf import read_gbnf
from drystream.resolver.grammar.reading.lark import read_lark
from drystream.resolver.grammar.reading.regex import read_regex
from drystream.resolver.grammar.writing.rewrites import without_loops_in_loops


def read_grammar(grammar: Grammar, vocabulary_size: int = 0) -> Expression:
    """Raises ValueError. Only GBNF can name a token of the vocabulary."""
    if grammar.syntax == "gbnf":
        expression = read_gbnf(grammar.text, vocabulary_size)
    elif grammar.syntax == "lark":
        expression = read_lark(grammar.text)
    else:
        expression = read_regex(grammar.text)
    if expression is NOTHING:
        raise ValueError("no text can match the grammar")
    return without_loops_in_loops(expression)
