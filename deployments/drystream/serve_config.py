"""Where each setting goes in a Serve config. The Helm chart makes the same division.

A change to `args` restarts every deployment, so they hold only what the engine needs.
"""

from drystream.config import Config
from drystream.messages import Json

APPLICATION = "drystream"
GPU_NODE_LABEL = "drystream/gpu"

SERVE_ENVIRONMENT = {
    # Together, these three triple the chunks that a handle carries in a second.
    "RAY_SERVE_USE_GRPC_BY_DEFAULT": "1",
    "RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD": "0",
    "RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP": "0",
    # Long prompts and large vocabularies pass the default of 4 MiB.
    "RAY_SERVE_REPLICA_GRPC_MAX_MESSAGE_LENGTH": str(2**28),
}

NODE_ENVIRONMENT = SERVE_ENVIRONMENT | {
    "RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH": "drystream.gateway.proxy:middlewares",
    # Otherwise a frozen replica keeps its streams and its GPUs for a whole drain.
    "RAY_SERVE_FORCE_STOP_UNHEALTHY_REPLICAS": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
}
"""For `ray start`: Serve's proxy and controller are no part of the application, and inherit the node's variables."""


def deployment_options(config: Config) -> dict[str, Json]:
    live = {"user_config": config.live_settings()}
    return {
        "gateway": config.scaling.gateway.serve_options(config.drain_timeout) | live,
        "resolver": config.scaling.resolver.serve_options(config.drain_timeout) | live,
        "model": config.scaling.model.serve_options(config.drain_timeout),
    }


def application_config(config: Config) -> Json:
    return {
        "name": APPLICATION,
        "route_prefix": "/",
        "import_path": "drystream.app:build",
        "args": config.engine_settings(),
        "deployments": [{"name": name, **options} for name, options in deployment_options(config).items()],
    }
