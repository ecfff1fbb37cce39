"""An operator's life with one release.

Each test goes on from where the one before it ended.
"""

import json

import httpx
import pytest

from tests.kubernetes.load import Load
from tests.kubernetes.release import (
    FAMILY,
    NAME,
    evict,
    get,
    kubectl,
    names,
    url_of,
    wait_for,
)

pytestmark = pytest.mark.timeout(1200)


def scaling(**model):
    return {"scaling": {"model": model}}


A_COMPANYS_PODS = {
    "serviceAccount": {"annotations": {"example.com/role": "reader"}},
    "podLabels": {"team": "ml"},
    "envFrom": [{"secretRef": {"name": "redis"}, "prefix": "OURS_"}],
    "extraVolumes": [{"name": "scratch", "emptyDir": {}}],
    "extraVolumeMounts": [{"name": "scratch", "mountPath": "/scratch"}],
    "topologySpreadConstraints": [
        {
            "maxSkew": 1,
            "topologyKey": "kubernetes.io/hostname",
            "whenUnsatisfiable": "DoNotSchedule",
        }
    ],
}


@pytest.mark.usefixtures("alerts")  # Prometheus starts now, with nothing to scrape
def test_install(release, step):
    with step("Install, and `helm test`"):
        notes = release.install(
            cpuWorkers={"idleTimeoutSeconds": 10},
            config={"engine_env": {"OF_THE_MODEL": "${OURS_password}!"}},
            **A_COMPANYS_PODS,
        )
        release.wait_until_ready()
        assert "POD LOGS" in release.must("test", "demo", "--logs")
    assert httpx.get(f"{release.url}/props").status_code == 401
    assert "vllm:prompt_tokens_total" in release.text_at("/metrics")
    script = "ls -d /scratch; grep -ahzs ^OF_THE_MODEL= /proc/*/environ; true"
    found = kubectl("exec", release.pod_of("model"), "--", "sh", "-c", script)
    assert "/scratch" in found
    assert "OF_THE_MODEL=the-password!" in found
    assert "A drain of the head's node waits for ever" in notes
    assert not evict(release.head()["metadata"]["name"])


@pytest.mark.skipif(FAMILY == "IPv6", reason="the node enforces policies only on IPv4")
def test_a_pod_of_another_namespace_reaches_only_the_api(release):
    head = release.head()["status"]["podIP"]

    def is_open(port):
        script = f"timeout 3 bash -c ': </dev/tcp/{head}/{port}' && echo open; true"
        return kubectl("exec", "redis", "--", "sh", "-c", script, namespace="default")

    assert [port for port in (6379, 8000, 8080, 8265) if is_open(port)] == [8000]


@pytest.mark.skipif(FAMILY == "IPv6", reason="Ray's metrics port has no IPv6")
def test_prometheus_scrapes_the_pods(release, alerts):
    assert alerts() == {"DrystreamDown"}, "nothing has been scraped yet"
    wait_for(lambda: not alerts())


def test_a_failed_check_leaves_the_old_release_serving(release, step, texts):
    generation = get("rayservice", NAME)["metadata"]["generation"]
    with step(
        "A bad breaker, and an image that cannot be pulled",
        Load(release.url),
        [texts["a"]],
    ):
        refused = release.try_upgrade(config={"dry_sequence_breakers": ["two words"]})
        assert refused.returncode != 0
        assert "must be exactly one token" in refused.stderr
        stuck = release.try_upgrade(
            image={"tag": "missing"}, check={"timeoutSeconds": 5}
        )
        assert "Failed" in stuck.stderr
        assert "DeadlineExceeded" in kubectl(
            "get", "job", f"{NAME}-check", "--output", "yaml"
        )
    assert get("rayservice", NAME)["metadata"]["generation"] == generation


def test_a_change_of_defaults_restarts_nothing(release, step, texts):
    def processes():
        return names(release.pods()), [
            release.replicas(each) for each in ("gateway", "resolver", "model")
        ]

    before = processes()
    with step("A change of defaults", Load(release.url), [texts["a"]]):
        release.upgrade(config={"top_k": 7})
        wait_for(
            lambda: (
                release.ask("/props")["default_generation_settings"]["params"]["top_k"]
                == 7
            )
        )
    assert processes() == before


def test_deleting_and_evicting_workers(release, step, texts):
    def wait_for_replacement(pod):
        wait_for(lambda: pod not in names(release.pods()) and release.replicas("model"))

    pod = release.pod_of("model")
    with step("Deleting the model's only pod", Load(release.url), [texts["a"]]):
        kubectl("delete", "pod", pod, "--wait=false")
        wait_for_replacement(pod)

    pod = release.pod_of("gateway")
    with step("Evicting the gateway's only pod", Load(release.url), [texts["a"]]):
        assert evict(pod)
        wait_for_replacement(pod)

    # A connection ends with its pod, so these go through another, as they do with GPUs.
    load = Load(url_of(release.head()["status"]["podIP"], 8000))
    pod, replicas = release.pod_of("model"), release.replicas("model")
    with step("Killing the model's only pod", load, [texts["a"]]):
        kubectl("delete", "pod", pod, "--grace-period=1")
        wait_for(lambda: release.replicas("model").keys() - replicas.keys())


