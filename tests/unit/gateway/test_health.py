import asyncio
import time

from drystream.gateway.models.backend import ModelStatus
from drystream.gateway.models.health import Health


async def reach_resolver():
    pass


def test_a_flood_shares_one_look_and_does_not_wait_for_a_slow_one():
    looks = []

    async def hanging_status():
        looks.append(time.monotonic())
        await asyncio.Event().wait()

    async def flood():
        health = Health(hanging_status, reach_resolver)
        await asyncio.wait_for(
            asyncio.gather(*(health.refresh() for _ in range(1000))), 3
        )
        await asyncio.sleep(0.6)
        await asyncio.wait_for(health.refresh(), 0.2)
        return health.model, health.is_serving

    assert asyncio.run(flood()) == ("starting", False)
    assert len(looks) == 1


def test_a_look_that_fails_keeps_what_the_last_one_saw(monkeypatch):
    monkeypatch.setattr("drystream.gateway.models.health._SECONDS_BETWEEN_LOOKS", 0)
    answers = [
        ModelStatus("starting", False),
        ModelStatus("ready", True),
        None,
        ModelStatus("failing", False),
    ]

    async def status():
        if answer := answers.pop(0):
            return answer
        raise ConnectionError

    async def watch():
        health, seen = Health(status, reach_resolver), []
        while answers:
            await health.refresh()
            seen.append((health.model, health.is_serving))
        return seen

    assert asyncio.run(watch()) == [
        ("starting", False),
        ("ready", True),
        ("ready", True),
        ("failing", True),
    ]
