"""Which settings belong to each of several models, and what has to agree between them."""

from collections.abc import Iterator

from drystream.config.layers import Layer, read_layer, stack, validate_layer
from drystream.config.names import application_name, check_name
from drystream.config.schema import Config, ModelConfig
from drystream.errors import ConfigError, show

_TOP_LEVEL_SETTINGS = Config.model_fields.keys() - ModelConfig.model_fields.keys()
DOOR_SETTINGS = frozenset(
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
SERVER_SETTINGS = DOOR_SETTINGS | _TOP_LEVEL_SETTINGS | {"drain_timeout"}
"""A model's entry cannot set these."""
_SECTIONS_WITH_A_GATEWAY = ("scaling", "cpus")
_NOT_AT_THE_TOP = {
    "alias": "a model's name is its key in models",
    "adapters": "list them under their model",
}


def with_complete_models(top: Layer) -> Layer:
    """Replaces each entry of `models` with its whole config, which has the settings at the top as defaults."""
    entries, source = top.get("models", ({}, ""))
    if not isinstance(entries, dict):
        raise ConfigError(
            f"{source}: expected lines of `name: {{model: ...}}`, but found {show(entries)}"
        )
    if not entries:
        if "models" in top and "model" not in top:
            raise ConfigError(f"{source}: it is empty, and no model is set either")
        return top
    for key in top.keys() & _NOT_AT_THE_TOP.keys():
        raise ConfigError(
            f"{top[key][1]}: it cannot stand beside models; {_NOT_AT_THE_TOP[key]}"
        )
    validate_layer(
        Config, top | {"models": ({}, source)}
    )  # so that a bad default is not blamed on a model
    defaults = _defaults_for_models(top)
    models, errors = {}, []
    for name, entry in entries.items():
        try:
            models[name] = _complete_model(name, entry, defaults, f"{source}.{name}")
        except ConfigError as error:
            errors.append(str(error))
    if errors:
        raise ConfigError("\n".join(errors))
    return top | {"models": (models, source)}


def _defaults_for_models(top: Layer) -> Layer:
    """Nothing of the gateway's, or changing that would restart every model."""
    defaults = {
        key: entry
        for key, entry in top.items()
        if key not in SERVER_SETTINGS - {"drain_timeout"}
    }
    for key in defaults.keys() & _SECTIONS_WITH_A_GATEWAY:
        section, source = defaults.pop(key)
        if rest := {
            part: value for part, value in section.items() if part != "gateway"
        }:
            defaults[key] = (rest, source)
    return defaults


def _complete_model(
    name: str, entry: object, defaults: Layer, source: str
) -> ModelConfig:
    try:
        check_name(name)
    except ValueError as error:
        raise ConfigError(f"{source}: {error}") from None
    if not isinstance(entry, dict | None):
        raise ConfigError(
            f"{source}: expected lines of `key: value`, but found {show(entry)}"
        )
    own = read_layer(entry or {}, source)
    _refuse_server_settings(own)
    layer = stack(defaults, own) | {"alias": (name, source)}
    # Under the model's name, since a default can be at odds with one model alone.
    layer = {
        key: (value, own[key][1] if key in own else f"{source}: {key}")
        for key, (value, _) in layer.items()
    }
    model = validate_layer(ModelConfig, layer)
    if "model" not in layer:
        raise ConfigError(f"{source}: set model to a hub name or a folder")
    if model.scaling.model.min_replicas == 0 and not _sets_resolver_minimum(own):
        resolver = model.scaling.resolver.model_copy(update={"min_replicas": 0})
        return model.model_copy(
            update={"scaling": model.scaling.model_copy(update={"resolver": resolver})}
        )
    return model


def _sets_resolver_minimum(own: Layer) -> bool:
    scaling, _ = own.get("scaling", ({}, ""))
    return (scaling.get("resolver") or {}).get("min_replicas") is not None


def _refuse_server_settings(own: Layer) -> None:
    for key, (value, source) in own.items():
        if key == "alias":
            raise ConfigError(f"{source}: {_NOT_AT_THE_TOP[key]}")
        if key in SERVER_SETTINGS:
            raise ConfigError(
                f"{source}: this is for the whole server; set it at the top"
            )
        if (
            key in _SECTIONS_WITH_A_GATEWAY
            and isinstance(value, dict)
            and "gateway" in value
        ):
            raise ConfigError(
                f"{source} gateway: all models share the gateway; set it at the top"
            )


def check_names(config: Config) -> None:
    _served_names(config)
    _check_applications(config)
    if config.default_model and config.default_model not in config.models:
        listed = ", ".join(config.models) or "none"
        raise ConfigError(
            f"default_model: {show(config.default_model)} is not among the models: {listed}"
        )


def check_keys(pinned: Config) -> None:
    """With no alias, a model in a folder is named by its absolute path, which only a pinned config has."""
    served = _served_names(pinned)
    single_digest = pinned.live_settings().get("api_key_sha256")
    for name, key in (pinned.api_keys or {}).items():
        if key.sha256 == single_digest:
            raise ConfigError(f"api_keys.{name}: it is the same key as api_key")
        for model in key.models or []:
            if model not in served:
                raise ConfigError(
                    f"api_keys.{name}.models: {show(model)} is not one of {', '.join(served)}"
                )


def _served_names(config: Config) -> list[str]:
    """It raises if two are the same."""
    places: dict[str, str] = {}
    for name, place in _names_and_places(config):
        if name in places:
            raise ConfigError(f"{place}: {places[name]} has the same name")
        places[name] = place
    return list(places)


def _names_and_places(config: Config) -> Iterator[tuple[str, str]]:
    for model in config.served_models():
        prefix = f"models.{model.name}." if config.models else ""
        yield model.name, prefix.removesuffix(".") or "the model"
        for adapter in model.adapters:
            yield adapter, f"{prefix}adapters.{adapter}"


def _check_applications(config: Config) -> None:
    owners: dict[str, str] = {}
    for name in config.models:
        other = owners.setdefault(application_name("", name), name)
        if other != name:
            raise ConfigError(
                f"models.{name}: to Serve its name looks the same as {other}; rename one of them"
            )
