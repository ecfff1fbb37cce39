"""Which `engine_args` agree with the GPUs and processes that Ray gives a replica."""

from typing import Any

from drystream.errors import show
from drystream.messages import Json

_REPLICAS = "for more copies of the model, raise scaling.model.max_replicas"
_SHARDS = "to spread one copy, set tensor_parallel_size or pipeline_parallel_size"


def check_placement(arguments: Json, on_gpu: bool, workers: int) -> None:
    """`workers` is the tensor-parallel size times the pipeline's. Raises ValueError."""
    for name, (allowed, advice) in _rules(arguments, on_gpu, workers).items():
        value = arguments.get(name)
        if value is None or value in allowed or _is_own_executor(name, value):
            continue
        raise ValueError(
            f"{name}={show(value)} contradicts how drystream places a replica; {advice}"
        )


def _rules(
    arguments: Json, on_gpu: bool, workers: int
) -> dict[str, tuple[list[Any], str]]:
    """Each argument's harmless values, and what to do in place of any other."""
    engines = arguments.get("data_parallel_size", 1)
    executors = _executors(on_gpu, workers)
    rules: dict[str, tuple[list[Any], str]] = {}
    if (
        on_gpu
    ):  # CPUs are shared, but a replica may touch only the GPUs that it reserved
        rules["data_parallel_size"] = ([1], _REPLICAS)
        rules["device_ids"] = (
            [[], list(range(workers))],
            "Ray chooses among the node's CUDA_VISIBLE_DEVICES",
        )
    if "ray" not in executors:
        rules["ray_workers_use_nsight"] = (
            [False],
            "only a replica with several GPUs has Ray workers",
        )
    return rules | {
        "distributed_executor_backend": (
            executors,
            f"leave it out, or use {' or '.join(executors)}",
        ),
        "data_parallel_size_local": ([engines], _REPLICAS),
        "data_parallel_backend": (["mp"], _REPLICAS),
        "data_parallel_rank": ([], _REPLICAS),
        "data_parallel_start_rank": ([0], _REPLICAS),
        "data_parallel_external_lb": ([False], _REPLICAS),
        "data_parallel_hybrid_lb": ([False], _REPLICAS),
        "data_parallel_multi_port_external_lb": ([False], _REPLICAS),
        "enable_elastic_ep": ([False], _REPLICAS),
        "prefill_context_parallel_size": ([1], _SHARDS),
        "nnodes": ([1], _SHARDS),
        "node_rank": ([0], _SHARDS),
    }


def _executors(on_gpu: bool, workers: int) -> list[str]:
    if workers == 1:
        return ["uni", "mp"]
    if on_gpu:
        return [
            "ray"
        ]  # the GPUs belong to the placement group, and not to the replica's process
    return ["mp"]


def _is_own_executor(name: str, value: object) -> bool:
    """An import path. Only its author knows where it puts the workers."""
    return (
        name == "distributed_executor_backend"
        and isinstance(value, str)
        and "." in value
    )
