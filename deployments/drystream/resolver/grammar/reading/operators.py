"""Groups, options and repetitions, which GBNF and regular expressions spell alike."""

import re
from collections.abc import Iterable

from drystream.core.expressions import Expression, choice, repeat, sequence
from drystream.errors import show

_SHORT_COUNTS = {"*": "{0,}", "+": "{1,}", "?": "{0,1}"}
_COUNT = re.compile(r"\{\s*(\d*)\s*(,?)\s*(\d*)\s*\}")


def combined(items: Iterable[Expression | str]) -> Expression:
    """Applies the operators, which are the texts among the items."""
    groups: list[list[list[Expression]]] = [[[]]]
    """Each group that is open has options, and each option has items."""
    for item in items:
        option = groups[-1][-1]
        if isinstance(item, Expression):
            option.append(item)
        elif item == "(":
            groups.append([[]])
        elif item == "|":
            groups[-1].append([])
        elif item == ")" and len(groups) > 1:
            group = _any_option(groups.pop())
            groups[-1][-1].append(group)
        elif option and (count := _COUNT.match(_SHORT_COUNTS.get(item[0], item))):
            option[-1] = _repeated(option[-1], count)
        else:
            raise ValueError(f"{show(item)} is out of place")
    if len(groups) > 1:
        raise ValueError("a parenthesis is not closed")
    return _any_option(groups[0])


def _any_option(options: list[list[Expression]]) -> Expression:
    return choice(*[sequence(*items) for items in options])


def _repeated(item: Expression, count: re.Match[str]) -> Expression:
    least, comma, most = count[1] or "0", count[2], count[3]
    if comma and not most:
        return repeat(item, int(least))
    if int(most or least) < int(least):
        raise ValueError(f"the bounds of {show(count[0])} are in the wrong order")
    return repeat(item, int(least), int(most or least))
