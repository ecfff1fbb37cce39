"""Running on a GPU with no CUDA toolkit.

FlashInfer and DeepGEMM compile their kernels with nvcc. vLLM looks for it before it
takes DeepGEMM, but not before it takes FlashInfer's attention. Nothing here imports
vLLM.
"""

import os
import shutil
import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path

# "on" or "off", in the processes of our server. It is no setting, hence the underscore.
_FLASHINFER = "_DRYSTREAM_FLASHINFER"

_WITHOUT_DEEP_GEMM = "DeepGEMM is off, so FP8 models use slower kernels."
_WITHOUT_FLASHINFER = (
    "FlashInfer is off, so top-k and top-p sampling, all-reduce between GPUs, "
    "attention on Blackwell or with an FP8 cache, "
    "and linear attention use slower kernels."
)
_REMEDY = (
    "Set CUDA_HOME to a toolkit; "
    "cluster/link-cuda-toolkit makes one from the installed wheels."
)


def toolkit_warning() -> str | None:
    """What this machine loses for want of a toolkit, if anything."""
    if _has_nvcc():
        return None
    losses = [_WITHOUT_DEEP_GEMM]
    if not _has_prebuilt_flashinfer():
        losses.insert(0, _WITHOUT_FLASHINFER)
    return " ".join(["No CUDA toolkit (nvcc) was found.", *losses, _REMEDY])


def avoid_missing_tools() -> None:
    """Sets the variables that vLLM's processes inherit. A user's own values stay."""
    os.environ[_FLASHINFER] = "on"
    if _has_nvcc() or _has_prebuilt_flashinfer():
        return
    if os.environ.setdefault("VLLM_USE_FLASHINFER_SAMPLER", "0") == "0":
        os.environ[_FLASHINFER] = "off"


def flashinfer_is_hidden() -> bool:
    return os.environ.get(_FLASHINFER) == "off"


def prepare_worker() -> None:
    """Runs in each worker, as a vLLM plugin. Plain vLLM loads it too."""
    if _FLASHINFER not in os.environ:
        return
    # FlashInfer runs ninja. A venv need not be active, and a worker that Ray starts
    # has a PATH of its own.
    if shutil.which("ninja") is None:
        folders = [*os.get_exec_path(), sysconfig.get_path("scripts")]
        os.environ["PATH"] = os.pathsep.join(folders)
    # vLLM takes its next best attention and all-reduce only if this import fails.
    if flashinfer_is_hidden():
        sys.modules["flashinfer"] = None  # type: ignore[assignment]


def _has_nvcc() -> bool:
    """Looks where FlashInfer and DeepGEMM do."""
    home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    if not home and shutil.which("nvcc"):
        return True
    return Path(home or "/usr/local/cuda", "bin/nvcc").exists()


def _has_prebuilt_flashinfer() -> bool:
    """`vllm download-kernels` installs both packages."""
    return all(find_spec(name) for name in ("flashinfer_cubin", "flashinfer_jit_cache"))
