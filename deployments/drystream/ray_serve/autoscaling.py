"""The policy by which Serve scales our deployments. It runs in Serve's controller."""

from typing import Any

from ray.serve.autoscaling_policy import replica_queue_length_autoscaling_policy
from ray.serve.config import AutoscalingContext


def policy(context: AutoscalingContext) -> tuple[float, dict[str, Any]]:
    """Enough replicas for the count of requests, and for what the engines report.

    Each engine's `pressure` is the number of engines that its own work needs. A request
    in a gateway's queue needs one of an engine's `seats`.
    """
    for_requests, state = replica_queue_length_autoscaling_policy(context)
    reports = context.aggregated_metrics or {}
    for_engines = sum(reports.get("pressure", {}).values())
    if seats := max(reports.get("seats", {}).values(), default=0):
        for_engines += context.total_queued_requests / seats
    # An engine that is exactly full must not tip over by the error of an average.
    return max(for_requests, round(for_engines, 3)), state
