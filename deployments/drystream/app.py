"""Binds the deployments into Serve applications.

A server of one model is one application, whose import path is `drystream.app:build`.
With several models, the gateway is built by `build_gateway`, and each model by
`build_model`. Each is then an application of its own, so changing it restarts no other.
"""

import uuid
from typing import Any

from ray import serve
from ray.serve.config import BackpressureConfig

from drystream.config import Config, EngineConfig, ModelConfig, validate
from drystream.config.models import ADDRESS_SETTINGS
from drystream.core.messages import Json, ModelCard
from drystream.errors import ConfigError
from drystream.gateway.deployment import GatewayDeployment, SoleModel
from drystream.model.deployment import ModelDeployment
from drystream.ray_serve.applications import gateway_options, model_options
from drystream.ray_serve.nodes import check_the_head, largest_gpu_node
from drystream.ray_serve.placement import model_placement, off_the_gpus
from drystream.ray_serve.routing.linking_router import LeastBusyRouter
from drystream.ray_serve.routing.prefix_router import PrefixRouter
from drystream.resolver.adapters import all_resolvers
from drystream.resolver.deployment import ResolverDeployment
from drystream.resolver.loading.model_facts import ModelFacts
from drystream.resolver.loading.model_files import pin

__all__ = ["build", "build_gateway", "build_model"]


def build(args: dict[str, Any]) -> serve.Application:
    """Takes the keys of a config file, and validates them before asking for a GPU."""
    config = pin(_read_args(args))
    check_the_head()
    return bind(config, _checked_card(config))


def build_model(args: dict[str, Any]) -> serve.Application:
    config = pin(_read_args(args))
    return bind_model(config, _checked_card(config))


def build_gateway(args: dict[str, Any]) -> serve.Application:
    """It learns of the models from its `user_config`, which restarts nothing."""
    config = _read_args(args)
    check_the_head()
    return bind_gateway(config)


def _read_args(args: Json) -> Config:
    if args.get("models"):
        raise ConfigError(
            "args: models: each model is an application of its own; "
            "drystream serve --address makes them"
        )
    config = validate(Config, args, "args")
    if config.api_key:
        raise ConfigError(
            "args: api_key: Serve logs its args; "
            "set DRYSTREAM_API_KEY on the nodes, or api_key_sha256"
        )
    for key in config.model_fields_set & set(ADDRESS_SETTINGS):
        raise ConfigError(
            f"args: {key}: this belongs to the Ray cluster, not to an application"
        )
    return config


def _checked_card(config: ModelConfig) -> ModelCard:
    facts = ModelFacts(config)
    all_resolvers(facts, config, commits={})
    return facts.card()


def bind(config: Config, card: ModelCard) -> serve.Application:
    engine = _engine_config(config, card)
    build_id = uuid.uuid4().hex
    resolver = _resolver(config).bind(engine, build_id)
    model = _model(config, card).bind(engine)
    sole_model = SoleModel(config.model, card)
    return _gateway(config).bind(build_id, resolver, model, sole_model)


def bind_model(config: ModelConfig, card: ModelCard) -> serve.Application:
    engine = _engine_config(config, card)
    # Two models may have the same weights, so vLLM's metrics need the name.
    engine_args = engine.engine_args | {"served_model_name": config.name}
    named_engine = engine.model_copy(update={"engine_args": engine_args})
    model = _model(config, card).bind(named_engine)
    return _resolver(config).bind(engine, uuid.uuid4().hex, model)


def bind_gateway(config: Config) -> serve.Application:
    return _gateway(config).bind(uuid.uuid4().hex)


def _engine_config(config: ModelConfig, card: ModelCard) -> EngineConfig:
    """With what the model's files have shown, for the engine."""
    engine_args = dict(config.engine_args)
    if card.vision:
        engine_args["language_model_only"] = False
    if card.kind != "generation":
        engine_args["runner"] = "pooling"
    found = {"ctx_size": card.n_ctx, "engine_args": engine_args}
    return EngineConfig(**config.engine_settings() | found)


def _gateway(config: Config) -> serve.Deployment:
    deployment: serve.Deployment = serve.deployment(
        serve.ingress()(GatewayDeployment),
        name="gateway",
        request_router_config={"request_router_class": LeastBusyRouter},
        ray_actor_options=off_the_gpus(config.cpus.gateway),
        backpressure_config=BackpressureConfig(retry_after_s=1),
        max_constructor_retry_count=3,
        **gateway_options(config),
    )
    return deployment


def _resolver(config: ModelConfig) -> serve.Deployment:
    deployment: serve.Deployment = serve.deployment(
        ResolverDeployment,
        name="resolver",
        request_router_config={"request_router_class": LeastBusyRouter},
        ray_actor_options=off_the_gpus(config.cpus.resolver),
        max_constructor_retry_count=3,
        **model_options(config)["resolver"],
    )
    return deployment


def _model(config: ModelConfig, card: ModelCard) -> serve.Deployment:
    deployment: serve.Deployment = serve.deployment(
        ModelDeployment,
        name="model",
        user_config=card._asdict(),
        request_router_config={
            "request_router_class": PrefixRouter,
            "request_routing_stats_period_s": 1,
        },
        max_constructor_retry_count=3,
        health_check_period_s=1,
        health_check_timeout_s=10,  # three in a row find a frozen replica
        **model_options(config)["model"],
        **model_placement(config, largest_gpu_node(config.gpu_type)),
    )
    return deployment
