"""Keeps clients on the old cluster until the new one can take them over.

KubeRay switches as soon as every application runs, and Serve calls an application running at its minimum size, which
may be zero. So the chart adds one more application, whose builder returns only when the models are there. A builder
runs once in a cluster's life.

Serve's `initial_replicas` cannot do this. It is fixed in advance, and a busy deployment falls back to it whenever its
scaling is changed.
"""

import asyncio
import logging
import os
from typing import Any

import httpx
from ray import serve

from drystream.config.reload import read_applications
from drystream.kubernetes.demand import Demand
from drystream.messages import Json

logger = logging.getLogger("ray.serve")

_SECONDS_BETWEEN_LOOKS = 2
_SECONDS_OF_ONE_CALL = 10


class _Done:
    """An application needs a deployment. This one never has a replica."""


def build(args: Json) -> serve.Application:
    """`service` is the URL at which the old cluster answers, and `seconds` how long to wait for each replica."""
    asyncio.run(
        _warm_up(args["service"], args["seconds"])
    )  # which cancels the calls at its end
    done: serve.Deployment = serve.deployment(
        _Done, name="done", autoscaling_config={"min_replicas": 0}
    )
    return done.bind()


async def _warm_up(service: str, seconds: float) -> None:
    demand = Demand(seconds)
    callers: dict[str, _Callers] = {}
    key = {b"x-api-key": os.environ.get("DRYSTREAM_API_KEY", "").strip().encode()}
    async with httpx.AsyncClient(
        base_url=service, headers=key, trust_env=False
    ) as old_cluster:
        while not demand.is_met:
            await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
            await _read_size(old_cluster, demand)
            demand.observe(await asyncio.to_thread(read_applications))
            for application, count in demand.calls.items():
                if application not in callers:
                    callers[application] = _Callers(application)
                callers[application].keep(count)


async def _read_size(old_cluster: httpx.AsyncClient, demand: Demand) -> None:
    """A first install has no old cluster, and one that misses a look still has the size that it had."""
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


class _Callers:
    """Calls that do nothing, which Serve's autoscaler counts as it would count requests."""

    def __init__(self, application: str) -> None:
        self._model: Any = serve.get_deployment_handle("model", application)
        self._tasks: list[asyncio.Task[None]] = []

    def keep(self, count: int) -> None:
        while len(self._tasks) < count:
            self._tasks.append(asyncio.create_task(self._call_again_and_again()))
        while len(self._tasks) > count:
            self._tasks.pop().cancel()

    async def _call_again_and_again(self) -> None:
        while True:
            try:
                await self._model.wake.remote(_SECONDS_OF_ONE_CALL)
            except (
                Exception
            ):  # the queue is full, or the model failed and an upgrade may yet mend it
                await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
