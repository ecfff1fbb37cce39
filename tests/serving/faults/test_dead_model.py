"""A frozen engine, and what `/health` says during faults.

Each test leaves the shared server recovered.
"""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.clients import replies
from harness.servers.server import eventually, is_alive
from tests.serving.conftest import STALL_TIMEOUT
from tests.serving.faults.test_faults import start_stream

pytestmark = pytest.mark.full


def model_state(server):
    response = server.http.get("/health")
    assert (response.status_code, response.json()["status"]) == (200, "ok")
    return response.json()["model"]


def test_health_answers_promptly_while_the_controller_is_frozen(fragile):
    def slowest_answer(_):
        slowest, until = 0, time.monotonic() + 3
        while (started := time.monotonic()) < until:
            assert model_state(fragile) == "ready"
            slowest = max(slowest, time.monotonic() - started)
        return slowest

    (controller,) = fragile.descendants("ray::ServeController")
    controller.suspend()
    try:
        with ThreadPoolExecutor(8) as pool:
            assert max(pool.map(slowest_answer, range(8))) < 2
    finally:
        controller.resume()


def test_a_long_step_that_computes_is_left_to_finish(fragile):
    engines = fragile.descendants("VLLM::EngineCore")
    say = fragile.say("a", work=2 * STALL_TIMEOUT)
    assert replies.completion(fragile, True, max_tokens=1, **say)["content"] == "a"
    assert fragile.descendants("VLLM::EngineCore") == engines


def test_a_frozen_engine_is_failing_until_it_is_replaced_and_its_streams_go_on(fragile):
    assert model_state(fragile) == "ready"
    first, events = start_stream(
        fragile, "/completion", **fragile.say("a" * 60, pause=0.05)
    )
    (engine,) = fragile.descendants("VLLM::EngineCore")
    engine.suspend()
    eventually(lambda: not is_alive(engine))
    eventually(lambda: model_state(fragile) == "failing", 15)
    assert "".join(event["content"] for event in [first, *events]) == "a" * 60
    eventually(lambda: model_state(fragile) == "ready")
