"""Where each setting goes in a Serve config. The Helm chart makes the same division.

A change to `args` restarts every deployment of its application, so they hold only what
the engine needs. `scripts/generate` copies the constants into the chart and the image.
"""

from drystream.config import Config, ModelConfig
from drystream.config.models import GATEWAY_SETTINGS
from drystream.config.names import application_name
from drystream.core.messages import Json

APPLICATION = "drystream"
ONE_MODEL_BUILDER = "drystream.app:build"
GATEWAY_BUILDER = "drystream.app:build_gateway"
MODEL_BUILDER = "drystream.app:build_model"

SERVE_ENVIRONMENT = {
    # Together, these three triple the chunks that a handle carries in a second.
    "RAY_SERVE_USE_GRPC_BY_DEFAULT": "1",
    "RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD": "0",
    "RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP": "0",
    # Serve hands its counters to Ray ten times a second, and Ray exports every 10 s.
    "RAY_SERVE_METRICS_EXPORT_INTERVAL_MS": "1000",
    # Long prompts and large vocabularies pass the default of 4 MiB.
    "RAY_SERVE_REPLICA_GRPC_MAX_MESSAGE_LENGTH": str(2**28),
}

PROXY_ENVIRONMENT = {
    "RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH": "drystream.gateway.proxy:middlewares",
    "RAY_SERVE_ENABLE_HA_PROXY": "0",
}
"""Only with these does every request pass through `gateway/proxy`."""

NODE_ENVIRONMENT = {
    **SERVE_ENVIRONMENT,
    **PROXY_ENVIRONMENT,
    # Otherwise a frozen replica keeps its streams and its GPUs for a whole drain.
    "RAY_SERVE_FORCE_STOP_UNHEALTHY_REPLICAS": "1",
    "RAY_SERVE_PROXY_GC_THRESHOLD": "20000",
    "RAY_USAGE_STATS_ENABLED": "0",
}
"""The variables for `ray start`.

Serve's proxy and controller are no part of the application, and inherit the node's.
"""


def applications(config: Config) -> list[Json]:
    """All of a server's applications, with the gateway's first."""
    if not config.models:
        return [application_config(config)]
    models = [_model_application(model) for model in config.models.values()]
    return [_gateway_application(config), *models]


def application_config(config: Config) -> Json:
    """The only application of a one-model server."""
    args = config.engine_settings()
    options = {"gateway": gateway_options(config), **model_options(config)}
    return _application(APPLICATION, "/", ONE_MODEL_BUILDER, args, options)


def _gateway_application(config: Config) -> Json:
    args: Json = {}
    if "gateway" in config.cpus.model_fields_set:
        args["cpus"] = {"gateway": config.cpus.gateway}
    options = {"gateway": gateway_options(config)}
    return _application(APPLICATION, "/", GATEWAY_BUILDER, args, options)


def _model_application(model: ModelConfig) -> Json:
    name = application_name(APPLICATION, model.name)
    args = model.engine_settings() | {"alias": model.name}
    return _application(name, None, MODEL_BUILDER, args, model_options(model))


def _application(
    name: str, route: str | None, builder: str, args: Json, options: dict[str, Json]
) -> Json:
    deployments = [{"name": deployment, **own} for deployment, own in options.items()]
    return {
        "name": name,
        "route_prefix": route,
        "import_path": builder,
        "args": args,
        "deployments": deployments,
    }


def is_ours(application: Json) -> bool:
    """Whether `applications` made this entry of a Serve config, for any models."""
    name: str = application["name"]
    is_model = application["import_path"] == MODEL_BUILDER
    return name == APPLICATION or (is_model and name.startswith(f"{APPLICATION}-"))


def gateway_options(config: Config) -> Json:
    if config.models:
        settings = _settings_for_several_models(config)
    else:
        settings = config.live_settings()
    options = config.scaling.gateway.serve_options(config.drain_timeout)
    return options | {"user_config": settings}


def _settings_for_several_models(config: Config) -> Json:
    """What the gateway reads as a `GatewayConfig`."""
    live = config.live_settings()
    own = {key: value for key, value in live.items() if key in GATEWAY_SETTINGS}
    models = {name: model.live_settings() for name, model in config.models.items()}
    return own | {
        "models": models,
        "default_model": config.default_model or next(iter(models)),
        "capacity": config.scaling.gateway.max_ongoing_requests,
    }


def model_options(model: ModelConfig) -> dict[str, Json]:
    resolver = model.scaling.resolver.serve_options(model.drain_timeout)
    return {
        "resolver": resolver | {"user_config": model.live_settings()},
        "model": model.scaling.model.serve_options(model.drain_timeout),
    }
