"""What `/health` knows.

Anyone may ask, so an answer must cost little and never wait long.
"""

import asyncio
import contextvars
import logging
import math
import time
from collections.abc import Awaitable, Callable

from drystream.config.scaling import MAX_ONGOING_REQUESTS
from drystream.core.messages import ModelCard
from drystream.gateway.models.backend import ModelReplica, ModelState, ModelStatus

logger = logging.getLogger("ray.serve")

_SECONDS_BETWEEN_LOOKS = 1
_SECONDS_TO_WAIT_FOR_LOOK = 0.5
_SECONDS_TO_WAIT_FOR_RESOLVER = 10


class Health:
    """One model's state. All who ask share one look at the cluster.

    While a look is overdue, they get what the one before it saw.
    """

    def __init__(
        self,
        model_status: Callable[[], Awaitable[ModelStatus]],
        reach_resolver: Callable[[], Awaitable[object]],
    ) -> None:
        self.model: ModelState = "starting"
        self.card: ModelCard | None = None
        self.replicas = 0
        self.started_replicas: tuple[ModelReplica, ...] = ()
        self.max_ongoing_requests = MAX_ONGOING_REQUESTS
        self.is_unbuilt = False
        self.is_serving = False
        """It stays true: a model that scales to zero or restarts is still served."""
        self._model_status = model_status
        self._reach_resolver = reach_resolver
        self._looking: asyncio.Task[None] | None = None
        self._look_began = -math.inf

    async def refresh(self) -> None:
        now = time.monotonic()
        is_due = now >= self._look_began + _SECONDS_BETWEEN_LOOKS
        if self._looking is None or (self._looking.done() and is_due):
            # An empty context keeps Serve from cancelling this along with the request.
            context = contextvars.Context()
            self._looking = asyncio.create_task(self._look(), context=context)
            self._look_began = now
        timeout = self._look_began + _SECONDS_TO_WAIT_FOR_LOOK - now
        if timeout > 0 and not self._looking.done():
            await asyncio.wait([self._looking], timeout=timeout)

    async def _look(self) -> None:
        try:
            status = await self._model_status()
            self.model = status.state
            if status.card:
                self.card = status.card
            self.replicas = status.replicas
            self.started_replicas = status.started_replicas
            self.max_ongoing_requests = status.max_ongoing_requests
            self.is_unbuilt = status.is_unbuilt
            if status.is_deployed and not self.is_serving:
                if not status.resolver_may_sleep:
                    async with asyncio.timeout(_SECONDS_TO_WAIT_FOR_RESOLVER):
                        await self._reach_resolver()
                self.is_serving = True
        except Exception as error:  # Ray reports a lost controller in several ways
            cause = type(error).__name__
            logger.warning("A look at the cluster's health failed with %s.", cause)
