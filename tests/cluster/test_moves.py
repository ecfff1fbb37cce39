"""Streams on a real Ray cluster with a node for each model replica, as on spot GPUs."""

import psutil
import pytest

from drystream.config import Config
from drystream.ray_serve.applications import application_config
from drystream.ray_serve.placement import GPU_NODE_LABEL
from harness.clients.moves import Stream, assert_alike, sampled_requests, slowed
from harness.servers.ray_cluster import ray_cluster
from harness.servers.server import Endpoint, eventually
from harness.tiny_models import models

pytestmark = [pytest.mark.full, pytest.mark.usefixtures("machine")]


def test_streams_outlive_a_drain_that_runs_out_and_a_node_that_falls_silent(tmp_path):
    service = Endpoint(tmp_path, models.pieces(tmp_path / "model"))

    def deploy(replicas):
        config = Config(
            model=str(service.model.folder),
            engine_args={"logits_processors": ["harness.puppets.puppet:Puppet"]},
            cpus={"gateway": 0, "resolver": 0},
            scaling={"model": {"min_replicas": replicas, "max_replicas": replicas}},
            drain_timeout=2,
            keep_alive_interval=1,
        )
        http = {"host": "127.0.0.1", "port": service.port}
        cluster.deploy(
            {
                "applications": [application_config(config)],
                "http_options": http,
                "proxy_location": "HeadOnly",
            }
        )

    def start_streams():
        """Their prompts differ, so that every replica gets some."""
        requests = list(sampled_requests(service, length=100).values()) * 3
        return [
            Stream(service, route, body | {"prompt": f"{i} abc"})
            for i, (route, body) in enumerate(requests)
        ]

    def outlive(fault):
        with slowed(service, 0.2):
            streams = start_streams()
            eventually(lambda: all(stream.events_read for stream in streams))
            fault()
        for index, stream in enumerate(streams):
            assert_alike(stream.result(), calm[index], index)
        return streams

    def scale_down():
        deploy(replicas=2)
        eventually(lambda: cluster.replicas("model", ("STOPPING",)))
        eventually(lambda: not cluster.replicas("model", ("STOPPING",)))

    def silence_a_node():
        """Stopped processes close no connection, like a machine without power."""
        replica, _ = cluster.replicas("model")
        raylet = next(
            each
            for each in psutil.Process(replica["pid"]).parents()
            if each.name() == "raylet"
        )
        assert raylet in cluster.process.children(recursive=True)
        for process in (raylet, *raylet.children(recursive=True)):
            process.suspend()

    model_nodes = [{"num_cpus": 1, "labels": {GPU_NODE_LABEL: "true"}}] * 3
    with ray_cluster(tmp_path, [{"num_cpus": 0}, *model_nodes]) as cluster:
        deploy(replicas=3)
        eventually(
            lambda: len(cluster.replicas("model")) == 3 and service.health() == 200,
            400,
            pause=1,
        )
        calm = [stream.result() for stream in start_streams()]
        outlive(scale_down)
        assert "Moving the request" in cluster.log_of("gateway")

        streams = outlive(silence_a_node)
        # Serve gives up after three checks of 10 s.
        # gRPC alone would need a minute at least.
        assert 10 < max(stream.longest_keep_alive_run for stream in streams) < 55
