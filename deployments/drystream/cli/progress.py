"""Waiting for a deployment, and saying why it failed."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from drystream.cli.console import error_console
from drystream.errors import ConfigError, raised_errors

_SECONDS_BETWEEN_LOG_LINES = 30


@dataclass(frozen=True)
class Progress:
    status: str
    message: str
    deployments: Mapping[str, tuple[str, str]]
    """Each deployment's status and message."""


def wait_until_running(look: Callable[[], Progress]) -> None:
    started, shown, shown_at = time.monotonic(), "", 0.0
    with error_console.status("Starting") as spinner:
        while (progress := look()).status != "RUNNING":
            messages = [progress.message, *(message for _, message in progress.deployments.values())]
            # Serve retries a constructor that raised, which would only repeat a long wait.
            if (errors := raised_errors("\n".join(messages))) or progress.status == "DEPLOY_FAILED":
                raise ConfigError(errors[-1] if errors else max(messages, key=len).strip().partition("\n")[0])
            waiting = [name for name, (status, _) in progress.deployments.items() if status != "HEALTHY"]
            text, elapsed = (
                f"Loading the {', '.join(sorted(waiting)) or 'application'}",
                time.monotonic() - started,
            )
            spinner.update(f"{text} ({elapsed:.0f} s)")
            if not error_console.is_terminal and (text != shown or elapsed > shown_at + _SECONDS_BETWEEN_LOG_LINES):
                error_console.print(f"{text} ({elapsed:.0f} s)")
                shown, shown_at = text, elapsed
            time.sleep(1)  # a look costs Serve tens of milliseconds, on cores that the model needs