def test_a_model_that_cannot_load_never_takes_over(release, step, texts, alerts):
    # The killed pod made it pending until the next scrape.
    wait_for(lambda: "DrystreamFailing" not in alerts())
    cluster = release.cluster
    with step("A change to a model that cannot load", Load(release.url), [texts["a"]]):
        release.upgrade(config={"model": "/cache/broken"} | scaling(min_replicas=0))
        wait_for(lambda: "DrystreamFailing" in alerts())
        wait_for(
            lambda: (
                "SafetensorError" in json.dumps(release.status["pendingServiceStatus"])
            )
        )
    assert release.cluster == cluster


def test_a_change_of_model(release, step, texts):
    cluster, load = release.cluster, Load(release.url)
    with step("A change of model", load, [texts["a"], texts["b"]]):
        release.upgrade(config={"model": "/cache/b"})
        release.wait_for_switch(cluster)
        assert len(release.replicas("model")) == 1, (
            "its min_replicas is 0, but it has loaded"
        )
        release.wait_until_gone(cluster)
    assert (load.replies[0].text, load.replies[-1].text) == (texts["a"], texts["b"])


def test_scaling_to_zero_and_up(release, step, texts):
    with step("Scaling to zero, until the pod has gone"):
        quick = scaling(
            max_replicas=2,
            target_ongoing_requests=2,
            upscale_delay_s=2,
            downscale_delay_s=10,
        )
        release.upgrade(config=quick)
        wait_for(
            lambda: not release.replicas("model") and len(release.pods("cpu")) == 1
        )
    with step(
        "Scaling from zero to two replicas", Load(release.url, clients=4), [texts["b"]]
    ):
        wait_for(lambda: len(set(release.replicas("model").values())) == 2)
    assert len(release.pods("cpu")) == 3


def test_a_busy_service_keeps_its_size_in_a_new_cluster(release, step, texts):
    cluster = release.cluster
    with step(
        "A new cluster for two busy replicas",
        Load(release.url, clients=4),
        [texts["b"]],
    ):
        notes = release.upgrade(
            config={"models": {"b": {"model": "/cache/b"}}}
            | scaling(downscale_delay_s=90),
            redis={"address": "redis.default.svc:6379"},
            secrets={"redisPassword": {"name": "redis"}},
        )
        release.wait_for_switch(cluster)
        assert len(release.replicas("model", "drystream-b")) == 2
        release.wait_until_gone(cluster)
    assert "drain" not in notes


def test_a_second_model_joins_the_running_cluster(release, step, texts):
    cluster, replicas = release.cluster, release.replicas("model", "drystream-b")
    with step("Adding a second model", Load(release.url, clients=4), [texts["b"]]):
        release.upgrade(
            config={
                "models": {
                    "a": {"model": "/cache/a"} | scaling(min_replicas=1, max_replicas=1)
                }
            }
        )
        wait_for(lambda: release.ask("/replicas") == {"a": 1, "b": 2})
        assert release.text_of("a") == texts["a"]
        assert release.text_of(None) == texts["b"], "the default model stays"
    assert (release.cluster, release.replicas("model", "drystream-b")) == (
        cluster,
        replicas,
    )


def test_with_redis_the_workers_serve_on_without_the_head(release, step, texts):
    def wait_for_new_head(old_head):
        wait_for(
            lambda: (heads := names(release.pods("head"))) and old_head not in heads
        )
        kubectl(
            "wait",
            "pods",
            "--selector",
            "drystream/role=head",
            "--for",
            "condition=Ready",
            "--timeout",
            "5m",
        )
        wait_for(lambda: release.replicas("model", "drystream-a"))

    head, replicas = (
        release.head()["metadata"]["name"],
        release.replicas("model", "drystream-a"),
    )
    with step("Evicting the head", Load(release.url, model="a"), [texts["a"]]):
        assert evict(head)
        wait_for_new_head(head)

    release.upgrade("--no-hooks", rayService={"excludeHeadPodFromServeSvc": True})
    wait_for(lambda: release.head()["metadata"]["labels"]["ray.io/serve"] == "false")
    head = release.head()["metadata"]["name"]
    with step(
        "Killing a head that takes no connections",
        Load(release.url, model="a"),
        [texts["a"]],
    ):
        kubectl("delete", "pod", head, "--grace-period=1")
        wait_for_new_head(head)
    assert release.replicas("model", "drystream-a") == replicas


def test_scaling_back_to_zero(release, step, texts):
    with step(
        "Scaling one model back to zero", Load(release.url, model="a"), [texts["a"]]
    ):
        release.upgrade(
            "--no-hooks", config={"top_k": 9} | scaling(downscale_delay_s=10)
        )
        wait_for(
            lambda: (
                release.ask("/props?model=a")["default_generation_settings"]["params"][
                    "top_k"
                ]
                == 9
            )
        )
        wait_for(
            lambda: (
                release.ask("/replicas") == {"a": 1, "b": 0}
                and len(release.pods("cpu")) == 2
            )
        )


def test_uninstall(release, step):
    with step("Uninstall, until the cluster has gone"):
        release.uninstall()
    stored = kubectl(
        "exec",
        "redis",
        "--",
        "redis-cli",
        "-a",
        "the-password",
        "keys",
        "*",
        namespace="default",
    )
    assert stored.split() == []
