"""Takes steps of real sizes on a stand-in for a GPU.

It prints what they would ask of a real one, as JSON.

    python -m tests.kernel.dry_run ARCHITECTURE

Kernels are compiled to machine code, which needs no GPU, but are not launched. Tensors
are on torch's meta device, which holds no data, so any attempt to read a result on the
host raises. This is a process of its own, away from Triton's interpreter.
"""

import sys

# This makes them unimportable.
sys.modules.update(
    dict.fromkeys(["vllm", "ray", "pydantic", "httpx", "numba", "tokenizers"])
)

import json  # noqa: E402
import random  # noqa: E402
from types import SimpleNamespace  # noqa: E402

import torch  # noqa: E402
import triton  # noqa: E402
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402
from triton.backends.compiler import GPUTarget  # noqa: E402

from harness.inputs.presets import random_preset, whole_preset  # noqa: E402
from harness.kernels.runner import Runner  # noqa: E402

DEVICE = torch.device("meta")
VOCABULARY = 152_000
compiled, operations, allocations = [], [], []


class Recording(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        result = operation(*arguments, **options or {})
        if getattr(result, "is_meta", False) and not operation.is_view:
            allocations.append(result.nbytes)
            if operation is not torch.ops.aten.empty.memory_format:
                operations.append(str(operation))
        return result


def stand_in_for_a_gpu(architecture):
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: 0,
            get_current_stream=lambda device: 0,
            get_current_target=lambda: GPUTarget("cuda", architecture, 32),
        )
    )
    run = triton.JITFunction.run

    def compile_only(kernel, *arguments, **options):
        operations.append(kernel.__name__)
        result = run(kernel, *arguments, **options | {"warmup": True})
        assert result.asm["cubin"]
        if result not in compiled:
            compiled.append(result)

    triton.JITFunction.run = compile_only


def operations_of_two_steps(runner, presets, length, drafts):
    """Those of the step that admits all the requests, and those of the next."""
    tokens = [0] * length
    step, rows = runner.prepare(
        {0: (tokens, drafts)}
        | dict.fromkeys(range(1, len(presets)), (tokens[:9], drafts))
    )
    logits = torch.empty((len(rows), VOCABULARY), device=DEVICE)
    operations.clear()
    with Recording():
        for slot, preset in enumerate(presets):
            runner.add(slot, preset.plan)
        step(logits)
        admitting = len(operations)
        step(logits)
    return {"admitting": operations[:admitting], "steady": operations[admitting:]}


def main(architecture):
    stand_in_for_a_gpu(architecture)
    runner = Runner(1024, 32_768, VOCABULARY, DEVICE)
    report = {
        "compiled at the start": [kernel.name for kernel in compiled],
        "preset": {},
        "any orders": {},
    }
    rng = random.Random(0)
    for requests, length, drafts in (
        (1, 1, 0),
        (17, 1001, 0),
        (256, 32_768, 0),
        (1024, 32_768, 4),
    ):
        batches = {
            "preset": [whole_preset(top_k=slot % 2 * 40) for slot in range(requests)],
            "any orders": [random_preset(rng) for _ in range(requests)],
        }
        for name, presets in batches.items():
            report[name][requests] = operations_of_two_steps(
                runner, presets, length, drafts
            )
    report["compiled in all"] = [kernel.name for kernel in compiled]
    report["largest allocation in a step"] = max(allocations)
    print(json.dumps(report))


if __name__ == "__main__":
    main(int(sys.argv[1]))
