"""The gateway's metrics, as Ray exports them."""

import copy
from typing import Any, cast

from ray.serve import metrics

from drystream.gateway.generation.loops.record import CaughtLoop
from drystream.gateway.generation.violation import Cause
from drystream.gateway.models.backend import TokenKind
from drystream.gateway.output.warning import WarningKind

_SECONDS_BUCKETS = [0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120]


class RayMetrics:
    def __init__(self) -> None:
        def counter(name: str, description: str, *labels: str) -> metrics.Counter:
            keys: Any = ("model", "key", *labels)  # Ray's annotation allows only one
            return metrics.Counter(f"drystream_{name}", description, keys)

        self._labels = {"model": "", "key": ""}
        self._started = counter("requests", "Choices begun, by use of DRY.", "dry")
        self._finished = counter("finishes", "Choices ended, by reason.", "reason")
        self._tokens = counter(
            "tokens", "Tokens of choices that have ended, by kind.", "kind"
        )
        self._refused = counter("refusals", "Error replies, by HTTP status.", "status")
        self._warned = counter("warnings", "Warnings in replies, by kind.", "kind")
        self._moved = counter(
            "moves", "Choices that went on after losing their replica."
        )
        self._redrawn = counter(
            "redraws", "Choices that broke their schema, and were drawn again."
        )
        self._rewound = counter(
            "rewinds", "Times that a choice went back, by field.", "cause"
        )
        self._looped = counter(
            "loops", "Loops caught, by where and what was done.", "place", "action"
        )
        self._swallowed = counter("markers_swallowed", "Markers kept out of replies.")
        self._first_token = metrics.Histogram(
            "drystream_time_to_first_token_seconds",
            "From a request's arrival.",
            _SECONDS_BUCKETS,
            ("model",),
        )
        self._waited = metrics.Histogram(
            "drystream_wait_seconds",
            "From a request's arrival to a choice's first step in an engine.",
            _SECONDS_BUCKETS,
            cast(Any, ("model", "key")),
        )

    def labelled(self, model: str, key: str) -> "RayMetrics":
        labelled = copy.copy(self)
        labelled._labels = {"model": model, "key": key}
        return labelled

    def _count(self, counter: metrics.Counter, amount: int = 1, **labels: str) -> None:
        if amount:
            counter.inc(amount, self._labels | labels)

    def started(self, uses_dry: bool) -> None:
        self._count(self._started, dry=str(uses_dry).lower())

    def waited(self, seconds: float) -> None:
        self._waited.observe(seconds, self._labels)

    def first_token(self, seconds: float) -> None:
        self._first_token.observe(seconds, {"model": self._labels["model"]})

    def finished(self, reason: str, markers_swallowed: int) -> None:
        self._count(self._finished, reason=reason)
        self._count(self._swallowed, markers_swallowed)

    def counted_tokens(self, kind: TokenKind, count: int) -> None:
        self._count(self._tokens, count, kind=kind)

    def moved(self) -> None:
        self._count(self._moved)

    def redrawn(self) -> None:
        self._count(self._redrawn)

    def rewound(self, cause: Cause) -> None:
        self._count(self._rewound, cause=cause)

    def looped(self, loop: CaughtLoop) -> None:
        self._count(self._looped, place=loop.place, action=loop.action)

    def warned(self, kind: WarningKind) -> None:
        self._count(self._warned, kind=kind)

    def refused(self, status: int) -> None:
        self._count(self._refused, status=str(status))
