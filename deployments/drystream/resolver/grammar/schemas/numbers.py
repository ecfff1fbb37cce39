"""The rules of numbers.

llguidance's own ranges have holes, such as `0.50` above 0 and `0.2` up to 0.25. A model
would have to add a digit there, and the changed number would be valid.
"""

import math
import re
from collections.abc import Iterator
from decimal import Decimal

from drystream.resolver.grammar.schemas.branches import Branch
from drystream.resolver.grammar.schemas.strings import demands_of, read_by_llguidance
from drystream.resolver.grammar.writing.lark import NOTHING, LarkWriter, any_of, in_turn
from drystream.resolver.json_schema.modern import NUMBER_KEYWORDS

_FRACTION = r"(\.[0-9]+)?"


def number(lark: LarkWriter, kind: str, branch: Branch) -> str:
    if read_by_llguidance(kind, demands_of(branch, NUMBER_KEYWORDS)) == NOTHING:
        return NOTHING
    low = max([-math.inf, *branch.each("minimum"), *branch.each("exclusiveMinimum")])
    high = min([math.inf, *branch.each("maximum"), *branch.each("exclusiveMaximum")])
    if branch.each("multipleOf"):
        return lark.rule(_multiples(kind, branch, low, high))

    demands = [f"/-?(0|[1-9][0-9]*){_FRACTION * (kind == 'number')}/"]
    if low > -math.inf:
        demands.append(_above(low, or_at=low not in branch.each("exclusiveMinimum")))
    if high < math.inf:
        at_is_out = high in branch.each("exclusiveMaximum")
        demands.append(f"~({_above(high, or_at=at_is_out)})")
    exponents = _with_exponents(low, high) if kind == "number" else ()
    return any_of([lark.terminal(demands), *exponents])


def _with_exponents(low: float, high: float) -> Iterator[str]:
    """Only the validator can tell whether one of these is in range."""
    for sign, near, far in (("", low, high), ("-", -high, -low)):
        mantissa = f"{sign}[0-9]{_FRACTION}"
        if near < 1e-3 and far > 0:
            yield f"/{mantissa}[eE]-[0-9]{{1,2}}/"
        if near < 1e6 < far:
            yield rf"/{mantissa}[eE]\+?[0-9]{{1,2}}/"


def _multiples(kind: str, branch: Branch, low: float, high: float) -> str:
    """llguidance's multiples have no sign. Whole bounds leave it no holes."""
    options = []
    for sign, near, far in (('""', low, high), ('"-"', -high, -low)):
        demands = [*demands_of(branch, ("multipleOf",)), {"minimum": int(max(near, 0))}]
        demands += [{"maximum": math.ceil(far)}] if far < math.inf else []
        options.append(in_turn(sign, read_by_llguidance(kind, demands)))
    return any_of(options if low < 0 else options[:1])


def _above(bound: float, or_at: bool) -> str:
    """A terminal that, of all decimals, matches those above the bound."""
    if bound < 0:
        return f'~("-" {_above(-bound, not or_at)})'
    whole, _, fraction = f"{abs(Decimal(str(bound))):f}".partition(".")
    fraction = fraction.rstrip("0")
    digits = f"{whole}.{fraction}"
    options = [f"[1-9][0-9]{{{len(whole)},}}{_FRACTION}"]
    for index, digit in enumerate(digits):
        left = len(whole) - index - 1
        rest = f"[0-9]{{{left}}}{_FRACTION}" if left >= 0 else "[0-9]*"
        if digit not in ".9":
            options.append(f"{re.escape(digits[:index])}[{int(digit) + 1}-9]{rest}")
    options.append(f"{re.escape(digits)}0*[1-9][0-9]*")
    if or_at:
        options += [f"{re.escape(digits)}0*", *[whole] * (not fraction)]
    return f"/{'|'.join(options)}/"
