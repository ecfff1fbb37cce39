"""The `drystream` command. Each subcommand imports what it needs late, so that `check` never loads Ray."""

import json
from typing import Annotated

import typer
from huggingface_hub.utils.tqdm import disable_progress_bars
from rich.table import Table

from drystream.cli.console import error_console, output_console
from drystream.cli.options import with_config
from drystream.client import DEFAULT_URL
from drystream.config import Config
from drystream.resolver import report
from drystream.resolver.files import pin
from drystream.resolver.profile import Profile
from drystream.resolver.resolver import Resolver

__all__ = ["app"]

app = typer.Typer(
    help="An LLM server on Ray Serve and vLLM, with DRY and streams that never leak.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _resolve(config: Config) -> tuple[Config, Resolver]:
    disable_progress_bars()
    config = pin(config)
    resolver = Resolver(Profile(config), config)
    for warning in report.warnings(resolver):
        error_console.print(f"warning: {warning}", style="yellow")
    return config, resolver


def _print_summary(resolver: Resolver) -> None:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", overflow="fold")
    table.add_column(overflow="fold")
    for row in report.summary(resolver):
        table.add_row(*row)
    output_console.print(table)


@app.command()
@with_config
def serve(
    config: Config,
    address: Annotated[
        str | None,
        typer.Option(help="Deploy to this running Ray cluster, such as http://head:8265, and exit."),
    ] = None,
) -> None:
    """Start a local Ray and serve a model on it."""
    pinned, resolver = _resolve(config)
    _print_summary(resolver)
    if address:
        from drystream.cli.remote import deploy

        deploy(config, pinned, address)
    else:
        from drystream.cli.local import run

        run(pinned, resolver.profile)


@app.command()
@with_config
def check(
    config: Config, as_json: Annotated[bool, typer.Option("--json", help="Print what /props would.")] = False
) -> None:
    """Validate the settings against the model's tokenizer, with no Ray, torch or weights."""
    _, resolver = _resolve(config)
    if as_json:
        print(json.dumps(report.props(resolver), indent=2))
    else:
        _print_summary(resolver)


@app.command()
def chat(
    url: Annotated[str, typer.Option(help="The server's address.")] = DEFAULT_URL,
    api_key: Annotated[str | None, typer.Option(envvar="DRYSTREAM_API_KEY", help="The server's key.")] = None,
    system: Annotated[str | None, typer.Option(help="A system message.")] = None,
    think: Annotated[bool | None, typer.Option(help="Turn thinking on or off, where the model has both.")] = None,
) -> None:
    """Talk to a running server. Reasoning is dimmed. Ctrl-C ends a reply, and Ctrl-D the chat."""
    from drystream.cli.chat import converse

    converse(url, api_key, system, think)
