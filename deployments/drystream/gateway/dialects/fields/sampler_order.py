"""Other servers' ways to order the stages, as our `samplers`."""

import re
from typing import Annotated

from pydantic import BeforeValidator

from drystream.config.syntax.lists import as_list
from drystream.core.sampling import EVERY_PLACE, StageOrder
from drystream.errors import show

# KoboldCpp's numbers, some of which stand for several stages.
_KOBOLD_STAGES = [
    ["top_k"],
    ["top_a"],
    ["top_p", "min_p"],
    ["tfs"],
    ["typ_p"],
    ["temperature", "smoothing", "top_n_sigma"],
    ["penalties"],
]


def _from_kobold(numbers: object) -> list[str]:
    """It has no numbers for DRY, which it runs first, or for the last two."""
    stages = []
    for number in as_list(numbers):
        if type(number) is not int or not 0 <= number < len(_KOBOLD_STAGES):
            raise ValueError(f"{show(number)} is not a stage's number, from 0 to 6")
        stages += _KOBOLD_STAGES[number]
    return ["dry", *stages, "xtc", "adaptive_p"] if stages else []


def _from_priority(names: object) -> list[object]:
    """As in text-generation-webui and Aphrodite, the stages that it omits run last."""
    if isinstance(names, str):
        names = re.findall(r"[^,\s]+", names)
    stages: list[object] = []
    for name in as_list(names):
        stages += ["top_k", "top_p"] if name == "top_p_top_k" else [name]
    return [*stages, *EVERY_PLACE] if stages else []


KoboldOrder = Annotated[StageOrder, BeforeValidator(_from_kobold, list[int])]
WebUiOrder = Annotated[StageOrder, BeforeValidator(_from_priority, list[str] | str)]
