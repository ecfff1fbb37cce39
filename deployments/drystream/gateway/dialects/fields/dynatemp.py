"""Dynamic temperature as other servers take it: by its two bounds."""

import math
from collections.abc import Iterator
from functools import cached_property

from pydantic import Field

from drystream.core.messages import Json
from drystream.core.sampling import Number
from drystream.core.stages import SETTINGS
from drystream.errors import refuse
from drystream.gateway.dialects.fields.base import Fields

_BOUNDS = {"dynatemp_low", "dynatemp_high"}


class DynatempBounds(Fields):
    dynamic_temperature: bool = Field(True, description="false turns it off.")
    dynatemp_low: Number = Field(
        1.0, ge=0, le=1000, description="The temperature when one token is certain."
    )
    dynatemp_high: Number = Field(
        1.0, ge=0, le=1000, description="The temperature when all are equally likely."
    )

    @cached_property
    def _middle_temperature(self) -> float | None:
        """None where the bounds mean off. Equal ones do, unless the switch was sent."""
        low, high = self.dynatemp_low, self.dynatemp_high
        sent = self.model_fields_set
        if not (self.dynamic_temperature and sent & _BOUNDS and high):
            return None
        if low == high and "dynamic_temperature" not in sent:
            return None
        if low > high:
            cause = f"the lower bound, {low:g}, is over the upper one, {high:g}"
            raise refuse(max(sent & _BOUNDS), cause)
        return (low + high) / 2

    @property
    def _from_bounds(self) -> Json:
        """llama.cpp's two settings, or none where the bounds mean off."""
        middle = self._middle_temperature
        if middle is None:
            return {}
        return {"temperature": middle, "dynatemp_range": self.dynatemp_high - middle}

    def _with_bounds(self, sampling: Json) -> Json:
        """The resolver sets the middle, since only it knows whether the stage runs."""
        if reach := self._from_bounds.get("dynatemp_range"):
            return sampling | {"dynatemp_range": reach}
        if not self.dynamic_temperature or self.model_fields_set & _BOUNDS:
            return {"dynatemp_range": 0.0} | sampling | self._from_bounds
        return sampling

    def _inert_dynatemp(
        self, sent: Json, inert: dict[str, str]
    ) -> Iterator[tuple[str, str]]:
        """`inert` is the resolver's. SillyTavern sends both forms, which then agree."""
        if not self._from_bounds:
            if self.dynamic_temperature and not sent.get("dynatemp_range"):
                yield "dynamic_temperature", "it needs two bounds, or dynatemp_range"
        elif reason := inert.get("dynatemp_range"):
            yield from dict.fromkeys(sorted(_BOUNDS), reason).items()
        else:
            for name, value in self._from_bounds.items():
                idle = SETTINGS[name].default
                own = sent.get(name, idle)
                if own != idle and not math.isclose(own, value, rel_tol=1e-6):
                    yield name, "the bounds of the dynamic temperature replace it"


def place_dynatemp(body: Json) -> None:
    """text-generation-webui's order has a place for either kind of temperature."""
    order = body.get("sampler_priority")
    if not (body.get("dynamic_temperature") is True and isinstance(order, list)):
        return
    if "dynamic_temperature" in order:
        others = [name for name in order if name != "temperature"]
        others[others.index("dynamic_temperature")] = "temperature"
        body["sampler_priority"] = others
