"""The model's deployment, which holds one engine."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, contextmanager
from logging.handlers import MemoryHandler
from pathlib import Path
from typing import TYPE_CHECKING

import ray

from drystream.config import EngineConfig
from drystream.core.messages import AnyJob, Chunk, Json
from drystream.errors import ConfigError, DrystreamError
from drystream.model.sharing.places import Places
from drystream.model.startup.cuda_toolkit import toolkit_warning
from drystream.model.startup.failures import explain
from drystream.model.startup.requirements import check_machine
from drystream.monitoring.tracing import TraceHeaders, span_of_call, start_tracing
from drystream.ray_serve.link.listener import wait_for_turn
from drystream.ray_serve.link.serve_replica import (
    LinkedDeployment,
    grant_claims,
    max_ongoing_requests,
    replica_id,
)
from drystream.ray_serve.nodes import check_this_node
from drystream.ray_serve.replica_tuning import tune_replica

if TYPE_CHECKING:
    from drystream.model.engine import Engine

logger = logging.getLogger("ray.serve")


class ModelDeployment(LinkedDeployment):
    async def __init__(self, config: EngineConfig) -> None:  # type: ignore[misc]
        check_this_node()
        start_tracing(replica_id())
        # vLLM's processes would send traces of their own there, by other defaults.
        os.environ.pop("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", None)
        # The limit is not among Serve's `args`, where a change would restart the model.
        admitted = max_ongoing_requests()
        with _keeping_serves_log_file():
            self._engine = await self._start_engine(config.sized_for(admitted))
        tune_replica()
        self._places = Places()
        grant_claims(self._places.owes_one_to)
        self._watching = asyncio.create_task(self._engine.kill_when_frozen())

    async def _start_engine(self, config: EngineConfig) -> "Engine":
        check_machine(config)
        if config.on_gpu and (warning := toolkit_warning()):
            logger.warning("%s", warning)
        os.environ.setdefault("VLLM_HOST_IP", ray.util.get_node_ip_address())
        from drystream.model.engine import Engine  # only here is vLLM needed

        try:
            engine = Engine(config)
            await engine.warm_up()
        except ConfigError:
            raise
        except Exception as error:
            logger.exception("The engine did not start.")
            # vLLM's own errors cannot be pickled, and Ray would hide them.
            raise ConfigError(explain(error, config, _own_log_files())) from None
        return engine

    async def generate(
        self,
        job: AnyJob,
        request_id: str,
        route: object = None,
        trace: TraceHeaders | None = None,
    ) -> AsyncIterator[Chunk | DrystreamError]:
        """A refusal is yielded: it may quote the client, and Serve logs what is raised.

        `route` is only for the gateway's router, which reads the call's arguments.
        """
        try:
            with span_of_call("llm_request", trace):
                chunks = self._engine.run(job, request_id)
                async with self._places.held_by(job.lane), aclosing(chunks):
                    async for chunk in chunks:
                        yield chunk
                        # The opening chunk is empty, so the first token is never held.
                        if chunk.tokens and not chunk.ends_request:
                            await wait_for_turn()
        except DrystreamError as error:
            yield error

    async def record_autoscaling_stats(self) -> dict[str, float]:
        """For `ray_serve/autoscaling.py`. An idle engine's last report may be stale."""
        seats = min(self._engine.seats, max_ongoing_requests())
        pressure = self._engine.load.pressure(seats) if self._places else 0
        return {"pressure": pressure, "seats": seats}

    async def record_routing_stats(self) -> dict[str, bool]:
        """Serve tells every router when this changes."""
        return {"is_full": bool(self._places) and self._engine.load.is_full}

    async def reconfigure(self, card: Json) -> None:
        """The `user_config` is the model's card, for the gateway to read."""

    async def wake(self, seconds: float = 0) -> None:
        """Waiting for this call keeps up the demand that a cold start needs."""
        await asyncio.sleep(seconds)

    async def check_health(self) -> None:
        if self._engine.dead:
            raise RuntimeError("the engine died")

    async def __del__(self) -> None:
        if not hasattr(self, "_engine"):
            return
        closing = asyncio.create_task(super().__del__())
        # With a dead engine, the replica would only keep its GPUs from the next.
        while not (closing.done() or self._engine.dead):
            await asyncio.wait([closing], timeout=1)
        self._engine.shutdown()


def _own_log_files() -> list[Path]:
    """Where Ray sends this process's output, and so that of its children."""
    worker = ray.get_runtime_context().worker
    files = [Path(worker.get_out_file_path()), Path(worker.get_err_file_path())]
    return [file for file in files if file.is_file()]


@contextmanager
def _keeping_serves_log_file() -> Iterator[None]:
    """vLLM's logging setup closes every handler, and a closed buffer only grows."""
    handlers = logger.handlers
    targets = {
        handler: handler.target
        for handler in handlers
        if isinstance(handler, MemoryHandler)
    }
    try:
        yield
    finally:
        for handler, target in targets.items():
            handler.setTarget(target)
