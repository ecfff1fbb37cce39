"""The `drystream` command.

Each subcommand imports what it needs late, so that `check` never loads Ray.
"""

import json
from typing import Annotated

import typer
from rich.table import Table

from drystream.cli.checked import CheckedModel, check_models
from drystream.cli.console import output_console
from drystream.cli.options import with_config
from drystream.client import DEFAULT_URL
from drystream.config import Config

__all__ = ["app"]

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


@app.command()
@with_config
def serve(
    config: Config,
    address: Annotated[
        str | None,
        typer.Option(
            help="Deploy to this running Ray cluster, such as http://head:8265, "
            "and exit."
        ),
    ] = None,
) -> None:
    """Start a local Ray and serve one model or several on it."""
    models = check_models(config, "deploy" if address else "serve")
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
    "with no Ray, torch or model weights."
)
@with_config
def check(
    config: Config,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print what /props would.")
    ] = False,
) -> None:
    models = check_models(config, "check")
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
