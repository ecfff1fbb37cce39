"""On PYTHONPATH, this lets vLLM's real V2 runner start without a GPU, under Triton's interpreter."""

import importlib.abc
import importlib.machinery
import sys


class _AddCpuBackend(importlib.abc.MetaPathFinder):
    """Waits for Triton to be imported, so that Ray's many other processes need not import it."""

    def find_spec(self, name, path, target=None):
        if name != "triton.backends":
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        execute = spec.loader.exec_module

        def execute_and_add(module):
            execute(module)
            module.backends["cpu"] = module.backends["nvidia"]

        spec.loader.exec_module = execute_and_add
        return spec


sys.meta_path.insert(0, _AddCpuBackend())
