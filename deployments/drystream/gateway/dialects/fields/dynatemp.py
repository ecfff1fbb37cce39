"""Dynamic temperature as other servers take it: by its two bounds."""

import math
from collections.abc import Iterator
from functools import cached_property

from pydantic import Field

from drystream.core.messages import Json
from drystream.core.sampling import Number
from drystream.errors import refuse
from drystream.gateway.dialects.fields.base import Fields


class DynatempBounds(Fields):
    dynamic_temperature: bool = Field(True, description="false voids the two bounds.")
    dynatemp_low: Number = Field(
        1.0, ge=0, le=1000, description="The temperature when one token is certain."
    )
    dynatemp_high: Number = Field(
        1.0, ge=0, le=1000, description="The temperature when all are equally likely."
    )

    @cached_property
    def _from_bounds(self) -> Json:
        """llama.cpp's settings for the bounds. Equal ones mean off, as in TabbyAPI."""
        low, high = self.dynatemp_low, self.dynatemp_high
        if not self.dynamic_temperature or low == high:
            return {}
        if low > high:
            raise refuse("dynatemp_low", f"{low:g} is over the upper bound, {high:g}")
        return {"temperature": (low + high) / 2, "dynatemp_range": (high - low) / 2}

    def _overruled_by_bounds(self, sent: Json) -> Iterator[tuple[str, str]]:
        """SillyTavern sends both forms, which then agree."""
        for name, value in self._from_bounds.items():
            idle = 1 if name == "temperature" else 0
            own = sent.get(name, idle)
            if own != idle and not math.isclose(own, value, rel_tol=1e-6):
                yield name, "the bounds of the dynamic temperature replace it"
