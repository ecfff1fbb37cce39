"""What counts as progress."""

import asyncio
import time
from types import SimpleNamespace

import pytest

from drystream.model.vllm_patches.scheduler import make_scheduler
from drystream.model.watchdog import wait_until_frozen

TIMEOUT = 0.1


def is_found_frozen(step_seconds, cpu_seconds):
    async def watch():
        async with asyncio.timeout(step_seconds * 2):
            await wait_until_frozen(
                lambda: asyncio.sleep(step_seconds), cpu_seconds, TIMEOUT
            )

    try:
        asyncio.run(watch())
    except TimeoutError:
        return False
    return True


@pytest.mark.parametrize(
    ("timeouts_in_a_step", "cpu_seconds", "is_frozen"),
    [
        (0.3, lambda: 0, False),
        (18, lambda: 0, True),
        (4, time.monotonic, False),
        (4, None, False),
        (400, time.monotonic, True),
    ],
    ids=["quick", "stopped", "long prefill", "remote workers", "spinning"],
)
def test_a_long_step_is_progress_only_while_it_computes(
    timeouts_in_a_step, cpu_seconds, is_frozen
):
    assert is_found_frozen(timeouts_in_a_step * TIMEOUT, cpu_seconds) == is_frozen


def test_a_scheduler_that_runs_none_of_its_requests_gives_up(monkeypatch):
    planner = SimpleNamespace(schedule=lambda fill_step: fill_step())
    monkeypatch.setattr(f"{make_scheduler.__module__}.StepPlanner", lambda _: planner)
    step = SimpleNamespace(total_num_scheduled_tokens=0)

    class Busy(SimpleNamespace):
        def schedule(self):
            return step

        def has_unfinished_requests(self):
            return True

    scheduler = make_scheduler(Busy, TIMEOUT, None, None, None)
    for step.total_num_scheduled_tokens in (0, 1, 0):
        assert scheduler.schedule() is step
        time.sleep(2 * TIMEOUT)
    with pytest.raises(RuntimeError, match="scheduled none"):
        scheduler.schedule()
