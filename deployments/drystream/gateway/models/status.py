"""A model's state, from what Serve's controller says of its application."""

from drystream.core.messages import Json, ModelCard
from drystream.gateway.models.backend import ModelReplica, ModelState, ModelStatus

_FAILING = ("UNHEALTHY", "DEPLOY_FAILED")  # Serve says so until a replacement runs
_SETTLED = ("HEALTHY", "UPSCALING", "DOWNSCALING")
_RUNNING = ("RUNNING", "PENDING_MIGRATION")


def model_status(application: Json | None) -> ModelStatus:
    if not application:
        return ModelStatus("starting", is_deployed=False)
    deployments = application["deployments"]
    is_built = "model" in deployments and "resolver" in deployments
    if not is_built:
        if application["status"] == "DEPLOY_FAILED":
            return ModelStatus("failing", is_deployed=False, is_unbuilt=True)
        return ModelStatus("starting", is_deployed=False)

    model = deployments["model"]
    resolver = deployments["resolver"]
    state = _state(model)
    if resolver["status"] == "DEPLOY_FAILED":
        state = "failing"
    is_settled = state != "failing" and model["status"] in _SETTLED
    card = model["deployment_config"].get("user_config")
    return ModelStatus(
        state,
        is_deployed=state == "ready" or is_settled,
        resolver_may_sleep=_may_sleep(resolver),
        card=ModelCard(**card) if card else None,
        replicas=running_replicas(model),
        max_ongoing_requests=model["deployment_config"]["max_ongoing_requests"],
        started_replicas=tuple(
            ModelReplica(replica["replica_id"], replica["actor_name"])
            for replica in model["replicas"]
            if replica["state"] != "STARTING"
        ),
    )


def running_replicas(deployment: Json) -> int:
    replicas = deployment["replicas"]
    return sum(replica["state"] in _RUNNING for replica in replicas)


def _state(deployment: Json) -> ModelState:
    if running_replicas(deployment):
        return "ready"
    if deployment["status"] in _FAILING:
        return "failing"
    replicas = deployment["replicas"]
    is_loading = any(replica["state"] != "STOPPING" for replica in replicas)
    if is_loading or deployment["status"] in ("UPDATING", "UPSCALING"):
        return "starting"
    return "scaled to zero"


def _may_sleep(deployment: Json) -> bool:
    autoscaling = deployment["deployment_config"].get("autoscaling_config") or {}
    return bool(autoscaling.get("min_replicas") == 0)
