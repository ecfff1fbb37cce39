"""The processes of a local Ray, which must neither outlive the command nor hang it."""

import atexit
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

    def find(self, logs: Path) -> None:
        children = psutil.Process().children()
        self._vital = [child for child in children if child.name() in _VITAL]
        self._logs = logs

    def watch(self, work: Callable[[], None]) -> None:
        """Does the work, but fails when Ray dies, so that a supervisor can restart it.

        It runs in a thread, since a call to a dead Ray neither ends nor heeds a signal.
        """
        outcome: Future[None] = Future()
        threading.Thread(target=_run, args=(work, outcome), daemon=True).start()
        while not self._has_died:
            if wait([outcome], timeout=1).done:
                return outcome.result()
            self._note_descendants()
        raise ConfigError(f"Ray stopped unexpectedly.\nLogs: {self._logs}")

    def stop(self) -> None:
        import ray

        self._note_descendants()
        if self._has_died:
            atexit.unregister(ray.shutdown)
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
