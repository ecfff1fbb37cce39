from types import SimpleNamespace

import pytest
from ray.serve.config import AutoscalingConfig

from drystream.ray_serve.autoscaling import policy


@pytest.mark.parametrize(
    ("requests", "queued", "pressures", "replicas"),
    [
        pytest.param(96, 0, [0.1], 3, id="by the count"),
        pytest.param(5, 0, [1.2, 1.1], 2.3, id="by the cache"),
        pytest.param(24, 16, [1], 3, id="by the queue"),
        pytest.param(0, 0, [0], 0, id="idle"),
    ],
)
def test_the_replicas_that_a_load_needs(requests, queued, pressures, replicas):
    by_replica = dict(enumerate(pressures))
    context = SimpleNamespace(
        config=AutoscalingConfig(target_ongoing_requests=32),
        current_num_replicas=len(pressures),
        total_num_requests=requests,
        total_queued_requests=queued,
        aggregated_metrics={"pressure": by_replica, "seats": {0: 8}},
    )
    assert policy(context)[0] == pytest.approx(replicas)
