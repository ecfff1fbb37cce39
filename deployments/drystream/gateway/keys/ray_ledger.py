"""The `Ledger` as a Ray actor, which the first gateway to need it starts."""

import asyncio
import contextvars
import logging
import uuid
from collections.abc import Callable
from typing import Any

import ray
from ray.exceptions import ActorDiedError, RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from drystream.gateway.keys.ledger import (
    SECONDS_BETWEEN_REPORTS,
    Ledger,
    Report,
    Verdict,
)

logger = logging.getLogger("ray.serve")

_SECONDS_TO_ANSWER = 2


class RayLedger:
    """While the actor does not answer, this gateway keeps a ledger of its own."""

    def __init__(self, application: str) -> None:
        self.gateway = uuid.uuid4().hex
        self._name = f"{application}-ledger"
        self._actor: Any = None
        self._is_answering = False
        self._own = Ledger()
        self._reporting: asyncio.Task[None] | None = None

    def keep_reporting(self, reports: Callable[[], list[Report]]) -> None:
        if self._reporting is None:
            reporting = self._report_forever(reports)
            context = contextvars.Context()
            self._reporting = asyncio.create_task(reporting, context=context)

    def report(self, reports: list[Report]) -> None:
        if self._is_answering:
            self._actor.report.remote(reports)
        else:
            self._own.report(reports)

    async def admit(self, report: Report, choices: int, tokens: int) -> Verdict:
        if self._is_answering:
            call = self._actor.admit.remote(report, choices, tokens)
            try:
                verdict: Verdict = await asyncio.wait_for(call, _SECONDS_TO_ANSWER)
                return verdict
            except (RayError, TimeoutError):
                self._is_answering = False
        return self._own.admit(report, choices, tokens)

    async def _report_forever(self, reports: Callable[[], list[Report]]) -> None:
        while True:
            try:
                await self._report_once(reports)
            except Exception as error:  # Ray reports a lost head in several ways
                self._is_answering = False
                # It dies with the gateway that started it.
                if isinstance(error, ActorDiedError):
                    self._actor = None
                logger.warning(
                    "The keys' limits hold at each gateway alone until their ledger "
                    "is back. A call to it failed with %s.",
                    type(error).__name__,
                )
            await asyncio.sleep(SECONDS_BETWEEN_REPORTS)

    async def _report_once(self, reports: Callable[[], list[Report]]) -> None:
        if self._actor is None:
            self._actor = await asyncio.to_thread(self._find_or_start)
        await self._actor.report.remote(reports())
        self._is_answering = True

    def _find_or_start(self) -> Any:
        node = ray.get_runtime_context().get_node_id()
        options: Any = {
            "name": self._name,
            "get_if_exists": True,
            "num_cpus": 0,
            "scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=True),
        }
        return ray.remote(Ledger).options(**options).remote()
