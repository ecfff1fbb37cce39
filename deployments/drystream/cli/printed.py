"""Writes the settings of a command line as a config file, or as the chart's values."""

from typing import Literal

import yaml

from drystream.cli.checked import CheckedModel
from drystream.cli.command_line import CommandLine
from drystream.cli.console import print_warning
from drystream.config.layers import overlay
from drystream.config.models import ADDRESS_SETTINGS
from drystream.core.messages import Json

Form = Literal["config", "values"]


def settings_as_yaml(line: CommandLine, models: list[CheckedModel], form: Form) -> str:
    settings = _settings(line, models)
    if line.traces_endpoint:
        print_warning(
            "--otlp-traces-endpoint is no setting. "
            "Set OTEL_EXPORTER_OTLP_TRACES_ENDPOINT where the server runs."
        )
    if form == "values":
        settings = _as_values(settings, models)
    return yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)


def _settings(line: CommandLine, models: list[CheckedModel]) -> Json:
    config = line.config
    given_keys = set(line.settings)
    settings = config.model_dump(mode="json", include=given_keys, exclude_unset=True)
    if settings.pop("api_key", None):
        settings["api_key_sha256"] = config.live_settings()["api_key_sha256"]
    if config.models:
        # The config's own entries repeat all the settings at the top.
        settings["models"] = line.settings["models"].value
    for given, checked in zip(config.served_models(), models, strict=True):
        if given.family != checked.pinned.family:  # a parser's flag has chosen it
            chosen: Json = {"family": checked.pinned.family}
            if config.models:
                chosen = {"models": {given.name: chosen}}
            settings = overlay(settings, chosen)
    return settings


def _as_values(settings: Json, models: list[CheckedModel]) -> Json:
    config = {key: settings[key] for key in settings if key not in ADDRESS_SETTINGS}
    if "api_key_sha256" in config:
        print_warning(
            "With only the key's digest, helm test fails and a new cluster cannot ask "
            "the old one for its size. Name a Secret in secrets.apiKey instead."
        )
    first = models[0].pinned
    if "models" in config:
        gpus = config.get("tensor_parallel_size", 1)
        gpus *= config.get("pipeline_parallel_size", 1)
        return {"gpus": gpus if first.on_gpu else 0, "config": config}
    if config.pop("chat_template_file", None):  # the pods do not have the file
        config["chat_template_text"] = first.chat_template_text
    return {"gpus": first.gpus_per_replica, "config": config}
