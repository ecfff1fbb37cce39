"""Applying a new `user_config` in every replica or in none.

Serve gives the gateway and the resolver their settings separately, and a Serve config
need not give them the same. Only the resolver has the tokenizer that it takes to check
them. So it validates the two as one, and writes its verdict to the cluster's key-value
store. Every replica runs on what the verdict says, including one that starts later.

With several models, the gateway and each resolver are applications of their own, and
each validates its own settings.
"""

import asyncio
import logging
import time
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress

from pydantic import BaseModel
from ray import serve
from ray.experimental import internal_kv
from ray.serve import metrics
from ray.serve.context import _get_global_client

from drystream.core.messages import Json
from drystream.errors import ConfigError

logger = logging.getLogger("ray.serve")

_SECONDS_BETWEEN_POLLS = 0.25
# Serve sends a replica no requests while it reconfigures, so a verdict that takes
# longer is picked up in the background.
_SECONDS_TO_WAIT_FOR_VERDICT = 2


class _Verdict(BaseModel):
    """Both sets of settings are keyed by deployment."""

    validated: dict[str, Json] = {}
    in_force: dict[str, Json] = {}
    """The newest settings that were accepted. Empty until some are."""
    error: str | None = None


class _VerdictStore:
    """One build's verdict, and a token that changes whenever a new one is needed."""

    def __init__(self, build_id: str) -> None:
        self._verdict_key = f"drystream/{build_id}/verdict"
        self._change_key = f"drystream/{build_id}/change"

    def verdict(self) -> _Verdict:
        stored = internal_kv._internal_kv_get(self._verdict_key)
        return _Verdict.model_validate_json(stored or "{}")

    def publish(self, verdict: _Verdict) -> None:
        stored = verdict.model_dump_json()
        internal_kv._internal_kv_put(self._verdict_key, stored, overwrite=True)

    def newest_change(self) -> bytes | None:
        return internal_kv._internal_kv_get(self._change_key)

    def announce_change(self) -> None:
        internal_kv._internal_kv_put(self._change_key, uuid.uuid4().hex, overwrite=True)


class FirstValues:
    """A mapping that a build's replicas share. The first value of a key stays."""

    def __init__(self, build_id: str) -> None:
        self._prefix = f"drystream/{build_id}/first/"

    def get(self, key: str) -> str | None:
        stored = internal_kv._internal_kv_get(self._prefix + key)
        return stored.decode() if stored else None

    def setdefault(self, key: str, value: str) -> str:
        internal_kv._internal_kv_put(self._prefix + key, value, overwrite=False)
        return self.get(key) or value


class Reloader:
    """Keeps one replica on the settings in force.

    Serve replaces a replica whose `reconfigure` raises, and the new one would raise
    too. So a refusal raises only on a first deployment, which has no settings to go
    back to.
    """

    def __init__(
        self, build_id: str, deployment: str, apply: Callable[[Json], Awaitable[None]]
    ) -> None:
        self._store = _VerdictStore(build_id)
        self._deployment = deployment
        self._apply = apply
        self._applied: Json | None = None
        self._rejected = metrics.Gauge(
            "drystream_config_rejected", "1 while the newest user_config is refused."
        )
        self._following: asyncio.Task[None] | None = None
        self._one_at_a_time = asyncio.Lock()
        self.error: str | None = None

    async def reload(self, settings: Json) -> None:
        await asyncio.to_thread(self._store.announce_change)
        verdict = await self._wait_for_verdict(settings)
        if not verdict.in_force:
            async with self._one_at_a_time:
                await self._use(settings)
        if self._following is None:
            self._following = asyncio.create_task(_repeat(self._follow_verdict))

    async def _wait_for_verdict(self, settings: Json) -> _Verdict:
        """The verdict on these settings, or the newest one when the time is up."""
        deadline = time.monotonic() + _SECONDS_TO_WAIT_FOR_VERDICT
        while True:
            verdict = await self._follow_verdict()
            is_validated = verdict.validated.get(self._deployment) == settings
            if is_validated or time.monotonic() >= deadline:
                return verdict
            await asyncio.sleep(0.02)

    async def _follow_verdict(self) -> _Verdict:
        # Without the lock, an older verdict could overtake a newer one.
        async with self._one_at_a_time:
            verdict = await asyncio.to_thread(self._store.verdict)
            if verdict.in_force:
                await self._use(verdict.in_force[self._deployment])
        if verdict.in_force and verdict.error and verdict.error != self.error:
            logger.error("Keeping the previous settings. %s", verdict.error)
        self.error = verdict.error
        # Ray drops a gauge that is not set again between two exports.
        self._rejected.set(self.error is not None)
        return verdict

    async def _use(self, settings: Json) -> None:
        if settings != self._applied:
            await self._apply(settings)
            self._applied = settings


class ConfigValidator:
    """Publishes a verdict on each change of settings.

    `checks` has a function for each deployment, which raises ConfigError for settings
    that the deployment cannot run on.
    """

    def __init__(
        self, build_id: str, checks: dict[str, Callable[[Json], object]]
    ) -> None:
        self._store = _VerdictStore(build_id)
        self._checks = checks
        self._seen_change: bytes | None = None
        self._polling: asyncio.Task[None] | None = None

    async def start(self) -> None:
        """Validates once before it returns, and from then on in the background.

        Settings may have changed while no replica ran, and checking them can be slow.
        """
        if self._polling is not None:
            return
        with suppress(Exception):  # the next poll will log it
            await self._poll()
        self._polling = asyncio.create_task(_repeat(self._poll))

    async def _poll(self) -> None:
        await asyncio.to_thread(self._validate_newest_change)

    def _validate_newest_change(self) -> None:
        change = self._store.newest_change()
        if change == self._seen_change:
            return
        wanted = _wanted_settings(list(self._checks))
        self._store.publish(self._validate(wanted))
        self._seen_change = change

    def _validate(self, wanted: dict[str, Json]) -> _Verdict:
        try:
            for deployment, check in self._checks.items():
                check(wanted[deployment])
        except ConfigError as error:
            previous = self._store.verdict().in_force
            return _Verdict(validated=wanted, in_force=previous, error=str(error))
        return _Verdict(validated=wanted, in_force=wanted)


def read_applications() -> dict[str, Json]:
    """All that Serve's controller knows, by application.

    `serve.status` would leave out the settings.
    """
    controller = _get_global_client()
    assert controller
    return dict(controller.get_serve_details()["applications"])


def _wanted_settings(names: list[str]) -> dict[str, Json]:
    """Asks Serve's controller, since replicas hear of a change one by one."""
    application = read_applications()[serve.get_replica_context().app_name]
    wanted = {}
    for name in names:
        options = application["deployments"][name]["deployment_config"]
        wanted[name] = options.get("user_config") or {}
    return wanted


async def _repeat(step: Callable[[], Awaitable[object]]) -> None:
    while True:
        try:
            await step()
        except Exception:  # the controller or the store may be restarting
            logger.exception("Could not look for new settings.")
            await asyncio.sleep(2)
        await asyncio.sleep(_SECONDS_BETWEEN_POLLS)
