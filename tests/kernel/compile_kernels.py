"""Compiles the kernels to machine code, which needs no GPU. A process of its own, away from the interpreter."""

import sys

sys.modules.update(dict.fromkeys(["vllm", "ray", "pydantic", "httpx", "numba", "tokenizers"]))  # unimportable

import triton  # noqa: E402
from triton.backends.compiler import GPUTarget  # noqa: E402

from drystream.model import dry_gpu  # noqa: E402

TYPES = {
    "batch": ("*i64", "*i32", "i32", "*i64", "*i64", "*i32", "*i32"),
    "scores": ("*fp32", "i32", "i32", "*fp32"),
    "matches": "*i32",
    "per_row": "*i32",
    "BLOCK": "constexpr",
    "SHORT": "constexpr",
}

for architecture in (80, 90):
    for kernel in (dry_gpu._match_short, dry_gpu._finish_row, dry_gpu._penalise):
        signature = {name: TYPES.get(name, "i32") for name in kernel.arg_names}
        sizes = {name: size for name, size in {"BLOCK": 1024, "SHORT": 64}.items() if name in signature}
        # As at a real launch, where every pointer, size and stride is a multiple of 16.
        paths = [(i, j) for i, kind in enumerate(signature.values()) if type(kind) is tuple for j in range(len(kind))]
        paths += [(i,) for i, kind in enumerate(signature.values()) if kind == "*i32"]
        aligned = {path: [["tt.divisibility", 16]] for path in paths}
        source = triton.compiler.ASTSource(kernel, signature, sizes, aligned)
        if triton.compile(source, target=GPUTarget("cuda", architecture, 32)).asm["cubin"]:
            print(f"{kernel.__name__} sm_{architecture}")
