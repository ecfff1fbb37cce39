"""On PYTHONPATH, this puts each stand-in in place when its module is imported."""

import importlib.abc
import importlib.machinery
import pkgutil
import sys

# Only one of the two can be on the path.
import harness.servers.quick_start.sitecustomize  # noqa: F401

_STAND_INS = "harness.servers.no_gpu.stand_ins"
_CHANGES = {
    "triton.runtime.interpreter": "harness.kernels.quick_interpreter:speed_up",
    "vllm._cpu_ops": f"{_STAND_INS}:replace_compiled_kernels",
    "vllm.model_executor.layers.rotary_embedding.base": f"{_STAND_INS}:rotate_in_torch",
    "vllm.platforms.cpu": f"{_STAND_INS}:keep_async_scheduling",
    "vllm.triton_utils.importing": f"{_STAND_INS}:keep_triton",
}


class _ChangeOnImport(importlib.abc.MetaPathFinder):
    """It waits, so that Ray's many other processes are spared these imports."""

    def find_spec(self, name, path, target=None):
        if name not in _CHANGES:
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        execute = spec.loader.exec_module

        def execute_and_change(module):
            execute(module)
            pkgutil.resolve_name(_CHANGES[name])(module)

        spec.loader.exec_module = execute_and_change
        return spec


sys.meta_path.insert(0, _ChangeOnImport())
