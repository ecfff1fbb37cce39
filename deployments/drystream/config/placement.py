"""Which settings agree with the GPUs and processes that Ray gives a replica."""

import re
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator

from drystream.core.messages import Json
from drystream.errors import show

GPU_TYPE_PATTERN = r"^[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?$"
"""It is the value of a label."""

_SET_BY_RAY = re.compile(r"CUDA_VISIBLE_DEVICES|RAY_SERVE_.*")
_ADD_REPLICAS = "for more copies of the model, raise scaling.model.max_replicas"
_ADD_SHARDS = "to spread one copy, set tensor_parallel_size or pipeline_parallel_size"
_EXECUTOR = "distributed_executor_backend"


class _Rule(NamedTuple):
    """An argument's harmless values, and what to do in place of any other."""

    allowed: list[Any]
    advice: str


def _read_variables(typed: Any) -> Any:
    if not isinstance(typed, dict):
        return typed
    variables = {name: value for name, value in typed.items() if value is not None}
    for name, value in variables.items():
        if not re.fullmatch(r"[A-Za-z_]\w*", str(name), re.ASCII):
            raise ValueError(f"{show(name)} is not the name of a variable")
        if _SET_BY_RAY.fullmatch(name):
            raise ValueError(f"{name} belongs to the node, and not to a model")
        if isinstance(value, bool):
            raise ValueError(f"{name} is {show(value)}; write 1 or 0, or quote it")
    return variables


Variables = Annotated[
    dict[str, str], BeforeValidator(_read_variables, dict[str, str | float | None])
]


def check_placement(arguments: Json, on_gpu: bool, workers: int) -> None:
    """`workers` is the tensor-parallel size times the pipeline's. Raises ValueError."""
    for name, rule in _rules(arguments, on_gpu, workers).items():
        value = arguments.get(name)
        if value is None or value in rule.allowed:
            continue
        # Only the author of a custom executor knows where it puts the workers.
        if name == _EXECUTOR and _is_import_path(value):
            continue
        raise ValueError(
            f"{name}={show(value)} contradicts how drystream places a replica; "
            f"{rule.advice}"
        )


def _rules(arguments: Json, on_gpu: bool, workers: int) -> dict[str, _Rule]:
    engines = arguments.get("data_parallel_size", 1)
    executors = _executors(on_gpu, workers)
    rules: dict[str, _Rule] = {}
    # CPUs are shared, but a replica may touch only the GPUs that it reserved.
    if on_gpu:
        reserved = list(range(workers))
        rules["data_parallel_size"] = _Rule([1], _ADD_REPLICAS)
        rules["device_ids"] = _Rule(
            [[], reserved], "Ray chooses among the node's CUDA_VISIBLE_DEVICES"
        )
    if "ray" not in executors:
        rules["ray_workers_use_nsight"] = _Rule(
            [False], "only a replica with several GPUs has Ray workers"
        )
    return rules | {
        _EXECUTOR: _Rule(executors, f"leave it out, or use {' or '.join(executors)}"),
        "data_parallel_size_local": _Rule([engines], _ADD_REPLICAS),
        "data_parallel_backend": _Rule(["mp"], _ADD_REPLICAS),
        "data_parallel_rank": _Rule([], _ADD_REPLICAS),
        "data_parallel_start_rank": _Rule([0], _ADD_REPLICAS),
        "data_parallel_external_lb": _Rule([False], _ADD_REPLICAS),
        "data_parallel_hybrid_lb": _Rule([False], _ADD_REPLICAS),
        "data_parallel_multi_port_external_lb": _Rule([False], _ADD_REPLICAS),
        "enable_elastic_ep": _Rule([False], _ADD_REPLICAS),
        "prefill_context_parallel_size": _Rule([1], _ADD_SHARDS),
        "nnodes": _Rule([1], _ADD_SHARDS),
        "node_rank": _Rule([0], _ADD_SHARDS),
    }


def _executors(on_gpu: bool, workers: int) -> list[str]:
    if workers == 1:
        return ["uni", "mp"]
    if on_gpu:
        # The GPUs belong to the placement group, and not to the replica's process.
        return ["ray"]
    return ["mp"]


def _is_import_path(value: object) -> bool:
    return isinstance(value, str) and "." in value
