"""Which settings belong to each of several models, and what must agree among them."""

from collections.abc import Iterator

from drystream.config.layers import Layer, Setting, read_document, stack, validate_layer
from drystream.config.names import application_name, check_name
from drystream.config.settings import Config, ModelConfig
from drystream.errors import ConfigError, show

_TOP_LEVEL_SETTINGS = Config.model_fields.keys() - ModelConfig.model_fields.keys()
GATEWAY_SETTINGS = frozenset(
    {
        "api_key_sha256",
        "api_keys",
        "share_prefix_cache",
        "allowed_origins",
        "playground",
        "send_timeout",
    }
)
"""The live settings that the gateway needs before it knows a request's model."""
SERVER_SETTINGS = GATEWAY_SETTINGS | _TOP_LEVEL_SETTINGS | {"drain_timeout"}
"""A model's entry cannot set these."""
ADDRESS_SETTINGS = ("host", "port", "metrics_port")
"""On a cluster, Ray or the chart sets these."""
_SECTIONS_WITH_A_GATEWAY = ("scaling", "cpus")
_NOT_AT_THE_TOP = {
    "alias": "a model's name is its key in models",
    "extra_aliases": "list them under their model",
    "adapters": "list them under their model",
}


def with_complete_models(top: Layer) -> Layer:
    """Completes each entry of `models`, with the settings at the top as defaults."""
    if "models" not in top:
        return top
    entries, source = top["models"]
    if not isinstance(entries, dict):
        raise ConfigError(
            f"{source}: expected lines of `name: {{model: ...}}`, "
            f"but found {show(entries)}"
        )
    if not entries:
        if "model" not in top:
            raise ConfigError(f"{source}: it is empty, and no model is set either")
        return top
    for key in top.keys() & _NOT_AT_THE_TOP.keys():
        raise ConfigError(
            f"{top[key].source}: it cannot stand beside models; {_NOT_AT_THE_TOP[key]}"
        )
    # The top is checked alone first, so that a bad default is not blamed on a model.
    validate_layer(Config, top | {"models": Setting({}, source)})

    defaults = _defaults_for_models(top)
    models = {}
    errors = []
    for name, entry in entries.items():
        try:
            models[name] = _complete_model(name, entry, defaults, f"{source}.{name}")
        except ConfigError as error:
            errors.append(str(error))
    if errors:
        raise ConfigError("\n".join(errors))
    return top | {"models": Setting(models, source)}


def _defaults_for_models(top: Layer) -> Layer:
    """Leaves out the gateway's settings, or a change to one would restart models."""
    not_inherited = SERVER_SETTINGS - {"drain_timeout"}
    defaults = {key: top[key] for key in top if key not in not_inherited}
    for key in defaults.keys() & _SECTIONS_WITH_A_GATEWAY:
        section, source = defaults.pop(key)
        rest = {part: value for part, value in section.items() if part != "gateway"}
        if rest:
            defaults[key] = Setting(rest, source)
    return defaults


def _complete_model(
    name: str, entry: object, defaults: Layer, source: str
) -> ModelConfig:
    try:
        check_name(name)
    except ValueError as error:
        raise ConfigError(f"{source}: {error}") from None
    own = read_document(entry, source)
    _refuse_server_settings(own)

    layer = stack(defaults, own)
    layer["alias"] = Setting(name, source)
    # A default can be at odds with one model alone, so its errors name the model.
    for key in layer.keys() - own.keys():
        layer[key] = Setting(layer[key].value, f"{source}: {key}")
    model = validate_layer(ModelConfig, layer)
    if "model" not in layer:
        raise ConfigError(f"{source}: set model to a hub name or a folder")
    if model.scaling.model.min_replicas == 0 and not _sets_resolver_minimum(own):
        return _with_resolver_from_zero(model)
    return model


def _sets_resolver_minimum(own: Layer) -> bool:
    if "scaling" not in own:
        return False
    resolver = own["scaling"].value.get("resolver") or {}
    return resolver.get("min_replicas") is not None


def _with_resolver_from_zero(model: ModelConfig) -> ModelConfig:
    resolver = model.scaling.resolver.model_copy(update={"min_replicas": 0})
    scaling = model.scaling.model_copy(update={"resolver": resolver})
    return model.model_copy(update={"scaling": scaling})


def _refuse_server_settings(own: Layer) -> None:
    for key, (value, source) in own.items():
        if key == "alias":
            raise ConfigError(f"{source}: {_NOT_AT_THE_TOP[key]}")
        if key in SERVER_SETTINGS:
            raise ConfigError(
                f"{source}: this is for the whole server; set it at the top"
            )
        sets_gateway = isinstance(value, dict) and "gateway" in value
        if key in _SECTIONS_WITH_A_GATEWAY and sets_gateway:
            raise ConfigError(
                f"{source} gateway: all models share the gateway; set it at the top"
            )


def check_names(config: Config) -> None:
    _distinct_served_names(config)
    _check_application_names(config)
    default = config.default_model
    if default and default not in config.models:
        listed = ", ".join(config.models) or "none"
        raise ConfigError(
            f"default_model: {show(default)} is not among the models: {listed}"
        )


def check_keys(pinned: Config) -> None:
    """Checks the named keys against the single key and the served names.

    With no alias, a model in a folder is named by its absolute path, which only a
    pinned config has.
    """
    served = _distinct_served_names(pinned)
    single_digest = pinned.live_settings().get("api_key_sha256")
    for name, key in (pinned.api_keys or {}).items():
        if key.sha256 == single_digest:
            raise ConfigError(f"api_keys.{name}: it is the same key as api_key")
        for model in key.models or []:
            if model not in served:
                listed = ", ".join(served)
                raise ConfigError(
                    f"api_keys.{name}.models: {show(model)} is not one of {listed}"
                )


def _distinct_served_names(config: Config) -> list[str]:
    """The names of all models and adapters. Raises ConfigError if two are the same."""
    sources: dict[str, str] = {}
    for name, source in _names_and_sources(config):
        if name in sources:
            raise ConfigError(f"{source}: {sources[name]} has the same name")
        sources[name] = source
    return list(sources)


def _names_and_sources(config: Config) -> Iterator[tuple[str, str]]:
    for model in config.served_models():
        if config.models:
            source = f"models.{model.name}"
            prefix = f"{source}."
        else:
            source = "the model"
            prefix = ""
        yield model.name, source
        for alias in model.extra_aliases:
            yield alias, f"{prefix}extra_aliases.{alias}"
        for adapter in model.adapters:
            yield adapter, f"{prefix}adapters.{adapter}"


def _check_application_names(config: Config) -> None:
    owners: dict[str, str] = {}
    for name in config.models:
        application = application_name("", name)
        if application in owners:
            raise ConfigError(
                f"models.{name}: to Serve its name looks the same as "
                f"{owners[application]}; rename one of them"
            )
        owners[application] = name
