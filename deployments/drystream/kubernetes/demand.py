"""How many replicas a new cluster needs before it takes over, and how many calls make Serve start them."""

import math
import time
from collections.abc import Callable

from drystream.config.names import application_name
from drystream.gateway.status import running_replicas
from drystream.messages import Json
from drystream.serve_config import APPLICATION

WARM_UP_APPLICATION = "warm-up"


class Demand:
    """Each model has to load once, and to have as many replicas as it has in the old cluster.

    There may be no room for a second set of replicas. So after `patience` seconds with no new one, loading is enough.
    """

    def __init__(
        self, patience: float, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.old_replicas: dict[str, int] = {}
        """By the name of the model."""
        self.calls: dict[str, int] = {}
        """By application."""
        self.is_met = False
        self._loaded: set[str] = set()
        self._patience = patience
        self._clock = clock
        self._most_running = 0
        self._deadline = clock() + patience

    def observe(self, applications: dict[str, Json]) -> None:
        """Takes what Serve's controller says of the new cluster."""
        deployments = {
            name: each["deployments"]
            for name, each in applications.items()
            if name != WARM_UP_APPLICATION
        }
        models = {
            name: each["model"] for name, each in deployments.items() if "model" in each
        }
        self._note_progress(sum(map(running_replicas, models.values())))
        old_replicas = self._old_replicas_by_application(list(models))
        self.calls = dict.fromkeys(self.calls, 0)  # a model may have been removed
        self.is_met = all(
            deployments.values()
        )  # an application has none until it is built
        for application, model in models.items():
            scaling = model["deployment_config"]["autoscaling_config"]
            running = running_replicas(model)
            if running:
                self._loaded.add(application)
            wanted = min(old_replicas.get(application, 0), scaling["max_replicas"])
            if application not in self._loaded:
                wanted = max(wanted, 1)
            self.calls[application] = _calls_for(
                wanted, scaling["target_ongoing_requests"]
            )
            self.is_met &= running >= wanted

    def _note_progress(self, running: int) -> None:
        if running > self._most_running:
            self._most_running = running
            self._deadline = self._clock() + self._patience

    def _old_replicas_by_application(self, applications: list[str]) -> dict[str, int]:
        if self._clock() >= self._deadline:
            return {}
        if (
            len(applications) == 1
        ):  # a sole model gets every request, whatever name it has
            return {applications[0]: sum(self.old_replicas.values())}
        return {
            application_name(APPLICATION, name): count
            for name, count in self.old_replicas.items()
        }


def _calls_for(replicas: int, calls_for_each: float) -> int:
    """Serve rounds up, so half of the last replica's share leaves room for the gaps between calls."""
    if replicas == 0:
        return 0
    return math.ceil((replicas - 0.5) * calls_for_each)
