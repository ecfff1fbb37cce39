"""How many replicas each deployment has, and how much each one takes on."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from drystream.core.sampling import Count, Number, Positive

DEPLOYMENT_LIMITS = ("max_ongoing_requests", "max_queued_requests")
"""Serve takes these as a deployment's own options, and the rest as its autoscaling."""
FIXED_AUTOSCALING = {
    "look_back_period_s": 15,
    "policy": {"policy_function": "drystream.ray_serve.autoscaling:policy"},
}
MAX_ONGOING_REQUESTS = 256
"""The default for a model replica."""


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _empty_is_unset(cls, typed: Any) -> Any:
        if not isinstance(typed, dict):
            return typed
        return {key: value for key, value in typed.items() if value is not None}


class Replicas(_Section):
    min_replicas: Positive = 1
    max_replicas: Positive = 1
    target_ongoing_requests: Number = Field(32, gt=0)
    max_ongoing_requests: Positive = MAX_ONGOING_REQUESTS
    max_queued_requests: Positive = 256
    upscale_delay_s: Number = Field(10, ge=0)
    downscale_delay_s: Number = Field(300, ge=0)

    @model_validator(mode="after")
    def _range_is_not_empty(self) -> Self:
        if self.max_replicas < self.min_replicas:
            raise ValueError(
                f"max_replicas ({self.max_replicas}) "
                f"is below min_replicas ({self.min_replicas})"
            )
        return self

    def serve_options(self, drain_timeout: float) -> dict[str, Any]:
        autoscaling = self.model_dump()
        options = {key: autoscaling.pop(key) for key in DEPLOYMENT_LIMITS}
        options["graceful_shutdown_timeout_s"] = drain_timeout
        options["autoscaling_config"] = autoscaling | FIXED_AUTOSCALING
        return options


class ModelReplicas(Replicas):
    min_replicas: Count = 1


class GatewayReplicas(Replicas):
    target_ongoing_requests: Number = Field(128, gt=0)
    # Above what a model replica runs and queues, so that overload is refused in the
    # client's dialect.
    max_ongoing_requests: Positive = 1024


class ResolverReplicas(Replicas):
    min_replicas: Count = 1
    target_ongoing_requests: Number = Field(4, gt=0)
    max_ongoing_requests: Positive = 32
    max_queued_requests: Positive = 1024


class Scaling(_Section):
    model: ModelReplicas = ModelReplicas()
    gateway: GatewayReplicas = GatewayReplicas()
    resolver: ResolverReplicas = ResolverReplicas()


class Cpus(_Section):
    """What Ray reserves for one replica. The defaults fit on two cores."""

    model: Number = Field(1, gt=0)
    gateway: Number = Field(0.5, ge=0)
    resolver: Number = Field(0.5, ge=0)
