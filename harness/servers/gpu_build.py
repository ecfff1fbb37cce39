"""Runs vLLM's official GPU wheel, from an environment of its own, with no GPU.

The engine, its scheduler, the V2 runner and the Triton kernels are the real ones, under
Triton's interpreter. `no_gpu/stand_ins.py` has all that is not.
"""

import os
import sys
from pathlib import Path

import pytest

from drystream.config.settings import has_cpu_build
from harness.data import ROOT
from harness.servers.server import Server

if has_cpu_build():
    VENV = ROOT / os.environ.get("GPU_BUILD_VENV", ".venv-gpu")
else:
    VENV = Path(sys.prefix)
PYTHON = str(VENV / "bin/python")
VARIABLES = {
    "PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT / 'harness/servers/no_gpu'}",
    "TRITON_INTERPRET": "1",
    "VLLM_TARGET_DEVICE": "cpu",
    # The server takes its path for a GPU, so it has to be given one.
    "RAY_OVERRIDE_RESOURCES": '{"GPU": 1}',
    # It then leaves these to us.
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "TORCH_COMPILE_DISABLE": "1",
}
FLAGS = ("--dtype", "float32", "--engine-arg", "enforce_eager=true")
PUPPET = ("--engine-arg", "logits_processors=harness.puppets.puppet_v2:PuppetV2")

only = pytest.mark.skipif(
    has_cpu_build(), reason="test_on_gpu_build.py runs it, on the GPU build"
)


def server(folder, *flags, environment=None, **options):
    return Server(
        folder,
        *FLAGS,
        *flags,
        program=(VENV / "bin/drystream",),
        environment=VARIABLES | (environment or {}),
        **options,
    )
