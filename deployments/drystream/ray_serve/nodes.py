"""What a builder and a replica need to know of the cluster's nodes."""

import os

import ray
from ray._private.state import state

from drystream.errors import ConfigError, show
from drystream.ray_serve.applications import PROXY_ENVIRONMENT
from drystream.ray_serve.placement import GPU_TYPE_LABEL

_ON_THE_HEAD = {"node:__internal_head__": 0.001}


def check_this_node() -> None:
    """Serve runs a proxy beside every replica."""
    _check_proxy(_proxy_variables(), f"the node {ray.util.get_node_ip_address()}")


def check_the_head() -> None:
    """The head has a proxy even if it has no replica."""
    if ray.is_initialized():
        task = ray.remote(_proxy_variables).options(num_cpus=0, resources=_ON_THE_HEAD)
        _check_proxy(ray.get(task.remote()), "the head")


def _proxy_variables() -> dict[str, str | None]:
    return {name: os.getenv(name) for name in PROXY_ENVIRONMENT}


def _check_proxy(found: dict[str, str | None], node: str) -> None:
    for name, value in found.items():
        if (value or "0") != PROXY_ENVIRONMENT[name]:
            raise ConfigError(
                f"{name} is {show(value) if value else 'not set'} on {node}, so "
                "clients could use Serve's control headers; "
                f"set {name}={PROXY_ENVIRONMENT[name]} before ray start"
            )


def largest_gpu_node(gpu_type: str | None) -> int:
    """The most GPUs of a node that runs or that the autoscaler may add, or else 0."""
    if not ray.is_initialized():
        return 0
    nodes = [
        node["Resources"]
        for node in ray.nodes()
        if node["Alive"] and gpu_type in (None, node["Labels"].get(GPU_TYPE_LABEL))
    ]
    # The autoscaler does not say which type of GPU a group has.
    autoscaler = state.get_cluster_config()
    if autoscaler and not (gpu_type and nodes):
        groups = autoscaler.node_group_configs
        nodes += [group.resources for group in groups if group.max_count]
    return int(max((resources.get("GPU", 0) for resources in nodes), default=0))
