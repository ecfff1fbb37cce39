"""The layout of a `PhaseTable` on the device, for a Triton kernel."""

import triton
import triton.language as tl

from drystream.model.sampler import phases
from drystream.model.sampler.plan import StageSettings

CODES_PER_SLOT = tl.constexpr(phases.CODES_IN_A_PHASE)
SETTINGS_PER_SLOT = tl.constexpr(len(StageSettings._fields))
# As constants, these are part of the key under which Triton caches a kernel.
_CODES = tl.constexpr(" ".join(phases.CODES))
_COLUMNS = tl.constexpr(" ".join(StageSettings._fields))


@triton.constexpr_function
def _index(names: str, name: str) -> int:
    return names.split().index(name)


@triton.jit
def is_stage(code: tl.tensor, name: tl.constexpr) -> tl.tensor:
    return code == _index(_CODES, name)


@triton.jit
def setting(settings: tl.tensor, name: tl.constexpr) -> tl.tensor:
    """One of a slot's settings, as a float64."""
    return tl.load(settings + _index(_COLUMNS, name))
