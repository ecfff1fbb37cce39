import pytest

from tests.kernel.device import kernels_can_run

with kernels_can_run():
    import drystream.model.stages_gpu  # noqa: F401


@pytest.fixture(autouse=True)
def _kernels_can_run():
    with kernels_can_run():
        yield
