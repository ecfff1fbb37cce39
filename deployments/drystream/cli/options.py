"""One flag for each setting, derived from the schema, for every command that takes a `Config`."""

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
from drystream.config.schema import Limits
from drystream.config.sources import LISTS, MAPPINGS, flag_name
from drystream.errors import DrystreamError
from drystream.sampling import Sampling

_PANELS: dict[str, type[BaseModel]] = {
    "Model": EngineConfig,
    "Sampling defaults": Sampling,
    "Limits": Limits,
    "Serving": LiveConfig,
    "Cluster": Config,
}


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
    return "N" if isinstance(default, int | float) else "TEXT"


def _parameter(key: str) -> inspect.Parameter:
    field = Config.model_fields[key]
    names = [name for name, target in SYNONYMS.items() if target == key]
    shows_default = isinstance(field.default, int | float | str)
    option = typer.Option(
        *map(flag_name, [key, *names]),
        help=escape(field.description or ""),
        metavar=_placeholder(key),
        show_default=str(field.default) if shows_default else False,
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


def with_config(command: Callable[..., None]) -> Callable[..., None]:
    """Replaces the command's first parameter, a `Config`, with the flags that make one."""

    @functools.wraps(command)
    def run(config_file: Path | None, **values: Any) -> None:
        flags = {key: values.pop(key) for key in Config.model_fields}
        try:
            command(load_config(flags, os.environ, config_file), **values)
        except DrystreamError as error:
            fail(error)

    file = Annotated[
        Path | None, typer.Option("--config", help="A YAML file of settings.")
    ]
    own = list(inspect.signature(command).parameters.values())[1:]
    order = ["Model", "DRY", *_PANELS]
    parameters = [
        inspect.Parameter(
            "config_file",
            inspect.Parameter.POSITIONAL_OR_KEYWORD,
            default=None,
            annotation=file,
        ),
        *own,
        *map(
            _parameter,
            sorted(Config.model_fields, key=lambda key: order.index(_panel(key))),
        ),
    ]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {
        parameter.name: parameter.annotation for parameter in parameters
    }
    del run.__wrapped__
    return run
