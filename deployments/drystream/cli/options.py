"""Derives one flag for each setting, for every command that takes a `Config`."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import BaseModel
from rich.markup import escape
from typer.core import TyperCommand, TyperOption

from drystream.cli.command_line import read_command_line
from drystream.cli.console import fail
from drystream.cli.vllm_flags.words import split_words
from drystream.config import Config, EngineConfig, LiveConfig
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


class CommandWithVllmsFlags(TyperCommand):
    """Sets vLLM's flags aside, before our own parser would refuse them."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        takes_a_value = {
            spelling: not option.is_flag
            for option in self.params
            if isinstance(option, TyperOption)
            for spelling in option.opts
        }
        try:
            ctx.obj = split_words(args, takes_a_value)
        except DrystreamError as error:
            fail(error)
        return super().parse_args(ctx, ctx.obj.own)


def with_config(command: Callable[..., None]) -> Callable[..., None]:
    """Replaces the first parameter, a `CommandLine`, with the flags that make one."""

    def run(
        context: typer.Context,
        model_argument: Annotated[
            str | None, typer.Argument(metavar="MODEL", help="The same as --model.")
        ] = None,
        config_file: Annotated[
            Path | None, typer.Option("--config", help="A YAML file of settings.")
        ] = None,
        **values: Any,
    ) -> None:
        flags = {key: values.pop(key) for key in Config.model_fields}
        try:
            line = read_command_line(model_argument, flags, context.obj, config_file)
            command(line, **values)
        except DrystreamError as error:
            fail(error)

    *common_parameters, _ = inspect.signature(run).parameters.values()
    functools.update_wrapper(run, command)
    _, *own_parameters = inspect.signature(command).parameters.values()
    keys = sorted(Config.model_fields, key=lambda key: _PANEL_ORDER.index(_panel(key)))
    settings = [_setting_parameter(key) for key in keys]
    parameters = [*common_parameters, *own_parameters, *settings]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {
        parameter.name: parameter.annotation for parameter in parameters
    }
    del run.__wrapped__  # type: ignore[attr-defined]
    return run
