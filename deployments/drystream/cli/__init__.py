"""The `drystream` command.

Each subcommand imports what it needs late, so that `check` never loads Ray.
"""

import json
import os
from typing import Annotated

import typer
from rich.table import Table

from drystream.cli.checked import CheckedModel, check_models
from drystream.cli.command_line import CommandLine
from drystream.cli.console import output_console
from drystream.cli.options import CommandWithVllmsFlags, with_config
from drystream.cli.printed import Form, settings_as_yaml
from drystream.client import DEFAULT_URL
from drystream.errors import ConfigError

__all__ = ["app"]

_VLLMS_FLAGS = "It also takes the flags of `vllm serve`; see docs/porting.md."

app = typer.Typer(
    help="An LLM server on Ray Serve and vLLM, with DRY and streams that never leak.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _print_summary(models: list[CheckedModel]) -> None:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", overflow="fold")
    table.add_column(overflow="fold")
    for model in models:
        if table.rows:
            table.add_row()
        for row in model.summary:
            table.add_row(*row)
    output_console.print(table)


def _export_traces(endpoint: str) -> None:
    """Ray's processes inherit these. As in vLLM, the default is plain gRPC."""
    os.environ["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"] = endpoint
    os.environ.setdefault("OTEL_EXPORTER_OTLP_TRACES_INSECURE", "true")
    if not os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL"):
        os.environ.setdefault("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "grpc")


@app.command(cls=CommandWithVllmsFlags, epilog=_VLLMS_FLAGS)
@with_config
def serve(
    line: CommandLine,
    address: Annotated[
        str | None,
        typer.Option(
            help="Deploy to this running Ray cluster, such as http://head:8265, "
            "and exit."
        ),
    ] = None,
) -> None:
    """Start a local Ray and serve one model or several on it."""
    config = line.config
    if line.traces_endpoint:
        if address:
            raise ConfigError(
                "--otlp-traces-endpoint cannot reach a running cluster; "
                "set OTEL_EXPORTER_OTLP_TRACES_ENDPOINT on its nodes"
            )
        _export_traces(line.traces_endpoint)
    models = check_models(config, "deploy" if address else "serve", line.parsers)
    _print_summary(models)
    pinned = config.with_models(model.pinned for model in models)
    if address:
        from drystream.cli.remote import deploy

        deploy(config, pinned, address)
    else:
        from drystream.cli.local import run

        cards = [model.card for model in models if model.card]
        run(pinned, cards)


# A docstring's line breaks would show in the list of commands, so a long help text is
# given as `help`.
@app.command(
    help="Validate the settings against each model's tokenizer, "
    "with no Ray, torch or model weights.",
    cls=CommandWithVllmsFlags,
    epilog=_VLLMS_FLAGS,
)
@with_config
def check(
    line: CommandLine,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print what /props would.")
    ] = False,
    form: Annotated[
        Form | None,
        typer.Option(
            "--print",
            help="Print the settings as a config file, or as the Helm chart's values.",
        ),
    ] = None,
) -> None:
    if form and as_json:
        raise ConfigError("--json and --print cannot be combined")
    config = line.config
    models = check_models(config, "check", line.parsers)
    if form:
        print(settings_as_yaml(line, models, form), end="")
        return
    if not as_json:
        _print_summary(models)
        return
    props = {}
    for model in models:
        props.update(model.props)
    if config.models:
        print(json.dumps(props, indent=2))
    else:
        print(json.dumps(props[models[0].pinned.name], indent=2))


@app.command(
    help="Talk to a running server. Reasoning is dimmed. "
    "Ctrl-C ends a reply, and Ctrl-D the chat."
)
def chat(
    url: Annotated[str, typer.Option(help="The server's address.")] = DEFAULT_URL,
    api_key: Annotated[
        str | None, typer.Option(envvar="DRYSTREAM_API_KEY", help="The server's key.")
    ] = None,
    system: Annotated[str | None, typer.Option(help="A system message.")] = None,
    think: Annotated[
        bool | None,
        typer.Option(help="Turn thinking on or off, where the model has both."),
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(help="The model or adapter, where the server has several."),
    ] = None,
) -> None:
    from drystream.cli.chat import converse

    converse(url, api_key, system, think, model)
