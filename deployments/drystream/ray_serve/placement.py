"""What each replica asks of Ray: its CPUs, its GPUs, its node and its variables."""

from drystream.config import EngineConfig
from drystream.core.messages import Json
from drystream.ray_serve.applications import SERVE_ENVIRONMENT

GPU_NODE_LABEL = "drystream/gpu"
GPU_COUNT_LABEL = "drystream/gpus"
GPU_TYPE_LABEL = "ray.io/accelerator-type"
"""Ray sets it on a node by itself. The autoscaler knows it only if it is told."""

# Left alone, glibc keeps the memory of a large body for the thread that freed it.
_RETURN_LARGE_BLOCKS = {
    "MALLOC_MMAP_THRESHOLD_": str(2**22),
    "MALLOC_TRIM_THRESHOLD_": str(2**23),
}


def off_the_gpus(cpus: float) -> Json:
    """The actor options of a gateway or a resolver."""
    return {
        "num_cpus": cpus,
        "label_selector": {GPU_NODE_LABEL: "!true"},
        "runtime_env": {"env_vars": SERVE_ENVIRONMENT | _RETURN_LARGE_BLOCKS},
    }


def model_placement(config: EngineConfig, largest_node: int) -> Json:
    """`largest_node` is the most GPUs that a node can have, or 0 if that is unknown."""
    actor = {
        "num_cpus": config.cpus.model,
        "runtime_env": {"env_vars": config.engine_env | SERVE_ENVIRONMENT},
    }
    labels = {GPU_TYPE_LABEL: config.gpu_type} if config.gpu_type else {}
    gpus = config.gpus_per_replica
    if gpus <= 1:
        wanted = {"num_gpus": gpus, "label_selector": labels}
        return {"ray_actor_options": actor | wanted}

    together = config.min_gpus_per_node or _gpus_together(config, largest_node)
    if 1 < together < gpus:
        # Ray can keep only a whole group on one node, but it can avoid small nodes.
        too_few = ",".join(map(str, range(1, together)))
        labels[GPU_COUNT_LABEL] = f"!in({too_few})"
    # The replica holds no GPU itself. vLLM's executor starts a worker in each bundle.
    bundles = [{"CPU": config.cpus.model, "GPU": 1}] + [{"GPU": 1}] * (gpus - 1)
    return {
        "ray_actor_options": actor,
        "placement_group_bundles": bundles,
        "placement_group_bundle_label_selector": [labels] * gpus,
        "placement_group_strategy": "STRICT_PACK" if together >= gpus else "PACK",
    }


def _gpus_together(config: EngineConfig, largest_node: int) -> int:
    """The whole replica, or else a pipeline stage, if a node can hold it.

    The chart's `_models.tpl` chooses in the same way.
    """
    room = largest_node or config.tensor_parallel_size
    parts = (config.gpus_per_replica, config.tensor_parallel_size, 1)
    return next(gpus for gpus in parts if gpus <= room)
