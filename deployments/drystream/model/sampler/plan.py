"""What our logits processor is to do for one request, on either runner and device.

The kernels read these values, so this module must not need pydantic.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from drystream.model.sampler.dry.settings import DrySettings

GREEDY_BELOW = 1e-5


class StageSettings(NamedTuple):
    """The numbers of every stage but DRY. The defaults change nothing."""

    repeat_penalty: float = 1
    presence_penalty: float = 0
    frequency_penalty: float = 0
    repeat_last_n: float = 0
    first_counted: float = 0
    """The presence and frequency penalties ignore the positions before this one."""
    top_n_sigma: float = 0
    top_k: float = 0
    typical_p: float = 1
    top_p: float = 1
    min_p: float = 0
    min_keep: float = 0
    xtc_probability: float = 0
    xtc_threshold: float = 1
    chance_seed: float = 0
    """With a position, this decides whether XTC acts there."""
    temperature: float = 1


class Ban(NamedTuple):
    """These tokens may not follow a history that is shorter than `until`."""

    until: int
    tokens: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class SamplingPlan:
    stages: tuple[str, ...]
    """In order, each at most once, and only those that change something."""
    settings: StageSettings = field(default_factory=StageSettings)
    dry: DrySettings | None = None
    bias: dict[int, float] = field(default_factory=dict)
    bans: tuple[Ban, ...] = ()
    """The bias stage applies these too."""
