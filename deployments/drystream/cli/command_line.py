"""What a command line means, with its config file and the environment."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from drystream.cli.console import print_warning
from drystream.cli.vllm_flags.parsers import Parsers, check_parsers
from drystream.cli.vllm_flags.translation import implied_defaults, with_vllms_flags
from drystream.cli.vllm_flags.words import Words, no_such_flag, split_document
from drystream.config import Config
from drystream.config.layers import Layer, Setting, read_document, stack
from drystream.config.settings import has_cpu_build
from drystream.config.sources import (
    config_from,
    flag_layer,
    flag_name,
    read_yaml,
    stack_sources,
)
from drystream.core.messages import Json
from drystream.errors import ConfigError

# vLLM's flags that are not simply settings of the source that has them.
_SET_ASIDE = (
    "tool_call_parser",
    "reasoning_parser",
    "generation_config",
    "otlp_traces_endpoint",
)


class CommandLine(NamedTuple):
    config: Config
    settings: Layer
    """As the sources gave them, before validation."""
    parsers: Parsers
    traces_endpoint: str | None


def read_command_line(
    model: str | None, flags: Mapping[str, Any], words: Words, file: Path | None
) -> CommandLine:
    document = read_yaml(file) if file else None
    document, vllms_in_file = split_document(document, str(file))
    vllms_in_file = _with_nested_parser(vllms_in_file)
    vllms_in_flags = _with_nested_parser(words.vllms)
    vllms = vllms_in_file | vllms_in_flags

    in_file = read_document(document, str(file))
    in_file = with_vllms_flags(in_file, _only_settings(vllms_in_file), str(file))
    in_flags = _with_model(flag_layer(flags), model)
    in_flags = with_vllms_flags(in_flags, _only_settings(vllms_in_flags))
    implied = implied_defaults(
        vllms.get("generation_config"), vllms.get("max_num_seqs")
    )
    settings = stack_sources(in_flags, os.environ, stack(implied, in_file))
    settings = _with_vllms_key(_with_definite_context(settings))
    if words.unknown:
        settings = _with_newer_flags(settings, words.unknown)
    config = config_from(settings)

    reasoning = vllms.get("reasoning_parser")
    if str(reasoning).lower() == "none":
        reasoning = None
    parsers = Parsers(vllms.get("tool_call_parser"), reasoning)
    check_parsers(parsers)
    if "seed" in settings and (model or vllms):
        print_warning(
            "seed is the seed of every request that sends none, so equal requests "
            "get equal replies. For vLLM's seed, use --engine-arg seed=N."
        )
    return CommandLine(config, settings, parsers, vllms.get("otlp_traces_endpoint"))


def _only_settings(values: Json) -> Json:
    return {name: value for name, value in values.items() if name not in _SET_ASIDE}


def _with_nested_parser(values: Json) -> Json:
    """vLLM takes `--reasoning-parser` in this place too."""
    options = dict(values.get("structured_outputs_config") or {})
    if "reasoning_parser" not in options:
        return values
    parser = {"reasoning_parser": options.pop("reasoning_parser")}
    return parser | values | {"structured_outputs_config": options}


def _with_vllms_key(settings: Layer) -> Layer:
    """A server that had a key under `vllm serve` must not come up open."""
    key = os.environ.get("VLLM_API_KEY")
    if not key or settings.keys() & {"api_key", "api_key_sha256", "api_keys"}:
        return settings
    return settings | {"api_key": Setting(key, "VLLM_API_KEY")}


def _with_model(flags: Layer, model: str | None) -> Layer:
    if model is None:
        return flags
    if "model" in flags:
        raise ConfigError("both MODEL and --model are given; keep one of them")
    return {"model": Setting(model, "MODEL")} | flags


def _with_definite_context(settings: Layer) -> Layer:
    """vLLM fits it to the cache, but requests are checked before any engine starts."""
    value, source = settings.get("ctx_size", (0, ""))
    if str(value).strip().lower() not in ("-1", "auto"):
        return settings
    print_warning(
        f"--max-model-len {value} means the model's own context here. If that does "
        "not fit the KV cache, the start fails and names the longest that does."
    )
    return settings | {"ctx_size": Setting(0, source)}


def _with_newer_flags(settings: Layer, unknown: Json) -> Layer:
    """Settings for a GPU may be checked with the CPU build, which is older."""
    is_for_gpu = "device" in settings and settings["device"].value == "gpu"
    if is_for_gpu and has_cpu_build():
        arguments = Setting(unknown, "vLLM's flags: engine_args")
        return stack({"engine_args": arguments}, settings)
    errors = [no_such_flag(flag_name(name)) for name in unknown]
    if has_cpu_build():
        errors.append("If only the GPU build of vLLM has it, add --device gpu")
    raise ConfigError("\n".join(errors))
