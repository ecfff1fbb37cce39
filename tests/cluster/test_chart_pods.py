"""What the chart asks Kubernetes to schedule, and what a node drain may take away."""

import json

import pytest
import yaml

from drystream.config.scaling import Cpus
from harness.servers import chart

pytestmark = pytest.mark.full

GPU_TOLERATION = {"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}
SPOT_TOLERATION = {"key": "spot", "operator": "Exists"}
ASLEEP = {"scaling": {"model": {"min_replicas": 0}}}
REDIS = {"address": "redis:6379"}


def cluster(**values):
    return chart.render(**values)["RayService"]["spec"]["rayClusterConfig"]


def groups(**values):
    return {
        group.pop("groupName"): group for group in cluster(**values)["workerGroupSpecs"]
    }


def scaling(**replicas):
    return {
        "scaling": {
            name: {"min_replicas": count, "max_replicas": count}
            for name, count in replicas.items()
        }
    }


def test_every_gpu_group_has_the_defaults_of_the_first():
    found = groups(gpus=2, gpuWorkers={"empty": {}, "second": {"minReplicas": 0}})
    assert found["gpu"] == found["empty"] == found["second"]


def test_a_groups_own_values_win_and_leave_it_schedulable():
    own = {
        "tolerations": [SPOT_TOLERATION],
        "resources": {"limits": {"memory": "16Gi"}},
    }
    spot = groups(
        gpus=1, gpuWorkers={"spot": own | {"priority": 2, "idleTimeoutSeconds": 0}}
    )["spot"]
    pod = spot["template"]["spec"]
    assert (spot["priority"], spot["idleTimeoutSeconds"]) == (2, 0)
    assert pod["tolerations"] == [SPOT_TOLERATION, GPU_TOLERATION]
    assert pod["containers"][0]["resources"] == {
        "requests": {"cpu": "4", "ephemeral-storage": "30Gi"},
        "limits": {"memory": "16Gi", "nvidia.com/gpu": 1},
    }


def resources(**parts):
    return {"resources": parts}


@pytest.mark.parametrize("name", ["gpu", "spot"])
def test_null_removes_a_groups_memory_request(name):
    group = groups(gpus=1, gpuWorkers={name: resources(requests={"memory": None})})[
        name
    ]
    assert requests(group).keys() == {"cpu", "ephemeral-storage"}


def requests(group):
    return group["template"]["spec"]["containers"][0]["resources"]["requests"]


def test_a_pod_grows_with_its_gpus():
    workers = {
        "small": {
            "gpusPerPod": 2,
            "resourcesPerGpu": {"cpu": "1500m", "memory": 2**33},
        },
        "whole": resources(requests={"cpu": 6}),
    }
    found = groups(gpus=8, gpuWorkers=workers)
    assert [list(requests(found[name]).values()) for name in ("gpu", *workers)] == [
        ["32", "240Gi", "256Gi"],
        ["3000m", "60Gi", str(2**34)],
        [6, "240Gi", "256Gi"],
    ]


def test_values_that_are_reused_from_an_older_chart_still_give_requests():
    assert requests(groups(gpus=2, resourcesPerGpu=None)["gpu"]) == {
        "cpu": "8",
        "memory": "64Gi",
    }


@pytest.mark.parametrize(
    ("values", "with_storage"),
    [
        ({}, ["cpu"]),
        ({"gpus": 1}, ["gpu"]),
        ({"gpus": 1, "cacheVolume": {"emptyDir": {"sizeLimit": "1Ti"}}}, ["gpu"]),
        ({"gpus": 1, "cacheVolume": {"emptyDir": {"medium": "Memory"}}}, []),
        ({"gpus": 1, "cacheVolume": {"persistentVolumeClaim": {"claimName": "a"}}}, []),
    ],
)
def test_a_pod_requests_the_disk_that_its_weights_take(values, with_storage):
    found = groups(**values)
    assert [
        name for name in found if "ephemeral-storage" in requests(found[name])
    ] == with_storage


TYPES = {
    "gpu": {"gpuType": "L4", "gpusPerPod": 2},
    "large": {"gpuType": "H100", "gpusPerPod": 8},
}


@pytest.mark.parametrize(
    ("values", "together"),
    [
        ({"gpus": 4}, 4),
        ({"gpus": 4, "config": {"min_gpus_per_node": 1}}, 1),
        ({"gpus": 4, "gpuWorkers": {"gpu": {"gpusPerPod": 2}}}, 1),
        ({"gpus": 4, "config": {"pipeline_parallel_size": 2}}, 2),
        ({"gpus": 4, "config": {"pipeline_parallel_size": 2}, "gpuWorkers": TYPES}, 4),
        ({"gpus": 4, "config": {"gpu_type": "L4"}, "gpuWorkers": TYPES}, 1),
        ({"gpus": 1, "config": {"models": {"a": {"tensor_parallel_size": 4}}}}, 4),
        (
            {
                "gpus": 2,
                "config": {
                    "models": {
                        "a": {"tensor_parallel_size": 4},
                        "b": {"pipeline_parallel_size": 2},
                    }
                },
            },
            2,
        ),
    ],
)
def test_a_replicas_gpus_stay_together_if_a_pod_can_hold_them(values, together):
    *_, model, _warm_up = chart.serve_config(chart.render(**values))["applications"]
    assert model["args"]["min_gpus_per_node"] == together


@pytest.mark.parametrize(
    ("values", "named"),
    [
        (
            {"gpus": 1, "gpuWorkers": {"gpu": None}},
            ["gpus: 1", "gpuWorkers", "no group"],
        ),
        ({"config": {"device": "gpu"}, "gpuWorkers": None}, ["gpus: 1", "no group"]),
        (
            {"gpus": 8, "gpuWorkers": {"gpu": {"gpusPerPod": 2, "maxReplicas": 3}}},
            ["gpus: 8", "gpuWorkers.gpu.maxReplicas is 3"],
        ),
        (
            {
                "gpus": 4,
                "config": {"pipeline_parallel_size": 2},
                "gpuWorkers": {"gpu": {"maxReplicas": 1}},
            },
            ["gpus: 4", "allows 2"],
        ),
        (
            {
                "gpus": 1,
                "config": {"models": {"a": {"tensor_parallel_size": 32}}},
                "gpuWorkers": {"gpu": {"gpusPerPod": 1}},
            },
            ["config.models.a has gpus: 32", "allows 16"],
        ),
        ({"gpus": 2, "config": scaling(model=17)}, ["gpus needs 34", "allows 32"]),
        (
            {
                "gpus": 1,
                "config": {"models": {"a": {}, "b": ASLEEP}},
                "gpuWorkers": {"gpu": {"maxReplicas": 1}},
            },
            ["gpus needs 2", "allows 1"],
        ),
        (
            {
                "gpus": 1,
                "config": scaling(model=2) | {"cpus": {"model": 4}},
                "gpuWorkers": {"gpu": {"gpusPerPod": 2, "maxReplicas": 1}},
                "resourcesPerGpu": {"cpu": 2},
            },
            ["config.cpus.model needs 8", "have 4"],
        ),
        (
            {"gpus": 2, "gpuWorkers": {"a": resources(requests={"nvidia.com/gpu": 1})}},
            ["gpu is 1", "which is 2"],
        ),
        (
            {"gpus": 1, "config": {"cpus": {"model": 8}}},
            ["config.cpus.model is 8", "gpuWorkers", "4 CPUs"],
        ),
        (
            {"config": {"cpus": {"model": 2.5}}},
            ["config.cpus.model is 2.5", "cpuWorkers", "2 CPUs"],
        ),
        (
            {"gpus": 1, "config": {"cpus": {"gateway": 3}}},
            ["config.cpus.gateway is 3", "2 CPUs"],
        ),
        (
            {"config": {"models": {"a": {"cpus": {"resolver": 3}}}}},
            ["config.models.a.cpus.resolver is 3", "2 CPUs"],
        ),
        (
            {"cpuWorkers": {"maxReplicas": 1}, "config": scaling(model=2)},
            ["3 CPUs", "cpuWorkers.maxReplicas is 1"],
        ),
        (
            {"cpuWorkers": {"minReplicas": 0, "maxReplicas": 0}},
            ["cpuWorkers.maxReplicas is 0", "config.cpus needs 2"],
        ),
        (
            {"cpuWorkers": {"minReplicas": 9}},
            ["cpuWorkers.minReplicas is 9", "maxReplicas of 8"],
        ),
        (
            {"gpus": 1, "gpuWorkers": {"a": {"minReplicas": 17}}},
            ["gpuWorkers.a.minReplicas is 17", "16"],
        ),
        (
            {"cpuWorkers": resources(requests={"cpu": "2500m"})},
            ["requests.cpu is 2500m", "limits.cpu, which is 2"],
        ),
        (
            {"head": resources(requests={"memory": "4300M"})},
            ["head.resources", "4300M", "4Gi"],
        ),
        (
            {
                "gpus": 1,
                "gpuWorkers": {
                    "gpu": resources(
                        requests={"memory": "32Gi"}, limits={"memory": "16Gi"}
                    )
                },
            },
            ["gpuWorkers.gpu", "32Gi", "16Gi"],
        ),
        (
            {
                "gpus": 1,
                "config": {"models": {"a": {"gpu_type": "h100"}}},
                "gpuWorkers": TYPES,
            },
            ["config.models.a.gpu_type is h100", "gpuType"],
        ),
        (
            {
                "gpus": 2,
                "config": scaling(model=17) | {"gpu_type": "L4"},
                "gpuWorkers": TYPES,
            },
            ["gpus needs 34", "allows 32"],
        ),
        (
            {
                "gpus": 4,
                "config": {"gpu_type": "L4", "min_gpus_per_node": 4},
                "gpuWorkers": TYPES,
            },
            ["min_gpus_per_node is 4", "has 2"],
        ),
    ],
)
def test_what_can_never_be_scheduled_is_refused_with_both_values(values, named):
    result = chart.template(**values)
    assert result.returncode != 0
    assert [part for part in named if part not in result.stderr] == [], result.stderr


@pytest.mark.parametrize(
    "values",
    [
        {"cpuWorkers": {"maxReplicas": 1}},
        {
            "cpuWorkers": resources(requests={"cpu": "1500m"}, limits={"cpu": None}),
            "config": {"cpus": {"model": 2}},
        },
        {"cpuWorkers": resources(requests={"cpu": "0.5", "memory": 8589934592})},
        {"head": resources(requests={"memory": "4096Mi"}), "gpuWorkers": None},
        {"head": {"resources": None}},
        {
            "head": resources(
                requests={"memory": "100Gi"}, limits={"memory": "1Pi", "cpu": None}
            )
        },
        {
            "gpus": 1,
            "gpuWorkers": {
                "gpu": resources(limits={"cpu": None}),
                "spot": resources(limits=None),
            },
        },
        {
            "gpus": 1,
            "config": {"cpus": {"gateway": 0, "resolver": 0}},
            "cpuWorkers": {"minReplicas": 0, "maxReplicas": 0},
        },
        {
            "gpus": 8,
            "gpuWorkers": {
                name: {"gpusPerPod": 4, "maxReplicas": 1} for name in ("gpu", "spot")
            },
        },
        {
            "gpus": 1,
            "gpuWorkers": {
                "gpu": resources(
                    limits={"nvidia.com/gpu": 0, "nvidia.com/mig-3g.40gb": "1"}
                )
            },
        },
        {
            "gpus": 1,
            "gpuWorkers": {
                "gpu": {"maxReplicas": 0},
                "big": resources(requests={"cpu": 16}),
            },
        },
        {
            "gpus": 1,
            "gpuWorkers": None,
            "rayService": {
                "rayClusterConfig": {"workerGroupSpecs": [{"groupName": "a"}]}
            },
        },
    ],
)
def test_what_just_fits_is_accepted(values):
    result = chart.template(**values)
    assert result.returncode == 0, result.stderr


def test_the_checks_assume_the_cpus_that_the_server_reserves():
    cpus = Cpus()
    on_cpus = chart.template(config=scaling(model=100, gateway=10))
    assert (
        f"needs {100 * cpus.model + 10 * cpus.gateway + cpus.resolver:g} CPUs"
        in on_cpus.stderr
    )

    one_pod = {
        "gpu": {"gpusPerPod": 8, "maxReplicas": 1, "resourcesPerGpu": {"cpu": 0.5}}
    }
    on_gpus = chart.template(gpus=1, config=scaling(model=8), gpuWorkers=one_pod)
    assert f"config.cpus.model needs {8 * cpus.model:g} CPUs" in on_gpus.stderr


@pytest.mark.parametrize(
    "change",
    [
        {"head": {"tolerations": [SPOT_TOLERATION]}},
        {"cpuWorkers": {"tolerations": [SPOT_TOLERATION]}},
        {"gpuWorkers": {"gpu": {"tolerations": [SPOT_TOLERATION]}}},
        {"tolerations": [SPOT_TOLERATION]},
        {"restart": 1767225600},
    ],
)
def test_a_change_shows_where_kuberay_looks_for_one(change):
    before, after = (
        chart.ray_pods(chart.render(gpus=1, **values)) for values in ({}, change)
    )
    assert [pod["metadata"] for pod in before] != [pod["metadata"] for pod in after]


def install(**values):
    """The budgets by role, and the notes."""
    flags = ["--dry-run=client", "--output", "json", "--values", "-"]
    result = chart.run(
        "helm", "install", "demo", chart.CHART, *flags, input=json.dumps(values)
    )
    assert result.returncode == 0, result.stderr
    release = json.loads(result.stdout)
    specs = [
        each["spec"]
        for each in yaml.safe_load_all(release["manifest"])
        if each["kind"] == "PodDisruptionBudget"
    ]
    budgets = {
        spec["selector"]["matchLabels"]["drystream/role"]: spec["minAvailable"]
        for spec in specs
    }
    return budgets, release["info"]["notes"]


@pytest.mark.parametrize(
    ("values", "budgets", "warnings"),
    [
        ({"gpus": 1}, {"head": 1}, ["head's node waits for ever"]),
        ({"gpus": 1, "redis": REDIS}, {}, []),
        ({"disruptionBudget": {"enabled": False}}, {}, ["takes the service down"]),
        (
            {
                "redis": REDIS,
                "cpuWorkers": {"minReplicas": 2},
                "config": scaling(gateway=2),
            },
            {},
            [],
        ),
        ({"redis": REDIS, "gpus": 2, "gpuWorkers": {"gpu": {"gpusPerPod": 1}}}, {}, []),
        ({"redis": REDIS, "gpus": 2, "config": scaling(model=2)}, {"gpu": 1}, []),
        (
            {
                "redis": REDIS,
                "gpus": 1,
                "config": scaling(model=2),
                "gpuWorkers": {"gpu": {"gpusPerPod": 2}},
            },
            {},
            [],
        ),
        (
            {
                "redis": REDIS,
                "gpus": 1,
                "config": scaling(model=2),
                "disruptionBudget": {"minAvailable": 1},
            },
            {"cpu": 1, "gpu": 1},
            ["for ever on a CPU worker"],
        ),
    ],
)
def test_no_drain_is_held_up_without_a_word(values, budgets, warnings):
    found, notes = install(**values)
    assert found == budgets
    said = [line for line in notes.splitlines() if " drain " in line]
    assert all(warning in line for warning, line in zip(warnings, said, strict=True))


def test_no_container_is_process_1_which_would_ignore_sigterm():
    pods = chart.ray_pods(chart.render(gpus=1))
    assert [pod["spec"].get("shareProcessNamespace") for pod in pods] == [
        True,
        True,
        True,
    ]


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"handover": None}, "handover"),
        ({"handover": {"seconds": None}}, "seconds"),
        ({"handover": {"warmUp": None}}, "warmUp"),
        ({"check": {"timeoutSeconds": None}}, "timeoutSeconds"),
    ],
)
def test_a_missing_value_is_refused_and_not_taken_for_zero(values, named):
    """--reuse-values leaves out the values that only a newer chart has."""
    result = chart.template(**values)
    assert result.returncode != 0
    assert f"missing property '{named}'" in result.stderr


def test_null_leaves_an_optional_feature_off():
    nulls = dict.fromkeys(["redis", "cpuService", "alerts"])
    key = {"apiKey": {"name": "key"}}  # a generated one differs each time
    with_nulls = chart.render(**nulls, secrets=key | {"redisPassword": None})
    assert with_nulls == chart.render(secrets=key)
    assert install(**nulls) == install()


def test_the_check_has_a_deadline():
    assert chart.render()["Job"]["spec"]["activeDeadlineSeconds"] == 600
