"""`drystream serve --address`: sends a Serve config to a running cluster.

The cluster keeps serving after the command exits.
"""

import time
from typing import Any

from ray.dashboard.modules.serve.sdk import ServeSubmissionClient
from ray.dashboard.utils import get_address_for_submission_client

from drystream.cli.console import output_console
from drystream.cli.progress import wait_for_applications
from drystream.config import Config, ModelConfig
from drystream.errors import ConfigError
from drystream.ray_serve.applications import applications, is_ours

_DASHBOARD_PORT = ":8265"
_LONGEST_SHOWN_ERROR = 400


def deploy(typed: Config, pinned: Config, address: str) -> None:
    if "metrics_port" in typed.model_fields_set:
        raise ConfigError(
            "metrics_port applies to a local Ray; on a cluster, ray start sets it"
        )
    models = map(_for_the_cluster, typed.served_models(), pinned.served_models())
    config = typed.with_models(models)
    try:
        client = _connect(address)
        before = client.get_serve_details()
        client.deploy_applications(_serve_config(config, before))
    except Exception as error:  # Ray's client raises several unrelated kinds
        cause = " ".join(str(error).split())[:_LONGEST_SHOWN_ERROR]
        raise ConfigError(f"cannot deploy to {address}: {cause}") from None
    # Until the controller's next turn, the status is the previous deployment's.
    time.sleep(1)
    failures = wait_for_applications(
        config, lambda: client.get_serve_details()["applications"]
    )
    if failures:
        raise ConfigError("\n".join([*failures, "The other models are deployed."]))
    http = client.get_serve_details()["http_options"]
    output_console.print(
        f"Deployed. The cluster serves it on {http['host']}:{http['port']}.",
        style="bold green",
    )


def _connect(address: str) -> ServeSubmissionClient:
    if address.endswith(_DASHBOARD_PORT) and "://" not in address:
        address = f"http://{address}"
    return ServeSubmissionClient(get_address_for_submission_client(address))


def _for_the_cluster(typed: ModelConfig, pinned: ModelConfig) -> ModelConfig:
    """Makes folders absolute, and puts a template's text in place of its local file.

    The commit is left for the builder to pin. If it were sent from here, a new one
    would restart the model for a mere change of breakers.
    """
    keys = ("model", "tokenizer", "chat_template_text", "adapters")
    changes = {key: getattr(pinned, key) for key in keys if getattr(pinned, key)}
    if typed.chat_template_file:
        changes["chat_template_file"] = None
    return typed.model_copy(update=changes)


def _serve_config(config: Config, cluster: dict[str, Any]) -> dict[str, Any]:
    """A Serve config replaces every application, so the others are sent again."""
    others = []
    for application in cluster["applications"].values():
        deployed = application.get("deployed_app_config")
        if deployed and not is_ours(deployed):
            others.append(deployed)
    serve_config: dict[str, Any] = {"applications": [*others, *applications(config)]}
    if running := cluster.get("http_options"):
        _check_http_options(config, running)
    else:
        serve_config["http_options"] = {"host": config.host, "port": config.port}
    return serve_config


def _check_http_options(config: Config, running: dict[str, Any]) -> None:
    for key in config.model_fields_set & {"host", "port"}:
        if getattr(config, key) != running[key]:
            raise ConfigError(
                f"Serve is running with {key} {running[key]}, "
                "which only a restart of Serve can change"
            )
