"""Deployments on real Ray clusters of several nodes.

Their GPUs are logical: Ray counts them, and none exists.
"""

import json
import random
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from drystream.config import Config
from drystream.config.keys import key_digest
from drystream.ray_serve.applications import application_config
from drystream.ray_serve.placement import GPU_NODE_LABEL, GPU_TYPE_LABEL
from harness.clients import replies
from harness.clients.floods import endless, key_flags, sending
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
LIMITED_KEYS = {
    "capped": {"max_ongoing_requests": 3},
    "metered": {"requests_per_minute": 4},
}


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
    """Five requests are far under the target, so only the cache can call for two."""
    model = models.pieces(tmp_path / "model", context=4096)
    service = Endpoint(tmp_path, model, api_key="secret")
    scaling = {
        "min_replicas": 0,
        "max_replicas": 2,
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
            "--engine-arg=num_gpu_blocks_override=128",
            *("--scaling=gateway.min_replicas=2", "--scaling=gateway.max_replicas=2"),
            "--cpus=gateway=0",
            *key_flags(LIMITED_KEYS),
        )
        result = run_command("serve", *flags, *PUPPET, environment=LOOPBACK_RAY)
        assert result.returncode == 0, result.stderr

    def models_running():
        return len(cluster.replicas("model"))

    def model_state():
        return service.http.get("/health").json()["model"]

    def keep_asking(until, prompt):
        while not until.is_set():
            say = service.say("a" * 30, pause=0.1)
            reply = replies.completion(service, True, prompt=prompt, **say)
            assert reply["content"] == "a" * 30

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
        check_limits_across_gateways(service)
        load = [pool.submit(keep_asking, enough, long_prompt(n)) for n in range(5)]
        try:
            eventually(
                lambda: models_running() == 2 or any(task.done() for task in load),
                300,
                pause=1,
            )
            deploy(min_replicas=2)
        finally:
            enough.set()
        assert [task.exception() for task in load] == [None] * 5
        time.sleep(2)  # until the routers have heard that both replicas are idle
        check_that_conversations_stay_on_their_replica(service)
        # A cached prefix outweighs a small lead in load, but not a large one.
        assert replicas_used(service, [298] * 200, count=3) == 1
        assert replicas_used(service, [299] * 200, count=10) == 2
        check_that_a_full_cache_is_avoided(service)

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


def long_prompt(number):
    """It takes 30 of an engine's 128 blocks. All prefer the same replica."""
    return [300] * 128 + [301 + number] * 3650


def check_limits_across_gateways(service):
    """Serve spreads these at random, so each gateway gets several."""
    with sending(service) as send:
        started = time.monotonic()
        statuses = [send("metered", max_tokens=1).response.status for _ in range(24)]
        refilled = (time.monotonic() - started) // 15
        assert 4 <= statuses.count(200) <= 4 + refilled
        streams = [send("capped", **endless(service)) for _ in range(24)]
        assert 0 < [each.response.status for each in streams].count(200) <= 3


def check_that_conversations_stay_on_their_replica(service):
    """Two at once never make a replica too busy to be preferred."""
    with ThreadPoolExecutor(2) as pool:
        hits = list(pool.map(lambda seed: converse(service, seed), range(24)))
    assert hits == [[True] * 3] * 24


def replicas_used(service, prompt, count):
    """Of equal streams at once, only the first on each replica finds nothing cached."""
    body = {"prompt": prompt, "stream": True} | service.say("c" * 60, pause=0.1)
    with sending(service) as send:
        streams = [send("secret", "/completion", **body).response for _ in range(count)]
        last_events = [each.read().rpartition(b"data: ")[2] for each in streams]
    cached = [json.loads(event)["timings"]["cache_n"] for event in last_events]
    return cached.count(0)


def check_that_a_full_cache_is_avoided(service):
    def is_served_elsewhere():
        with sending(service) as send:
            request = send("secret", prompt=long_prompt(9), max_tokens=1)
            time.sleep(2)
            return request.is_answered and request.response.status == 200

    with sending(service) as send:
        flood = endless(service, pause=0.5)
        streams = [send("secret", prompt=long_prompt(n), **flood) for n in range(4)]
        for stream in streams:
            assert stream.response.readline()
        eventually(is_served_elsewhere)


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


NO_MIDDLEWARE = {"RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH": ""}


def gpu_node(gpus, gpu_type, **options):
    labels = {GPU_NODE_LABEL: "true", GPU_TYPE_LABEL: gpu_type}
    return {"num_cpus": 8, "num_gpus": gpus, "labels": labels, **options}


def test_placement_of_replicas_with_gpus(tmp_path):
    model = models.pieces(tmp_path / "model")
    nodes = [
        gpu_node(4, "H100"),
        gpu_node(4, "H100"),
        gpu_node(1, "L4", env_vars=NO_MIDDLEWARE),
    ]
    http = {"host": "127.0.0.1", "port": Endpoint(tmp_path).port}

    def deploy(**settings):
        config = Config(model=str(model.folder), device="gpu", **settings)
        cluster.deploy(
            {"applications": [application_config(config)], "http_options": http}
        )

    def groups():
        return [
            each
            for each in cluster.state("placement_groups")
            if each["state"] == "CREATED"
        ]

    with ray_cluster(tmp_path, [{"num_cpus": 1}, *nodes]) as cluster:
        gpus_by_node = {
            node["node_id"]: node["resources_total"].get("GPU")
            for node in cluster.state("nodes")
        }
        for stages in (1, 2):
            deploy(
                tensor_parallel_size=4, pipeline_parallel_size=stages, gpu_type="H100"
            )
            bundles = eventually(groups, 90)[0]["bundles"]
            assert [each["unit_resources"]["GPU"] for each in bundles] == [
                1
            ] * 4 * stages
            used = {each["node_id"] for each in bundles}
            assert [gpus_by_node[node] for node in used] == [4] * stages
            for name in ("gateway", "resolver"):
                (replica,) = eventually(lambda: cluster.replicas(name), 60)  # noqa: B023
                assert not gpus_by_node[replica["node_id"]]
            cluster.clear()

        deploy(gpu_type="L4")
        eventually(lambda: "not set on the node" in str(cluster.application()), 90)


def test_a_head_without_our_middleware_is_refused(tmp_path):
    config = Config(model=str(models.pieces(tmp_path / "model").folder))
    http = {"host": "127.0.0.1", "port": Endpoint(tmp_path).port}
    with ray_cluster(tmp_path, [{"num_cpus": 2}], NO_MIDDLEWARE) as cluster:
        cluster.deploy(
            {"applications": [application_config(config)], "http_options": http}
        )
        eventually(lambda: cluster.application().get("status") == "DEPLOY_FAILED", 90)
        assert "not set on the head" in cluster.application()["message"]
        assert not cluster.application()["deployments"]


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
