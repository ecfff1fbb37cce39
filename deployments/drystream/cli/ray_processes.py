"""The processes of a local Ray, which must neither outlive the command nor hang it."""

import atexit
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from pathlib import Path

import psutil

from drystream.errors import ConfigError

_VITAL = ("raylet", "gcs_server")


class RayProcesses:
    def __init__(self) -> None:
        self._vital: list[psutil.Process] = []
        self._descendants: set[psutil.Process] = set()
        self._logs = Path()
        self._work: Future[None] | None = None

    def find(self, logs: Path) -> None:
        children = psutil.Process().children()
        self._vital = [child for child in children if child.name() in _VITAL]
        self._logs = logs

    def check(self) -> None:
        """Fails if Ray has died, so that a supervisor can start the command again."""
        if self._has_died:
            raise ConfigError(f"Ray stopped unexpectedly.\nLogs: {self._logs}")

    def watch(self, work: Callable[[], None]) -> None:
        """Does the work in a thread, as a call to a dead Ray heeds no signal."""
        self._work = Future()
        threading.Thread(target=_run, args=(work, self._work), daemon=True).start()
        while not wait([self._work], timeout=1).done:
            self._note_descendants()
            self.check()
        self.check()
        self._work.result()

    def stop(self, exit_status: int) -> None:
        import ray

        self._note_descendants()
        if self._has_died or (self._work and not self._work.done()):
            # Ray's shutdown would hang or crash, or the thread would connect again.
            # This runs before its own handler, which was registered earlier.
            atexit.register(os._exit, exit_status)
        else:
            ray.shutdown()
        for process in self._descendants:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(self._descendants, timeout=5)

    @property
    def _has_died(self) -> bool:
        return not all(map(_is_alive, self._vital))

    def _note_descendants(self) -> None:
        """Once their Ray is gone, vLLM's processes are no longer our descendants."""
        found = psutil.Process().children(recursive=True)
        self._descendants = set(filter(_is_alive, self._descendants.union(found)))


def _run(work: Callable[[], None], outcome: Future[None]) -> None:
    try:
        work()
        outcome.set_result(None)
    except BaseException as error:
        outcome.set_exception(error)


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
