"""Binds the three deployments. Ray Serve's import path is `drystream.app:build`."""

import uuid
from typing import Any

from ray import serve
from ray.serve.config import BackpressureConfig

from drystream.config import Config, EngineConfig, validate
from drystream.errors import ConfigError
from drystream.gateway.deployment import GatewayDeployment
from drystream.model.deployment import ModelDeployment
from drystream.resolver.deployment import ResolverDeployment
from drystream.resolver.files import pin
from drystream.resolver.profile import Profile
from drystream.resolver.resolver import Resolver
from drystream.serve_config import GPU_NODE_LABEL, SERVE_ENVIRONMENT, deployment_options

__all__ = ["build"]

# Left alone, glibc keeps the memory of a large body for the thread that freed it.
_RETURN_LARGE_BLOCKS = {"MALLOC_MMAP_THRESHOLD_": str(2**22), "MALLOC_TRIM_THRESHOLD_": str(2**23)}


def build(args: dict[str, Any]) -> serve.Application:
    """Takes the keys of a config file. They are validated here, before any GPU is asked for."""
    config = pin(validate(Config, args, "args"))
    if config.api_key:
        raise ConfigError("args: api_key: Serve logs its args; set DRYSTREAM_API_KEY on the nodes, or api_key_sha256")
    for key in config.model_fields_set & {"host", "port", "metrics_port"}:
        raise ConfigError(f"args: {key}: this belongs to the Ray cluster, not to an application")
    return bind(config, Resolver(Profile(config), config).profile)


def bind(config: Config, profile: Profile) -> serve.Application:
    profile.require_servable()
    engine = EngineConfig(**config.engine_settings() | {"ctx_size": profile.context})
    options = deployment_options(config)
    build_id = uuid.uuid4().hex

    def actor(cpus: float, **more: Any) -> dict[str, Any]:
        return {"num_cpus": cpus, "runtime_env": {"env_vars": SERVE_ENVIRONMENT}, **more}

    def handles_bodies(cpus: float) -> dict[str, Any]:
        variables = SERVE_ENVIRONMENT | _RETURN_LARGE_BLOCKS
        return actor(cpus, label_selector={GPU_NODE_LABEL: "!true"}, runtime_env={"env_vars": variables})

    model = serve.deployment(
        ModelDeployment,
        name="model",
        request_router_config={"request_router_class": "drystream.router:PrefixRouter"},
        max_constructor_retry_count=3,
        health_check_period_s=1,
        health_check_timeout_s=10,  # three in a row find a frozen replica
        **options["model"],
        **_model_placement(config, actor(config.cpus.model)),
    )
    resolver = serve.deployment(
        ResolverDeployment,
        name="resolver",
        ray_actor_options=handles_bodies(config.cpus.resolver),
        max_constructor_retry_count=3,
        **options["resolver"],
    )
    gateway = serve.deployment(
        serve.ingress()(GatewayDeployment),
        name="gateway",
        ray_actor_options=handles_bodies(config.cpus.gateway),
        backpressure_config=BackpressureConfig(retry_after_s=1),
        max_constructor_retry_count=3,
        **options["gateway"],
    )
    application: serve.Application = gateway.bind(resolver.bind(engine, build_id), model.bind(engine), build_id)
    return application


def _model_placement(config: Config, actor: dict[str, Any]) -> dict[str, Any]:
    gpus = config.tensor_parallel_size * config.pipeline_parallel_size if config.on_gpu else 0
    if gpus <= 1:
        return {"ray_actor_options": actor | {"num_gpus": gpus}}
    # The replica holds no GPU itself: vLLM's Ray executor starts one worker in each bundle.
    bundles = [{"CPU": config.cpus.model, "GPU": 1}] + [{"GPU": 1}] * (gpus - 1)
    return {
        "ray_actor_options": actor,
        "placement_group_bundles": bundles,
        "placement_group_strategy": "PACK",
    }
