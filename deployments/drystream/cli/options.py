"""Derives one flag for each setting, for every command that takes a `Config`."""

import functools
import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import BaseModel
from rich.markup import escape

from drystream.cli.console import fail
from drystream.config import Config, EngineConfig, LiveConfig, load_config
from drystream.config.names import SYNONYMS
from drystream.config.settings import Limits
from drystream.config.sources import LISTS, MAPPINGS, flag_name
from drystream.core.sampling import Sampling
from drystream.errors import DrystreamError

_PANELS: dict[str, type[BaseModel]] = {
    "Model": EngineConfig,
    "Sampling defaults": Sampling,
    "Limits": Limits,
    "Serving": LiveConfig,
    "Cluster": Config,
}
_PANEL_ORDER = ["Model", "DRY", *_PANELS]


def _panel(key: str) -> str:
    if key.startswith("dry_"):
        return "DRY"
    if key in ("models", "default_model", "adapters"):
        return "Model"
    return next(name for name, group in _PANELS.items() if key in group.model_fields)


def _placeholder(key: str) -> str:
    default = Config.model_fields[key].default
    if key in MAPPINGS:
        return "KEY=JSON"
    if isinstance(default, bool):
        return "true|false"
    if isinstance(default, int | float):
        return "N"
    return "TEXT"


def _shown_default(key: str) -> str | bool:
    default = Config.model_fields[key].default
    if isinstance(default, int | float | str):
        return str(default)
    return False


def _setting_parameter(key: str) -> inspect.Parameter:
    synonyms = [name for name, target in SYNONYMS.items() if target == key]
    option = typer.Option(
        *map(flag_name, [key, *synonyms]),
        help=escape(Config.model_fields[key].description or ""),
        metavar=_placeholder(key),
        show_default=_shown_default(key),
        rich_help_panel=_panel(key),
    )
    # Values stay text here, so that one validator words every error.
    kind = list[str] if key in MAPPINGS + LISTS else str
    return inspect.Parameter(
        key,
        inspect.Parameter.KEYWORD_ONLY,
        default=None,
        annotation=Annotated[kind | None, option],
    )


def _config_file_parameter() -> inspect.Parameter:
    option = typer.Option("--config", help="A YAML file of settings.")
    return inspect.Parameter(
        "config_file",
        inspect.Parameter.POSITIONAL_OR_KEYWORD,
        default=None,
        annotation=Annotated[Path | None, option],
    )


def with_config(command: Callable[..., None]) -> Callable[..., None]:
    """Replaces the first parameter, a `Config`, with the flags that make one."""

    @functools.wraps(command)
    def run(config_file: Path | None, **values: Any) -> None:
        flags = {key: values.pop(key) for key in Config.model_fields}
        try:
            config = load_config(flags, os.environ, config_file)
            command(config, **values)
        except DrystreamError as error:
            fail(error)

    _, *own_parameters = inspect.signature(command).parameters.values()
    keys = sorted(Config.model_fields, key=lambda key: _PANEL_ORDER.index(_panel(key)))
    settings = [_setting_parameter(key) for key in keys]
    parameters = [_config_file_parameter(), *own_parameters, *settings]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {
        parameter.name: parameter.annotation for parameter in parameters
    }
    del run.__wrapped__
    return run
