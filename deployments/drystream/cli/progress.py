"""Waiting for a deployment, and saying why it failed."""

import time
from collections.abc import Callable

from drystream.cli.console import error_console
from drystream.config import Config
from drystream.config.names import application_name
from drystream.errors import ConfigError, raised_errors
from drystream.messages import Json
from drystream.serve_config import APPLICATION

_SECONDS_BETWEEN_LOG_LINES = 30


def wait_for_applications(
    config: Config, read_applications: Callable[[], dict[str, Json]]
) -> list[str]:
    """Returns an error for each of several models that failed. It raises if that leaves nothing to serve."""
    waiting = {APPLICATION: ""} | {
        application_name(APPLICATION, name): name for name in config.models
    }
    failures = []
    started, shown, shown_at = time.monotonic(), "", 0.0
    with error_console.status("Starting") as spinner:
        while True:
            applications = read_applications()
            for name, model in list(waiting.items()):
                if cause := _failure(applications[name]):
                    if not model:
                        raise ConfigError(cause)
                    failures.append(f"models.{model}: {cause}")
                if cause or applications[name]["status"] == "RUNNING":
                    del waiting[name]
            if not waiting:
                break
            parts = [
                model or _unready_parts(applications[name])
                for name, model in waiting.items()
            ]
            text = f"Loading {', '.join(parts)}"
            elapsed = time.monotonic() - started
            spinner.update(f"{text} ({elapsed:.0f} s)")
            if not error_console.is_terminal and (
                text != shown or elapsed > shown_at + _SECONDS_BETWEEN_LOG_LINES
            ):
                error_console.print(f"{text} ({elapsed:.0f} s)")
                shown, shown_at = text, elapsed
            time.sleep(
                1
            )  # a look costs Serve tens of milliseconds, on cores that the model needs
    if failures and len(failures) == len(config.models):
        raise ConfigError("\n".join(failures))
    return failures


def _failure(application: Json) -> str | None:
    if application["status"] == "RUNNING":
        return None
    messages = [
        application["message"],
        *(each["message"] for each in application["deployments"].values()),
    ]
    # Serve retries a constructor that raised, which would only repeat a long wait.
    if errors := raised_errors("\n".join(messages)):
        return errors[-1]
    if application["status"] == "DEPLOY_FAILED":
        return (
            str(max(messages, key=len)).strip().partition("\n")[0]
            or "the deployment failed"
        )
    return None


def _unready_parts(application: Json) -> str:
    unready = [
        name
        for name, each in application["deployments"].items()
        if each["status"] != "HEALTHY"
    ]
    return f"the {', '.join(sorted(unready)) or 'application'}"
