"""Applying a new `user_config` without letting a bad one take the service down."""

import asyncio
import json
import logging
from collections.abc import Callable

from ray.experimental import internal_kv
from ray.serve import metrics

from drystream.config.schema import LiveConfig
from drystream.config.sources import validate
from drystream.errors import ConfigError
from drystream.messages import Json

logger = logging.getLogger("ray.serve")


class Reloader:
    """Serve replaces a replica whose `reconfigure` raises, and the new one would raise too.

    So a bad value falls back to the last good settings. They are kept in the cluster's key-value store
    for replicas that start later. On a first deployment there are none, and the replica fails.
    """

    def __init__(self, key: str, apply: Callable[[LiveConfig], None]) -> None:
        self._key = f"drystream/{key}"
        self._apply = apply
        self._rejected = metrics.Gauge("drystream_config_rejected", "1 while the newest user_config is refused.")
        self._reporting: asyncio.Task[None] | None = None
        self.error: str | None = None

    def reload(self, settings: Json) -> None:
        try:
            self._apply(validate(LiveConfig, settings, "user_config"))
        except ConfigError as error:
            last_good = internal_kv._internal_kv_get(self._key)
            if last_good is None:
                raise
            logger.error("Keeping the previous settings. %s", error)
            self._apply(validate(LiveConfig, json.loads(last_good), "user_config"))
            self.error = str(error)
        else:
            internal_kv._internal_kv_put(self._key, json.dumps(settings), overwrite=True)
            self.error = None
        self._reporting = self._reporting or asyncio.create_task(self._report())

    async def _report(self) -> None:
        """Ray drops a gauge that is not set again between two exports."""
        while True:
            self._rejected.set(self.error is not None)
            await asyncio.sleep(0.5)
