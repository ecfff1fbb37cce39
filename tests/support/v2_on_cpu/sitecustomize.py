"""On PYTHONPATH, this lets vLLM's real V2 runner start without a GPU.

It runs under Triton's interpreter.
"""

import importlib.abc
import importlib.machinery
import sys

# Only one of the two can be on the path.
import tests.support.quick_start.sitecustomize  # noqa: F401
from tests.support.quick_interpreter import speed_up


def _add_cpu_backend(backends):
    backends.backends["cpu"] = backends.backends["nvidia"]


class _LoopIndex(int):
    def to(self, dtype):
        return self


def _let_loop_indices_be_cast(interpreter):
    """Compiled, a loop's index is a tensor, and vLLM's top-k kernel casts it.

    The interpreter's is a plain int.
    """
    patch_language = interpreter._patch_lang_core

    def patch_with_indices(language, scope):
        patch_language(language, scope)
        plain_range = language.range
        language.range = lambda *bounds, **options: map(
            _LoopIndex, plain_range(*bounds, **options)
        )

    interpreter._patch_lang_core = patch_with_indices


_CHANGES = {
    "triton.backends": [_add_cpu_backend],
    "triton.runtime.interpreter": [_let_loop_indices_be_cast, speed_up],
}


class _ChangeOnImport(importlib.abc.MetaPathFinder):
    """Waits for Triton's import, so that Ray's many other processes are spared it."""

    def find_spec(self, name, path, target=None):
        if name not in _CHANGES:
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        execute = spec.loader.exec_module

        def execute_and_change(module):
            execute(module)
            for change in _CHANGES[name]:
                change(module)

        spec.loader.exec_module = execute_and_change
        return spec


sys.meta_path.insert(0, _ChangeOnImport())
