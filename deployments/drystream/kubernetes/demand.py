"""How many replicas a new cluster needs before it takes over.

Serve starts replicas only under load, so this also says how many calls that takes.
"""

import math
import time
from collections.abc import Callable

from drystream.config.names import application_name
from drystream.core.messages import Json
from drystream.gateway.models.status import running_replicas
from drystream.ray_serve.applications import APPLICATION

WARM_UP_APPLICATION = "warm-up"


class ReplicaDemand:
    """What a new cluster still needs, given the size of the old one.

    Each model has to load once, and to have as many replicas as in the old cluster.
    There may be no room for a second set of replicas. So after `patience` seconds with
    no new one, loading is enough.
    """

    def __init__(
        self, patience: float, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.old_replicas: dict[str, int] = {}
        """The size of the old cluster, by the name of the model."""
        self.calls: dict[str, int] = {}
        """How many calls to keep open, by application."""
        self.is_met = False
        self._loaded: set[str] = set()
        self._patience = patience
        self._clock = clock
        self._most_running = 0
        self._deadline = clock() + patience

    def observe(self, applications: dict[str, Json]) -> None:
        """Takes what Serve's controller says of the new cluster."""
        all_built = True
        models = {}
        for name, application in applications.items():
            if name == WARM_UP_APPLICATION:
                continue
            deployments = application["deployments"]
            if not deployments:  # an application has none until it is built
                all_built = False
            elif "model" in deployments:
                models[name] = deployments["model"]

        self._note_progress(sum(map(running_replicas, models.values())))
        old_replicas = self._old_replicas_by_application(list(models))
        self.calls = dict.fromkeys(self.calls, 0)  # a model may have been removed
        self.is_met = all_built
        for name, model in models.items():
            scaling = model["deployment_config"]["autoscaling_config"]
            running = running_replicas(model)
            if running:
                self._loaded.add(name)
            wanted = min(old_replicas.get(name, 0), scaling["max_replicas"])
            if name not in self._loaded:
                wanted = max(wanted, 1)
            self.calls[name] = _calls_for(wanted, scaling["target_ongoing_requests"])
            if running < wanted:
                self.is_met = False

    def _note_progress(self, running: int) -> None:
        if running > self._most_running:
            self._most_running = running
            self._deadline = self._clock() + self._patience

    def _old_replicas_by_application(self, applications: list[str]) -> dict[str, int]:
        if self._clock() >= self._deadline:
            return {}
        if len(applications) == 1:
            # A sole model gets every request, whatever name it has.
            return {applications[0]: sum(self.old_replicas.values())}
        return {
            application_name(APPLICATION, name): count
            for name, count in self.old_replicas.items()
        }


def _calls_for(replicas: int, calls_per_replica: float) -> int:
    """How many open calls make Serve choose this many replicas.

    Serve rounds up, so half of the last replica's share is enough. That leaves room for
    the gaps between calls.
    """
    if replicas == 0:
        return 0
    return math.ceil((replicas - 0.5) * calls_per_replica)
