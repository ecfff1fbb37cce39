"""The layout of a `PhaseTable` on the device, as constants for a Triton kernel."""

import triton.language as tl

from drystream.model.sampler.phases import CODES_IN_A_PHASE
from drystream.model.sampler.plan import StageSettings

CODES_PER_SLOT = tl.constexpr(CODES_IN_A_PHASE)
SETTINGS_PER_SLOT = tl.constexpr(len(StageSettings._fields))


def column(setting: str) -> tl.constexpr:
    """Where a kernel finds this one among a slot's settings."""
    return tl.constexpr(StageSettings._fields.index(setting))
