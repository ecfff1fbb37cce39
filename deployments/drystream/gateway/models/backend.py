"""What the gateway needs from the cluster around it."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

from drystream.config import LiveConfig
from drystream.config.scaling import MAX_ONGOING_REQUESTS
from drystream.core.messages import AnyJob, Chunk, ModelCard
from drystream.core.token_bytes import TokenBytes
from drystream.gateway.generation.loops.record import CaughtLoop
from drystream.gateway.generation.queue import Queue, Ticket
from drystream.gateway.generation.violation import Cause
from drystream.gateway.output.warning import WarningKind
from drystream.monitoring.vllm_metrics import ReplicaMetrics

RETRY_PAUSE = 0.5

ModelState = Literal["ready", "starting", "scaled to zero", "failing"]
TokenKind = Literal["prompt", "cached", "completion"]


class ModelReplica(NamedTuple):
    id: str
    actor_name: str


class ModelStatus(NamedTuple):
    state: ModelState
    is_deployed: bool
    """A replica runs, or Serve starts them only on demand."""
    is_unbuilt: bool = False
    """The application's builder failed, so it has no deployments."""
    resolver_may_sleep: bool = False
    card: ModelCard | None = None
    replicas: int = 0
    max_ongoing_requests: int = MAX_ONGOING_REQUESTS
    started_replicas: tuple[ModelReplica, ...] = ()
    """Those that drain are among them."""


class Backend(Protocol):
    """One model's deployments. Calls to them raise only drystream's own errors."""

    async def ask_resolver(self, method: str, *arguments: Any) -> Any: ...

    def engine_requests(
        self, request_id: str, ticket: Ticket
    ) -> Callable[[AnyJob], AsyncGenerator[Chunk]]:
        """Returns a function that sends one generation's jobs.

        Each job goes to the replica of the one before, unless that failed. Its chunks
        end with a last one or with an error. Closing their generator frees the engine's
        request.
        """

    def keep_model_starting(self) -> None:
        """Lets a scale-up go on after the request that caused it has given up."""

    async def metrics_of(self, replica: ModelReplica) -> ReplicaMetrics:
        """It passes by Serve, so it neither queues nor counts as load."""

    async def model_status(self) -> ModelStatus:
        """Asks Serve's controller, and never the model.

        Unlike the other calls, it may hang or raise Ray's errors.
        """


class Metrics(Protocol):
    def labelled(self, model: str, key: str) -> "Metrics": ...
    def counted_tokens(self, kind: TokenKind, count: int) -> None: ...
    def started(self, uses_dry: bool) -> None: ...
    def waited(self, seconds: float) -> None: ...
    def first_token(self, seconds: float) -> None: ...
    def finished(self, reason: str, markers_swallowed: int) -> None: ...
    def moved(self) -> None: ...
    def redrawn(self) -> None: ...
    def rewound(self, cause: Cause) -> None: ...
    def looped(self, loop: CaughtLoop) -> None: ...
    def warned(self, kind: WarningKind) -> None: ...
    def refused(self, status: int) -> None: ...


@dataclass(frozen=True)
class CallContext:
    """What one request's calls to the engine share."""

    backend: Backend
    queue: Queue
    metrics: Metrics
    config: LiveConfig
    request_id: str
    arrived: float
    image_turn: asyncio.Lock = field(default_factory=asyncio.Lock, kw_only=True)
    """Its choices start one by one, so that only the first has to carry the files."""


@dataclass(frozen=True)
class ReplyContext(CallContext):
    """What the choices of one reply share."""

    ask_resolver: Callable[..., Awaitable[Any]]
    """Unlike the backend's own, it outlasts a resolver's restart."""
    token_bytes: TokenBytes
