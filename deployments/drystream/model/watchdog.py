"""Tells a frozen engine from a slow one.

An engine answers calls between its steps. One that does not answer, and uses no CPU, is
stopped or deadlocked. One that computes may be in a long prefill or a compiler, but a
wait on a hung GPU spins in the same way. So computing earns more time, but not forever.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

import psutil

PATIENCE_WHILE_COMPUTING = 20
"""As a multiple of `stall_timeout`."""

_LOOKS_IN_A_TIMEOUT = 10
_LEAST_SHARE_OF_A_CORE = 0.05


async def wait_until_frozen(
    call: Callable[[], Awaitable[object]],
    cpu_seconds: Callable[[], float] | None,
    stall_timeout: float,
) -> None:
    """Repeats `call` until it gets no answer. Raises what `call` raises.

    `cpu_seconds` is None for an engine that computes where we cannot see.
    """
    pause = stall_timeout / _LOOKS_IN_A_TIMEOUT
    while True:
        await asyncio.sleep(pause)
        answer = asyncio.ensure_future(call())
        try:
            if not await _arrives_in_time(answer, cpu_seconds, pause):
                return
            answer.result()
        finally:
            answer.cancel()


async def _arrives_in_time(
    answer: asyncio.Future[object],
    cpu_seconds: Callable[[], float] | None,
    pause: float,
) -> bool:
    """Counts looks and not seconds, so that a pause of the whole machine is excused."""
    least_use = pause * _LEAST_SHARE_OF_A_CORE
    idle_looks = 0
    used = None
    for _ in range(_LOOKS_IN_A_TIMEOUT * PATIENCE_WHILE_COMPUTING):
        await asyncio.wait([answer], timeout=pause)
        if answer.done():
            return True
        if cpu_seconds is None:
            continue
        used_before = used
        used = cpu_seconds()
        if used_before is not None and used - used_before >= least_use:
            idle_looks = 0
        else:
            idle_looks += 1
        if idle_looks == _LOOKS_IN_A_TIMEOUT:
            break
    return False


class StandstillGuard:
    """For an engine that goes on stepping but never runs its requests.

    From outside, it looks alive.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._stuck_since: float | None = None

    def note_step(self, is_stuck: bool) -> None:
        """Raises, and so kills the engine, once it has been stuck for too long."""
        if not is_stuck:
            self._stuck_since = None
        elif self._stuck_since is None:
            self._stuck_since = time.monotonic()
        elif time.monotonic() - self._stuck_since > self._seconds:
            raise RuntimeError(
                "the engine has requests, "
                f"and has scheduled none for {self._seconds:g} s"
            )


def cpu_seconds_of_children() -> float:
    """Covers the engine, its workers and their compilers, even those that ended."""
    total = 0.0
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            times = child.cpu_times()
            total += times.user + times.system
            total += times.children_user + times.children_system
    return total


def kill_children() -> None:
    """A frozen process handles no gentler signal."""
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            child.kill()
