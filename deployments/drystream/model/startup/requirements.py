"""What this machine needs to run the engine. Checked without importing vLLM."""

import os
import shutil
from importlib.util import find_spec

from drystream.config import EngineConfig
from drystream.config.settings import has_cpu_build
from drystream.errors import ConfigError


def check_machine(config: EngineConfig) -> None:
    if find_spec("vllm") is None:
        raise ConfigError(
            "vLLM is not installed; install drystream with its gpu or cpu extra"
        )
    if config.on_gpu:
        _check_for_gpu()
    else:
        _check_for_cpu()


def _check_for_gpu() -> None:
    if has_cpu_build():
        raise ConfigError(
            "device is gpu, but the installed vLLM is the CPU build; "
            "install drystream's gpu extra"
        )
    # Triton builds a small C module before it launches any kernel.
    if not (os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")):
        raise ConfigError(
            "vLLM on a GPU needs a C compiler, and gcc is not on PATH; "
            "install it or set CC"
        )


def _check_for_cpu() -> None:
    compiler = os.environ.get("CXX", "g++")
    if shutil.which(compiler) is None:
        raise ConfigError(
            f"vLLM on CPU needs a C++ compiler, and {compiler} is not on PATH; "
            "install g++ or set CXX"
        )
