"""A model's state, from what Serve's controller says of its application."""

from drystream.gateway.backend import ModelState, ModelStatus
from drystream.messages import Json, ModelCard

_FAILING = ("UNHEALTHY", "DEPLOY_FAILED")  # Serve says so until a replacement runs
_SETTLED = ("HEALTHY", "UPSCALING", "DOWNSCALING")


def model_status(application: Json | None) -> ModelStatus:
    deployments = application["deployments"] if application else {}
    if not deployments.keys() >= {"model", "resolver"}:  # it has yet to be built
        has_failed = (
            application is not None and application["status"] == "DEPLOY_FAILED"
        )
        return ModelStatus(
            "failing" if has_failed else "starting",
            is_deployed=False,
            is_unbuilt=has_failed,
        )
    model, resolver = deployments["model"], deployments["resolver"]
    state = _state(model)
    if resolver["status"] == "DEPLOY_FAILED":
        state = "failing"
    card = model["deployment_config"].get("user_config")
    return ModelStatus(
        state,
        is_deployed=state == "ready"
        or (state != "failing" and model["status"] in _SETTLED),
        resolver_may_sleep=_may_sleep(resolver),
        card=ModelCard(**card) if card else None,
        replicas=running_replicas(model),
    )


def running_replicas(deployment: Json) -> int:
    return sum(
        replica["state"] in ("RUNNING", "PENDING_MIGRATION")
        for replica in deployment["replicas"]
    )


def _state(deployment: Json) -> ModelState:
    if running_replicas(deployment):
        return "ready"
    if deployment["status"] in _FAILING:
        return "failing"
    is_loading = any(
        replica["state"] != "STOPPING" for replica in deployment["replicas"]
    )
    if is_loading or deployment["status"] in ("UPDATING", "UPSCALING"):
        return "starting"
    return "scaled to zero"


def _may_sleep(deployment: Json) -> bool:
    autoscaling = deployment["deployment_config"].get("autoscaling_config") or {}
    return bool(autoscaling.get("min_replicas") == 0)
