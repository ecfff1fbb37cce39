"""How much work llguidance may do for one grammar.

The resolver checks a grammar with the same limits that the engine uses.
"""

from llguidance import LLParserLimits

STACK_BYTES = 2**26
"""The stack for building a matcher, which recurses once for each key of an object."""


def parser_limits() -> LLParserLimits:
    """Limits that bound one step to about a quarter of a second.

    They are wider than llguidance's defaults, which refuse large schemas.
    """
    return LLParserLimits(
        max_items_in_row=50_000,
        initial_lexer_fuel=20_000_000,
        step_lexer_fuel=4_000_000,
        step_max_items=5_000_000,
        verbose_errors=False,
    )
