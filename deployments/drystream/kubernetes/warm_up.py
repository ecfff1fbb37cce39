"""Keeps clients on the old cluster until the new one can take them over.

KubeRay switches as soon as every application runs, and Serve calls an application
running at its minimum size, which may be zero. So the chart adds one more application,
whose builder returns only when the models are there. A builder runs once in a cluster's
life.

Serve's `initial_replicas` cannot do this. It is fixed in advance, and a busy deployment
falls back to it whenever its scaling is changed.
"""

import asyncio
import logging
import os
from typing import Any

import httpx
from ray import serve

from drystream.core.messages import Json
from drystream.kubernetes.demand import ReplicaDemand
from drystream.ray_serve.reload import read_applications

logger = logging.getLogger("ray.serve")

_POLL_SECONDS = 2
_SECONDS_OF_ONE_CALL = 10


class _Done:
    """An application needs a deployment. This one never has a replica."""


def build(args: Json) -> serve.Application:
    """Returns once the new cluster is ready.

    `service` is the URL at which the old cluster answers, and `seconds` is how long to
    wait for each replica.
    """
    # At its end, `asyncio.run` cancels the calls that are still open.
    asyncio.run(_warm_up(args["service"], args["seconds"]))
    done: serve.Deployment = serve.deployment(
        _Done, name="done", autoscaling_config={"min_replicas": 0}
    )
    return done.bind()


async def _warm_up(service: str, seconds: float) -> None:
    demand = ReplicaDemand(seconds)
    loads: dict[str, _ArtificialLoad] = {}
    key = os.environ.get("DRYSTREAM_API_KEY", "").strip()
    headers = {b"x-api-key": key.encode()}
    old_cluster = httpx.AsyncClient(base_url=service, headers=headers, trust_env=False)
    async with old_cluster:
        while not demand.is_met:
            await asyncio.sleep(_POLL_SECONDS)
            await _read_size(old_cluster, demand)
            applications = await asyncio.to_thread(read_applications)
            demand.observe(applications)
            for application, count in demand.calls.items():
                if application not in loads:
                    loads[application] = _ArtificialLoad(application)
                loads[application].set_calls(count)


async def _read_size(old_cluster: httpx.AsyncClient, demand: ReplicaDemand) -> None:
    """Keeps the last known size if the old cluster does not answer.

    A first install has no old cluster at all.
    """
    try:
        response = await old_cluster.get("/replicas")
        demand.old_replicas = response.raise_for_status().json()
    except httpx.HTTPStatusError as error:
        logger.warning(
            "The old cluster did not give its size, so this one may start smaller: %s",
            error,
        )
    except httpx.HTTPError as error:
        logger.info("The size of an old cluster is not known: %s", error)


class _ArtificialLoad:
    """Calls that do nothing, which Serve's autoscaler counts as requests."""

    def __init__(self, application: str) -> None:
        self._model: Any = serve.get_deployment_handle("model", application)
        self._tasks: list[asyncio.Task[None]] = []

    def set_calls(self, count: int) -> None:
        while len(self._tasks) < count:
            self._tasks.append(asyncio.create_task(self._call_forever()))
        while len(self._tasks) > count:
            self._tasks.pop().cancel()

    async def _call_forever(self) -> None:
        while True:
            try:
                await self._model.wake.remote(_SECONDS_OF_ONE_CALL)
            except Exception:
                # The queue is full, or the model failed and an upgrade may yet mend it.
                await asyncio.sleep(_POLL_SECONDS)
