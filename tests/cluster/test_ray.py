"""Deployments on real Ray clusters of several nodes.

Their GPUs are logical: Ray counts them, and none exists.
"""

import random
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from drystream.config import Config
from drystream.config.keys import key_digest
from drystream.ray_serve.applications import GPU_NODE_LABEL, application_config
from harness.clients import replies
from harness.servers import chart
from harness.servers.ray_cluster import ray_cluster
from harness.servers.server import (
    LOOPBACK_RAY,
    PUPPET,
    Endpoint,
    eventually,
    free_port,
    run_command,
    scrape,
)
from harness.tiny_models import models

pytestmark = [pytest.mark.full, pytest.mark.usefixtures("machine")]

HEAD = {"num_cpus": 0}


def test_the_cpu_example_serves_and_takes_live_changes(tmp_path):
    service = Endpoint(tmp_path)

    metrics_port = free_port()

    def deploy(only_for=(), **config):
        """`only_for` gives a deployment settings of its own.

        A Serve config written by hand may do the same.
        """
        objects = chart.render(
            chart.CHART / "examples/cpu.yaml",
            config={"revision": models.SMOL_COMMIT} | config,
        )
        serve_config = chart.serve_config(objects)
        for deployment in serve_config["applications"][0]["deployments"]:
            if deployment["name"] in only_for:
                deployment["user_config"] |= only_for[deployment["name"]]
        # The warm-up asks there for the old size.
        serve_config["applications"][-1]["args"]["service"] = service.url
        cluster.deploy(
            serve_config | {"http_options": {"host": "127.0.0.1", "port": service.port}}
        )
        return objects

    def replica_process(deployment):
        (replica,) = eventually(lambda: cluster.replicas(deployment))
        return next(
            child
            for child in cluster.process.children(recursive=True)
            if child.pid == replica["pid"]
        )

    def asks_for_key():
        status = httpx.get(f"{service.url}/v1/models", timeout=60).status_code
        assert status in (200, 401)
        return status == 401

    def rejected_gauges():
        samples = [
            each
            for each in scrape(metrics_port)
            if each.name == "ray_drystream_config_rejected"
        ]
        return {(each.labels["deployment"], each.value) for each in samples}

    def params():
        return service.props()["default_generation_settings"]["params"]

    with ray_cluster(
        tmp_path, [HEAD, {"num_cpus": 2, "metrics_export_port": metrics_port}]
    ) as cluster:
        *helm_test, _ = deploy()["Pod"]["spec"]["containers"][0]["command"]
        eventually(lambda: service.health() == 503, 400)
        # Until the model is loading, the proxy answers.
        eventually(lambda: "Loading model" in service.http.get("/health").text, 400)
        assert service.http.get("/health").json()["model"] == "starting"
        assert cluster.application("warm-up")["status"] == "DEPLOYING"
        eventually(lambda: service.health() == 200, 400, pause=1)
        eventually(lambda: cluster.application("warm-up")["status"] == "RUNNING")
        assert subprocess.check_output(
            [sys.executable, *helm_test[1:], service.url], text=True
        ).startswith(", I was")
        *tokens, text = params()["dry_sequence_breakers"]
        assert [
            service.post("/detokenize", tokens=[token])["content"] for token in tokens
        ] == ["\n", '"', ",", "\\"]
        assert text == "User:"

        model = [replica["pid"] for replica in cluster.replicas("model")]
        deploy(
            temperature=0.25,
            dry_sequence_breakers=[":"],
            scaling={"model": {"max_replicas": 3, "max_ongoing_requests": 40}},
        )
        eventually(lambda: params()["temperature"] == 0.25)
        eventually(lambda: service.props()["total_slots"] == 40)
        good = params()
        assert good["dry_sequence_breakers"] == [42, "User:"]

        key = {"api_key_sha256": key_digest("secret")}
        service.http.headers["Authorization"] = "Bearer secret"
        deploy({"gateway": key}, temperature=0.5, dry_sequence_breakers=["two words"])
        assert '"two words" must be exactly one token' in eventually(
            lambda: service.props()["config_error"]
        )
        eventually(lambda: rejected_gauges() == {("gateway", 1), ("resolver", 1)})
        assert (params(), asks_for_key()) == (good, False)

        replica_process("resolver").kill()
        replica_process("gateway").kill()
        eventually(lambda: service.health() == 200, 90)
        assert (params(), asks_for_key()) == (good, False), (
            "replicas that start later should have the same settings"
        )
        assert "two words" in service.props()["config_error"]
        assert (
            service.post("/completion", prompt="a", n_predict=1)["generation_settings"][
                "temperature"
            ]
            == 0.25
        )

        deploy({"gateway": key | {"send_timeout": -1}}, temperature=0.5)
        eventually(
            lambda: (
                "the gateway's user_config: send_timeout"
                in service.props()["config_error"]
            )
        )
        assert (params(), asks_for_key()) == (good, False)

        # Only the gateway's settings change now, and the resolver is not there to judge
        # them at once.
        resolver = replica_process("resolver")
        resolver.suspend()
        deploy({"gateway": key}, temperature=0.5)
        eventually(lambda: cluster.replicas("gateway", ("UPDATING",)))
        assert (
            service.http.get("/docs", headers={"Authorization": ""}).status_code == 200
        )
        resolver.resume()
        eventually(lambda: params()["temperature"] == 0.5 and asks_for_key())
        assert service.props()["config_error"] is None
        eventually(lambda: rejected_gauges() == {("gateway", 0), ("resolver", 0)})
        assert [replica["pid"] for replica in cluster.replicas("model")] == model


