import pytest

from harness.kernels.device import ON_GPU, kernels_can_run
from harness.kernels.quick_interpreter import speed_up

with kernels_can_run():
    from triton.runtime import interpreter

    import drystream.model.sampler.gpu.stages  # noqa: F401

if not ON_GPU:
    speed_up(interpreter)


@pytest.fixture(autouse=True)
def _kernels_can_run():
    with kernels_can_run():
        yield
