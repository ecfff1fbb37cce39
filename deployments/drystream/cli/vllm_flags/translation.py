"""Turns the values of vLLM's flags into our settings."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from drystream.cli.console import print_warning
from drystream.cli.vllm_flags import refusals
from drystream.cli.vllm_flags.installed import installed_flags
from drystream.config.layers import Layer, read_layer, stack
from drystream.config.names import displaced_by
from drystream.config.scaling import MAX_ONGOING_REQUESTS
from drystream.config.sources import MAPPINGS, flag_name
from drystream.core.hub import read_json
from drystream.core.messages import Json
from drystream.core.sampling import Sampling
from drystream.errors import ConfigError, show
from drystream.resolver.loading.model_files import GENERATION_KEYS


def _served_names(names: list[str]) -> Json:
    first, *others = dict.fromkeys(names)
    return {"alias": first, "extra_aliases": others}


def _chat_template(typed: str) -> Json:
    is_inline = "{{" in typed or "{%" in typed
    return {"chat_template_text" if is_inline else "chat_template_file": typed}


def _adapters(modules: list[str]) -> Json:
    return {"adapters": dict(map(_adapter, modules))}


def _adapter(module: str) -> tuple[str, str]:
    name, equals, path = module.partition("=")
    if equals and not name.lstrip().startswith("{"):
        return name, path
    try:
        entry = json.loads(module)
        name, path = entry.pop("name"), entry.pop("path")
    except (ValueError, KeyError, TypeError, AttributeError):
        raise ValueError(
            f"{show(module)} is neither NAME=PATH nor JSON with a name and a path"
        ) from None
    for key in entry:
        print_warning(f"--lora-modules: {key} has no effect; only name and path do.")
    return name, path


def _sampling_overrides(overrides: Json) -> Json:
    for key in overrides.keys() - GENERATION_KEYS.keys() - Sampling.model_fields.keys():
        raise ValueError(f"{show(key)} is not one of {', '.join(GENERATION_KEYS)}")
    return {GENERATION_KEYS.get(key, key): value for key, value in overrides.items()}


def _gateways(count: int) -> Json:
    return {"scaling": {"gateway": {"min_replicas": count, "max_replicas": count}}}


def _keep_alive(seconds: float) -> Json:
    if seconds:
        return {"keep_alive_interval": seconds}
    print_warning("--sse-keep-alive-interval 0 has no effect; streams are kept alive.")
    return {}


def _as(setting: str) -> Callable[[Any], Json]:
    return lambda value: {setting: value}


def _speculation(key: str) -> Callable[[Any], Json]:
    return lambda value: {"speculative_config": {key: value}}


_UNDER_OTHER_NAMES: dict[str, Callable[[Any], Json]] = {
    "served_model_name": _served_names,
    "chat_template": _chat_template,
    "lora_modules": _adapters,
    "override_generation_config": _sampling_overrides,
    "api_server_count": _gateways,
    "allowed_media_domains": _as("image_hosts"),
    "shutdown_timeout": _as("drain_timeout"),
    "sse_keep_alive_interval": _keep_alive,
    "spec_method": _speculation("method"),
    "spec_model": _speculation("model"),
    "spec_tokens": _speculation("num_speculative_tokens"),
}


def with_vllms_flags(own: Layer, values: Json, source: str = "") -> Layer:
    """One source's settings, whether they have our names or vLLM's."""
    layer: Layer = {}
    errors = []
    for name, value in values.items():
        where = f"{source}: {name}" if source else flag_name(name)
        try:
            settings = _settings_for(name, value, where)
        except ValueError as error:
            errors.append(f"{where}: {error}")
            continue
        keys = settings.keys() | displaced_by(set(settings))
        for key in (keys & own.keys()) - set(MAPPINGS):
            errors.append(f"{where}: {own[key].source} sets the same; keep one of them")
        # Many flags add to engine_args, so an error there cannot blame the last.
        blamed = "vLLM's flags" if "engine_args" in settings else where
        layer = stack(layer, read_layer(settings, blamed))
    if errors:
        raise ConfigError("\n".join(errors))
    return stack(layer, own)


def _settings_for(name: str, value: Any, where: str) -> Json:
    """Raises ValueError with the reason why there are none."""
    flag = installed_flags()[flag_name(name)]
    if name in _UNDER_OTHER_NAMES:
        return {} if value is None else _UNDER_OTHER_NAMES[name](value)
    if (name, value) == ("tool_strict_level", "parameter"):
        return {"strict_tools": True}
    if (name, value) in refusals.ALREADY_SO.items():
        return {}
    if reason := refusals.WITHOUT_EFFECT.get(name):
        print_warning(f"{where} has no effect, because {reason}.")
        return {}
    if name == "structured_outputs_config":
        for key in sorted(value or ()):
            print_warning(f"{where}: {key} has no effect; the grammars are our own.")
        return {}
    reason = refusals.reason_to_refuse(name)
    if flag.is_for_engine and not reason:
        return {"engine_args": {name: value}}
    # What is turned off, or left at vLLM's default, asks for nothing.
    if value in (flag.default, False, None, {}):
        return {}
    raise ValueError(reason or refusals.ONLY_IN_VLLMS_SERVER)


def implied_defaults(generation_config: str | None, most_sequences: Any) -> Layer:
    """Settings that any source overrides."""
    defaults: Json = {}
    if generation_config not in (None, "auto"):
        defaults |= _sampling_defaults(str(generation_config))
    # A larger engine would never fill.
    if most_sequences and most_sequences > MAX_ONGOING_REQUESTS:
        defaults["scaling"] = {"model": {"max_ongoing_requests": most_sequences}}
    return read_layer(defaults, "--generation-config")


def _sampling_defaults(folder: str) -> Json:
    """It sets every key, so that nothing is left of the model's own file."""
    neutral = Sampling().model_dump(include=set(GENERATION_KEYS.values()))
    if folder == "vllm":
        return neutral
    file = Path(folder).expanduser() / "generation_config.json"
    if not file.is_file():
        raise ConfigError(f"--generation-config: there is no {file}")
    published = read_json(file)
    return neutral | {
        setting: published[key]
        for key, setting in GENERATION_KEYS.items()
        if published.get(key) is not None
    }
