"""Waiting for a deployment, and saying why it failed."""

import time
from collections.abc import Callable

from rich.status import Status

from drystream.cli.console import error_console
from drystream.config import Config
from drystream.config.names import application_name
from drystream.core.messages import Json
from drystream.errors import ConfigError, raised_errors
from drystream.ray_serve.applications import APPLICATION

# Each poll costs Serve tens of milliseconds, on cores that the model needs.
_POLL_SECONDS = 1
_SECONDS_BETWEEN_LOG_LINES = 30


class _ProgressDisplay:
    """Updates a spinner. Where there is no terminal, it prints a line now and then."""

    def __init__(self, spinner: Status) -> None:
        self._spinner = spinner
        self._started = time.monotonic()
        self._logged_text = ""
        self._logged_at = 0.0

    def show(self, text: str) -> None:
        elapsed = time.monotonic() - self._started
        line = f"{text} ({elapsed:.0f} s)"
        self._spinner.update(line)
        if error_console.is_terminal:
            return
        is_due = elapsed > self._logged_at + _SECONDS_BETWEEN_LOG_LINES
        if is_due or text != self._logged_text:
            error_console.print(line)
            self._logged_text = text
            self._logged_at = elapsed


def wait_for_applications(
    config: Config, read_applications: Callable[[], dict[str, Json]]
) -> list[str]:
    """Returns an error for each of several models that failed.

    Raises ConfigError if that leaves nothing to serve.
    """
    # Each application, with its model's name. The gateway's own application has none.
    waiting = {APPLICATION: ""}
    for model in config.models:
        waiting[application_name(APPLICATION, model)] = model
    failures = []
    with error_console.status("Starting") as spinner:
        display = _ProgressDisplay(spinner)
        while True:
            applications = read_applications()
            for name, model in list(waiting.items()):
                if applications[name]["status"] == "RUNNING":
                    del waiting[name]
                elif cause := _failure(applications[name]):
                    if not model:
                        raise ConfigError(cause)
                    failures.append(f"models.{model}: {cause}")
                    del waiting[name]
            if not waiting:
                break
            display.show(_loading_text(waiting, applications))
            time.sleep(_POLL_SECONDS)
    if failures and len(failures) == len(config.models):
        raise ConfigError("\n".join(failures))
    return failures


def _failure(application: Json) -> str | None:
    """Why an application that is not running has failed, or None if it has not."""
    messages = [application["message"]]
    for deployment in application["deployments"].values():
        messages.append(deployment["message"])
    # Serve retries a constructor that raised, which would only repeat a long wait.
    if errors := raised_errors("\n".join(messages)):
        return errors[-1]
    if application["status"] != "DEPLOY_FAILED":
        return None
    longest = str(max(messages, key=len))
    first_line = longest.strip().partition("\n")[0]
    if not first_line:
        return "the deployment failed"
    return first_line


def _loading_text(waiting: dict[str, str], applications: dict[str, Json]) -> str:
    parts = []
    for name, model in waiting.items():
        if model:
            parts.append(model)
        else:
            parts.append(_unready_deployments(applications[name]))
    return f"Loading {', '.join(parts)}"


def _unready_deployments(application: Json) -> str:
    unready = [
        name
        for name, deployment in application["deployments"].items()
        if deployment["status"] != "HEALTHY"
    ]
    if not unready:
        return "the application"
    return f"the {', '.join(sorted(unready))}"
