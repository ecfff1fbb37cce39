import sys
from typing import NoReturn

import typer
from rich.console import Console


def _console(stderr: bool) -> Console:
    """Prints text as it is: a breaker or a reply may look like Rich's markup."""
    is_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    return Console(
        stderr=stderr,
        markup=False,
        highlight=False,
        emoji=False,
        soft_wrap=True,
        width=None if is_terminal else 200,
    )


output_console = _console(stderr=False)
error_console = _console(stderr=True)


def fail(error: Exception) -> NoReturn:
    error_console.print(f"error: {error}", style="red")
    raise typer.Exit(1)
