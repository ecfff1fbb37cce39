"""`drystream serve --address`: a Serve config for a running cluster, which keeps serving after we exit."""

import time
from typing import Any

from ray.dashboard.modules.serve.sdk import ServeSubmissionClient
from ray.dashboard.utils import get_address_for_submission_client

from drystream.cli.console import output_console
from drystream.cli.progress import wait_for_applications
from drystream.config import Config, ModelConfig
from drystream.errors import ConfigError
from drystream.serve_config import applications, is_ours

_DASHBOARD_PORT = ":8265"


def deploy(typed: Config, pinned: Config, address: str) -> None:
    if "metrics_port" in typed.model_fields_set:
        raise ConfigError(
            "metrics_port applies to a local Ray; on a cluster, ray start sets it"
        )
    config = typed.with_models(
        map(_for_the_cluster, typed.served_models(), pinned.served_models())
    )
    try:
        url = (
            f"http://{address}"
            if address.endswith(_DASHBOARD_PORT) and "://" not in address
            else address
        )
        client = ServeSubmissionClient(get_address_for_submission_client(url))
        before = client.get_serve_details()
        client.deploy_applications(_serve_config(config, before))
    except Exception as error:  # Ray's client raises several unrelated kinds
        raise ConfigError(
            f"cannot deploy to {address}: {' '.join(str(error).split())[:400]}"
        ) from None
    time.sleep(
        1
    )  # until the controller's next turn, the status is the previous deployment's
    if failures := wait_for_applications(
        config, lambda: client.get_serve_details()["applications"]
    ):
        raise ConfigError("\n".join([*failures, "The other models are deployed."]))
    http = client.get_serve_details()["http_options"]
    output_console.print(
        f"Deployed. The cluster serves it on {http['host']}:{http['port']}.",
        style="bold green",
    )


def _for_the_cluster(typed: ModelConfig, pinned: ModelConfig) -> ModelConfig:
    """Absolute folders, and the template's text in place of a file that only this machine has.

    The builder pins the commit. Sent from here, a new one would restart the model for a change of breakers.
    """
    keys = ("model", "tokenizer", "chat_template_text", "adapters")
    changes = {key: getattr(pinned, key) for key in keys if getattr(pinned, key)}
    if typed.chat_template_file:
        changes["chat_template_file"] = None
    return typed.model_copy(update=changes)


def _serve_config(config: Config, cluster: dict[str, Any]) -> dict[str, Any]:
    """A Serve config replaces all the others, so those that are there are sent again."""
    deployed = [
        application.get("deployed_app_config")
        for application in cluster["applications"].values()
    ]
    others = [
        application
        for application in deployed
        if application and not is_ours(application)
    ]
    serve_config: dict[str, Any] = {"applications": [*others, *applications(config)]}
    running = cluster.get("http_options")
    if not running:
        return serve_config | {
            "http_options": {"host": config.host, "port": config.port}
        }
    for key in config.model_fields_set & {"host", "port"}:
        if getattr(config, key) != running[key]:
            raise ConfigError(
                f"Serve is running with {key} {running[key]}, which only a restart of Serve can change"
            )
    return serve_config
