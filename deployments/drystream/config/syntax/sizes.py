"""Sizes as vLLM's flags take them: `32k` is 32,000, and `32K` is 32,768."""

import re
from decimal import Decimal

SIZE = re.compile(r"(\d+(?:\.\d+)?)([kmgt])|(\d+)([KMGT])")


def read_size(value: object) -> object:
    """Anything that is not such a size stays as it is."""
    size = SIZE.fullmatch(value.strip()) if isinstance(value, str) else None
    if not size:
        return value
    number, unit = filter(None, size.groups())
    base = 1000 if unit.islower() else 1024
    power = "kmgt".index(unit.lower()) + 1
    return int(Decimal(number) * base**power)
