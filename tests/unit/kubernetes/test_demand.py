"""When a new cluster may take over, and the calls that get it there."""

import asyncio
import math

import httpx
import pytest

from drystream.kubernetes import warm_up
from drystream.kubernetes.demand import WARM_UP_APPLICATION, ReplicaDemand

UNBUILT = {"deployments": {}}
GATEWAY = {"deployments": {"gateway": {}}}


def application(*replicas, most=8, target=32):
    scaling = {"max_replicas": most, "target_ongoing_requests": target}
    model = {
        "replicas": [{"state": state} for state in replicas],
        "deployment_config": {"autoscaling_config": scaling},
    }
    return {"deployments": {"model": model}}


def observe(demand, **applications):
    named = {name.replace("_", "-"): each for name, each in applications.items()}
    demand.observe(named | {WARM_UP_APPLICATION: UNBUILT})
    return demand.is_met


def test_a_model_has_to_load_once_and_may_then_sleep():
    demand = ReplicaDemand(600)
    assert not observe(
        demand, drystream=GATEWAY, drystream_a=UNBUILT, drystream_b=UNBUILT
    )
    assert not observe(
        demand,
        drystream=GATEWAY,
        drystream_a=application("RUNNING"),
        drystream_b=application(),
    )
    assert demand.calls == {"drystream-a": 0, "drystream-b": 16}
    assert not observe(
        demand,
        drystream=GATEWAY,
        drystream_a=application(),
        drystream_b=application("STARTING"),
    )
    assert observe(
        demand,
        drystream=GATEWAY,
        drystream_a=application(),
        drystream_b=application("RUNNING"),
    )


def test_a_sole_model_matches_the_old_one_whatever_its_name():
    demand = ReplicaDemand(600)
    demand.old_replicas = {"org/old": 3}
    assert not observe(demand, drystream=application("RUNNING", "RUNNING", "STARTING"))
    assert observe(demand, drystream=application("RUNNING", "RUNNING", most=2))


def test_a_model_that_is_ready_keeps_its_replicas_while_it_waits_for_another():
    demand = ReplicaDemand(600)
    demand.old_replicas = {"a": 1, "b:8b": 2, "gone": 5}
    demand.observe(
        {
            "drystream-a": application("RUNNING"),
            "drystream-b_8b": application("RUNNING"),
        }
    )
    assert (demand.is_met, demand.calls) == (
        False,
        {"drystream-a": 16, "drystream-b_8b": 48},
    )


def test_with_no_room_for_more_it_takes_over_with_what_it_has_but_never_with_nothing():
    now = 0
    demand = ReplicaDemand(600, lambda: now)
    demand.old_replicas = {"a": 3}
    for now, running, is_met in [
        (700, 0, False),
        (800, 1, False),
        (1399, 2, False),
        (1998, 2, False),
        (1999, 2, True),
    ]:
        assert (
            observe(demand, drystream=application(*["RUNNING"] * running)) == is_met
        ), now


@pytest.mark.parametrize("target", [1, 2, 2.5, 32, 200])
@pytest.mark.parametrize("replicas", [1, 2, 7])
def test_the_calls_make_serve_choose_that_many_replicas(replicas, target):
    demand = ReplicaDemand(600)
    demand.old_replicas = {"a": replicas}
    observe(demand, drystream=application(target=target))
    assert math.ceil(demand.calls["drystream"] / target) == replicas


def test_an_old_cluster_that_refuses_the_key_is_warned_of(monkeypatch, caplog):
    monkeypatch.setattr(warm_up.logger, "propagate", True)
    refusing = httpx.MockTransport(lambda request: httpx.Response(401))
    old_cluster = httpx.AsyncClient(base_url="http://old", transport=refusing)
    asyncio.run(warm_up._read_size(old_cluster, ReplicaDemand(60)))
    assert any(
        record.levelname == "WARNING" and "401" in record.getMessage()
        for record in caplog.records
    )
