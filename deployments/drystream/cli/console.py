"""Where the commands print."""

import sys
from typing import NoReturn

import typer
from rich.console import Console

_WIDTH_WITHOUT_A_TERMINAL = 200


def _console(stderr: bool) -> Console:
    """Prints text as it is: a breaker or a reply may look like Rich's markup."""
    stream = sys.stderr if stderr else sys.stdout
    return Console(
        stderr=stderr,
        markup=False,
        highlight=False,
        emoji=False,
        soft_wrap=True,
        width=None if stream.isatty() else _WIDTH_WITHOUT_A_TERMINAL,
    )


output_console = _console(stderr=False)
error_console = _console(stderr=True)


def print_warning(text: str) -> None:
    error_console.print(f"warning: {text}", style="yellow")


def print_error(error: Exception | str) -> None:
    error_console.print(f"error: {error}", style="red")


def fail(error: Exception) -> NoReturn:
    print_error(error)
    raise typer.Exit(1)
