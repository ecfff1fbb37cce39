"""Where the kernels run: on a GPU if there is one, or under Triton's interpreter."""

import os
from contextlib import contextmanager
from unittest import mock

import numpy as np
import torch

ON_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda" if ON_GPU else "cpu")


@contextmanager
def kernels_can_run():
    """Triton reads this variable both when it defines a kernel and when it runs one."""
    with (
        mock.patch.dict(os.environ, {} if ON_GPU else {"TRITON_INTERPRET": "1"}),
        np.errstate(all="ignore"),
    ):
        yield
