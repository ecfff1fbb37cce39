"""Where each setting goes in a Serve config. The Helm chart makes the same division.

A change to `args` restarts every deployment of its application, so they hold only what the engine needs.
"""

from drystream.config import Config, ModelConfig
from drystream.config.models import DOOR_SETTINGS
from drystream.config.names import application_name
from drystream.messages import Json

APPLICATION = "drystream"
GPU_NODE_LABEL = "drystream/gpu"
_MODEL_BUILDER = "drystream.app:build_model"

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


def applications(config: Config) -> list[Json]:
    """The gateway's comes first."""
    if not config.models:
        return [application_config(config)]
    args = (
        {"cpus": {"gateway": config.cpus.gateway}}
        if "gateway" in config.cpus.model_fields_set
        else {}
    )
    gateway = _application(
        APPLICATION,
        "/",
        "drystream.app:build_gateway",
        args,
        {"gateway": gateway_options(config)},
    )
    return [gateway, *map(_model_application, config.models.values())]


def application_config(config: Config) -> Json:
    """That of a one-model server."""
    options = {"gateway": gateway_options(config), **model_options(config)}
    return _application(
        APPLICATION, "/", "drystream.app:build", config.engine_settings(), options
    )


def _model_application(model: ModelConfig) -> Json:
    name = application_name(APPLICATION, model.name)
    args = model.engine_settings() | {"alias": model.name}
    return _application(name, None, _MODEL_BUILDER, args, model_options(model))


def _application(
    name: str, route: str | None, builder: str, args: Json, options: dict[str, Json]
) -> Json:
    return {
        "name": name,
        "route_prefix": route,
        "import_path": builder,
        "args": args,
        "deployments": [
            {"name": deployment, **each} for deployment, each in options.items()
        ],
    }


def is_ours(application: Json) -> bool:
    """Whether an application in a Serve config came from `applications`, with these models or with others."""
    name: str = application["name"]
    is_model = application["import_path"] == _MODEL_BUILDER
    return name == APPLICATION or (is_model and name.startswith(f"{APPLICATION}-"))


def gateway_options(config: Config) -> Json:
    settings = config.live_settings()
    if config.models:
        settings = {
            key: value for key, value in settings.items() if key in DOOR_SETTINGS
        }
        settings["models"] = {
            name: model.live_settings() for name, model in config.models.items()
        }
        settings["default_model"] = config.default_model or next(iter(config.models))
        settings["capacity"] = config.scaling.gateway.max_ongoing_requests
    return config.scaling.gateway.serve_options(config.drain_timeout) | {
        "user_config": settings
    }


def model_options(model: ModelConfig) -> dict[str, Json]:
    return {
        "resolver": model.scaling.resolver.serve_options(model.drain_timeout)
        | {"user_config": model.live_settings()},
        "model": model.scaling.model.serve_options(model.drain_timeout),
    }
