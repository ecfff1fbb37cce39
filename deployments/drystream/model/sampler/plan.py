"""What our logits processor is to do for one request, on either runner and device.

The kernels read these values, so this module must not need pydantic.
"""

from collections import namedtuple
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

from drystream.core.stages import SETTINGS
from drystream.model.sampler.dry.settings import DrySettings

_DEFAULTS = {name: setting.default for name, setting in SETTINGS.items()} | {
    # The presence and frequency penalties ignore the positions before this one.
    "first_counted": 0,
    # With a position, this decides whether XTC acts there.
    "chance_seed": 0,
}
StageSettings = cast(Any, namedtuple)(
    "StageSettings", _DEFAULTS, defaults=_DEFAULTS.values()
)
"""The numbers that the kernels read."""


class Ban(NamedTuple):
    """These tokens may not follow a history that is shorter than `until`."""

    until: int
    tokens: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class SamplingPlan:
    stages: tuple[str, ...]
    """In order, each at most once, and only those that change something."""
    settings: Any = field(default_factory=StageSettings)
    dry: DrySettings | None = None
    bias: dict[int, float] = field(default_factory=dict)
    bans: tuple[Ban, ...] = ()
    """The bias stage applies these too."""
    identity: int = 0
    """Tells a request that comes back from a preemption from a new one."""

    @property
    def first_carried(self) -> float | None:
        """The number that a stage carries from token to token, before the first.

        Mirostat carries its bound on surprise, which is μ. Adaptive-p carries a moving
        average of the chosen tokens' probabilities, which is llama.cpp's S / W.
        """
        if "mirostat" in self.stages:
            return float(2 * self.settings.mirostat_tau)
        if "adaptive_p" in self.stages:
            return float(self.settings.adaptive_target)
        return None