def test_replicas_go_from_zero_to_two_and_back_with_no_failed_request(tmp_path):
    model = models.pieces(tmp_path / "model", context=4096)
    service = Endpoint(tmp_path, model, api_key="secret")
    scaling = {
        "min_replicas": 0,
        "max_replicas": 2,
        "target_ongoing_requests": 2,
        "upscale_delay_s": 1,
    }
    scaling |= {"downscale_delay_s": 10}

    def deploy(*flags, **changes):
        flags += tuple(
            f"--scaling=model.{key}={value}"
            for key, value in (scaling | changes).items()
        )
        flags += (
            "--address",
            cluster.dashboard,
            "--model",
            model.folder,
            "--port",
            service.port,
            "--api-key=secret",
        )
        result = run_command("serve", *flags, *PUPPET, environment=LOOPBACK_RAY)
        assert result.returncode == 0, result.stderr

    def models_running():
        return len(cluster.replicas("model"))

    def model_state():
        return service.http.get("/health").json()["model"]

    def keep_asking(until):
        while not until.is_set():
            assert (
                replies.completion(service, True, **service.say("a" * 30, pause=0.1))[
                    "content"
                ]
                == "a" * 30
            )

    with (
        ray_cluster(tmp_path, [HEAD, {"num_cpus": 3}]) as cluster,
        ThreadPoolExecutor(8) as pool,
    ):
        deploy("--cold-start-timeout=2")
        eventually(lambda: service.health() == 200)
        assert (
            models_running(),
            service.props()["default_generation_settings"]["n_ctx"],
        ) == (0, 4096)
        eventually(lambda: model_state() == "scaled to zero")
        assert (
            service.http.get("/props", headers={"Authorization": ""}).status_code == 401
        )

        cold = service.http.post("/completion", json={"prompt": "a", "stream": True})
        assert (cold.status_code, cold.headers["retry-after"], service.health()) == (
            503,
            "10",
            200,
        )
        eventually(lambda: model_state() == "starting")
        deploy()
        # The one request that gave up has started it.
        eventually(lambda: models_running() == 1, 300)
        eventually(lambda: model_state() == "ready")

        enough = threading.Event()
        load = [pool.submit(keep_asking, enough) for _ in range(8)]
        try:
            eventually(
                lambda: models_running() == 2 or any(task.done() for task in load),
                300,
                pause=1,
            )
            deploy(min_replicas=2)
        finally:
            enough.set()
        assert [task.exception() for task in load] == [None] * 8

        hits = [
            hit
            for hits in pool.map(lambda seed: converse(service, seed), range(24))
            for hit in hits
        ]
        print(f"later turns that found their prefix cached: {sum(hits)} of {len(hits)}")
        assert sum(hits) >= 0.9 * len(hits)

        # Both replicas are busy when one has to go.
        streams = [
            pool.submit(
                replies.completion,
                service,
                True,
                prompt=str(index) * 20,
                **service.say("b" * 150, pause=0.1),
            )
            for index in range(8)
        ]
        deploy(max_replicas=1)
        assert [stream.result()["content"] for stream in streams] == ["b" * 150] * 8
        eventually(
            lambda: not cluster.replicas("model", ("RUNNING", "STOPPING")), 120, pause=1
        )
        assert service.health() == 200
        eventually(lambda: model_state() == "scaled to zero")


