"""The pods that Ray's autoscaler asks for, on a node that only claims to have GPUs.

No model can load on them.
"""

import json
from contextlib import suppress

import httpx
import pytest

from tests.kubernetes.load import KEY
from tests.kubernetes.release import get, kubectl, names, wait_for

pytestmark = pytest.mark.timeout(1200)

GPU = "nvidia.com/gpu"
SPOT_TOLERATION = {"key": "spot", "operator": "Exists", "effect": "NoSchedule"}
SMALL = {
    "resources": {"requests": {"cpu": "100m", "memory": "1Gi"}, "limits": {"cpu": 2}}
}
FALL_BACK_SOON = [
    {"name": "RAY_AUTOSCALER_RECONCILE_ALLOCATE_STATUS_TIMEOUT_S", "value": "45"}
]


@pytest.fixture
def gpu_node():
    capacity = {"status": {"capacity": {GPU: "8"}}}
    kubectl(
        "patch",
        "node",
        "node",
        "--subresource",
        "status",
        "--patch",
        json.dumps(capacity),
    )
    kubectl("label", "--overwrite", "node", "node", "pool=on-demand")
    yield
    kubectl("patch", "node", "node", "--patch", json.dumps({"spec": {"taints": None}}))


def pod_of_group(release, group):
    return next(
        (
            pod
            for pod in release.pods("gpu")
            if pod["metadata"]["labels"]["ray.io/group"] == group
        ),
        None,
    )


def waits_for_head(pod):
    return any(
        "running" in each["state"]
        for each in pod["status"].get("initContainerStatuses", [])
    )


def test_a_model_gets_its_type_of_gpu_in_pods_that_take_no_clients(
    release, step, gpu_node
):
    model = {
        "gpu_type": "H100",
        "tensor_parallel_size": 2,
        "pipeline_parallel_size": 2,
        "scaling": {"model": {"min_replicas": 0}},
    }
    groups = {
        "gpu": SMALL | {"gpuType": "L4", "priority": 1},
        "large": SMALL | {"gpuType": "H100"},
    }
    release.install(
        gpus=1,
        config={"models": {"a": model}},
        gpuWorkers=groups,
        handover={"warmUp": False},
    )
    release.wait_until_ready()

    def gpu_pods():
        pods = release.pods("gpu")
        return all("podIP" in pod["status"] for pod in pods) and pods[1:] and pods

    with step("GPU pods: the model's type, and one for each pipeline stage"):
        with suppress(httpx.ReadTimeout):
            body = {"prompt": "Hello"}
            httpx.post(f"{release.url}/completion", json=body, headers=KEY, timeout=45)
        pods = wait_for(gpu_pods)
    assert [pod["metadata"]["labels"]["ray.io/group"] for pod in pods] == [
        "large-x2"
    ] * 2
    wait_for(lambda: names(pods) <= release.endpoints(with_port=False), 30)
    assert release.endpoints() == names(release.pods("head,cpu"))
    release.uninstall()


def test_spot_comes_first_and_a_second_group_is_scheduled(release, step, gpu_node):
    groups = {
        "gpu": None,
        "on-demand": SMALL | {"nodeSelector": {"pool": "on-demand"}},
        "spot": SMALL
        | {
            "nodeSelector": {"pool": "spot"},
            "priority": 1,
            "tolerations": [SPOT_TOLERATION],
        },
    }
    with step("GPU pods: spot first, then on-demand"):
        autoscaler = {
            "rayClusterConfig": {"autoscalerOptions": {"env": FALL_BACK_SOON}}
        }
        release.install(gpus=2, gpuWorkers=groups, rayService=autoscaler)
        wait_for(lambda: len(release.pods("head,cpu")) == 2)
        # A cloud's GPU nodes have this taint.
        kubectl("taint", "node", "node", f"{GPU}=present:NoSchedule")

        spot = wait_for(lambda: pod_of_group(release, "spot"))
        assert spot["status"]["phase"] == "Pending"
        assert pod_of_group(release, "on-demand") is None
        assert {GPU, "spot"} <= {
            toleration["key"] for toleration in spot["spec"]["tolerations"]
        }

        pod = wait_for(lambda: pod_of_group(release, "on-demand"))
        kubectl(
            "wait",
            f"pod/{pod['metadata']['name']}",
            "--for",
            "jsonpath={.status.phase}=Running",
            "--timeout=3m",
        )
    (container,) = pod["spec"]["containers"]
    assert container["resources"]["limits"][GPU] == "2"
    assert "--num-gpus=2" in container["args"][0]
    assert "drystream/gpu=true" in container["args"][0]
    assert pod["metadata"]["labels"]["drystream/gpu"] == "true"

    cluster = release.next_cluster
    release.upgrade("--no-hooks", gpuWorkers={"zonal": SMALL})
    wait_for(
        lambda: len(get("raycluster", cluster)["spec"]["workerGroupSpecs"]) == 4, 60
    )
    assert release.next_cluster == cluster, "a group at the end joins the cluster"

    release.upgrade(
        "--no-hooks", gpuWorkers={"on-demand": {"tolerations": [SPOT_TOLERATION]}}
    )
    wait_for(lambda: release.next_cluster != cluster, 60)

    # The taint keeps the new head pending, so only SIGTERM can end this worker's wait
    # for it.
    release.upgrade(
        "--no-hooks", cpuWorkers={"tolerations": [{"key": GPU, "operator": "Exists"}]}
    )
    wait_for(lambda: any(map(waits_for_head, release.pods("cpu"))), 60)
    release.uninstall()
