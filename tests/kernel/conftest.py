"""These tests need only torch, Triton, NumPy and pytest."""

import pytest

from harness.kernels.device import ON_GPU, kernels_can_run
from harness.kernels.quick_interpreter import speed_up

with kernels_can_run():
    from triton.runtime import interpreter

    import drystream.model.sampler.gpu.stages  # noqa: F401
    from drystream.model.sampler.gpu import dry, penalties
    from drystream.model.sampler.gpu.filters import launch

if not ON_GPU:
    speed_up(interpreter)


@pytest.fixture(autouse=True)
def _kernels_can_run():
    with kernels_can_run():
        yield


@pytest.fixture(params=["small", "real"] if ON_GPU else ["small"])
def blocks(request, monkeypatch):
    """Small blocks, a short head and a low bound on short matches.

    They bring every branch within reach of small inputs.
    """
    if request.param == "small":
        monkeypatch.setattr(dry, "_SIZES", {"WIDE": 64, "BLOCK": 32, "SHORT": 4})
        monkeypatch.setattr(launch, "_HEAD", 128)
        monkeypatch.setattr(launch, "_SMALLEST_TILE", 128)
        monkeypatch.setattr(penalties, "_BLOCK", 32)