def converse(service, seed):
    """Whether each later turn found all of the turn before it cached.

    Chats and raw prompts take turns.
    """
    rng, hits, previous = random.Random(seed), [], 0
    messages = [{"role": "system", "content": "Shared by every conversation. " * 6}]
    for _ in range(4):
        messages.append(
            {"role": "user", "content": "".join(rng.choices("abcdef", k=300))}
        )
        body = (
            {"messages": messages}
            if seed % 2
            else {"prompt": "".join(message["content"] for message in messages)}
        )
        usage = service.post(
            "/v1/chat/completions" if seed % 2 else "/v1/completions",
            **body,
            max_tokens=1,
        )["usage"]
        if previous:
            # Only whole blocks are cached.
            hits.append(
                usage["prompt_tokens_details"]["cached_tokens"] > previous - 128 - 16
            )
        previous = usage["prompt_tokens"]
    return hits


def test_placement_of_tensor_and_pipeline_parallel_replicas(tmp_path):
    model = models.pieces(tmp_path / "model")
    gpu_nodes = [
        {"num_cpus": 8, "num_gpus": count, "labels": {GPU_NODE_LABEL: "true"}}
        for count in (4, 4)
    ]
    http = {"host": "127.0.0.1", "port": Endpoint(tmp_path).port}
    with ray_cluster(tmp_path, [{"num_cpus": 1}, *gpu_nodes]) as cluster:
        with_gpus = {
            node["node_id"]
            for node in cluster.state("nodes")
            if "GPU" in node["resources_total"]
        }
        for shards, stages in ((2, 1), (4, 1), (4, 2)):
            config = Config(
                model=str(model.folder),
                device="gpu",
                tensor_parallel_size=shards,
                pipeline_parallel_size=stages,
            )
            cluster.deploy(
                {"applications": [application_config(config)], "http_options": http}
            )
            group, *_ = eventually(
                lambda: [
                    g
                    for g in cluster.state("placement_groups")
                    if g["state"] == "CREATED"
                ],
                90,
            )
            assert [bundle["unit_resources"]["GPU"] for bundle in group["bundles"]] == [
                1
            ] * shards * stages
            assert len({bundle["node_id"] for bundle in group["bundles"]}) == stages
            for name in ("gateway", "resolver"):
                (replica,) = eventually(lambda: cluster.replicas(name), 60)  # noqa: B023
                assert replica["node_id"] not in with_gpus
            cluster.clear()


def test_the_resolver_refuses_a_bad_breaker_on_a_first_deployment(tmp_path):
    model = models.pieces(tmp_path / "model")
    config = Config(
        model=str(model.folder),
        dry_sequence_breakers=["ab"],
        scaling={"model": {"min_replicas": 0}},
    )
    with ray_cluster(tmp_path, [{"num_cpus": 1}]) as cluster:
        http = {"host": "127.0.0.1", "port": Endpoint(tmp_path).port}
        cluster.deploy(
            {"applications": [application_config(config)], "http_options": http}
        )
        eventually(
            lambda: cluster.application().get("status") == "DEPLOY_FAILED", 120, pause=1
        )
        assert (
            '"ab" must be exactly one token'
            in cluster.application()["deployments"]["resolver"]["message"]
        )
