import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from ray.serve.schema import ServeDeploySchema

from drystream.config import Config, EngineConfig, load_config
from drystream.config.models import GATEWAY_SETTINGS
from drystream.ray_serve.applications import (
    NODE_ENVIRONMENT,
    application_config,
    applications,
)
from harness.data import ROOT, shared
from harness.servers import chart
from harness.servers.chart import ray_pods
from harness.servers.server import eventually, run_command
from harness.tiny_models import models

pytestmark = pytest.mark.full

each_example = pytest.mark.parametrize(
    "example",
    [None, *chart.EXAMPLES],
    ids=lambda path: path.stem if path else "defaults",
)
EVERYTHING = {
    "gpus": 2,
    "secrets": {
        "rayToken": {"name": "ray"},
        "apiKey": {"name": "key"},
        "redisPassword": {"name": "redis"},
    },
    "networkPolicy": {
        "enabled": True,
        "clients": [{"podSelector": {}}],
        "scrapers": [{"namespaceSelector": {}}],
    },
    "ingress": {"enabled": True, "host": "llm.example", "tlsSecretName": "tls"},
    "dashboard": {"enabled": True},
    "podLabels": {"cost-centre": 12345678},
    "env": [{"name": "HF_HOME", "value": "/cache/hub"}],
    "extraVolumes": [{"name": "config", "configMap": {"name": "certificates"}}],
    "extraVolumeMounts": [{"name": "config", "mountPath": "/etc/certificates"}],
    "topologySpreadConstraints": [
        {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}
    ],
    "redis": {"address": "redis:6379", "username": "ray"},
    "gpuWorkers": {"spot": {"gpusPerPod": 8, "priority": 1, "idleTimeoutSeconds": 0}},
    "rayService": {
        "upgradeStrategy": {"type": "None"},
        "rayClusterConfig": {"autoscalerOptions": {"idleTimeoutSeconds": 5}},
    },
}


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    definition = shared("kubernetes/ray.io_rayservices.yaml")
    with chart.api_server(tmp_path_factory.mktemp("kubernetes")) as run:
        run("create", "--filename", definition, check=True)
        eventually(
            lambda: (
                run(
                    "wait", "crd/rayservices.ray.io", "--for=condition=Established"
                ).returncode
                == 0
            )
        )
        run(
            "label",
            "namespace",
            "default",
            "pod-security.kubernetes.io/enforce=restricted",
            check=True,
        )
        yield run


def dry_run(kubectl, manifests):
    return kubectl(
        "apply",
        "--server-side",  # as Helm 4 does; it refuses a list with two entries of a name
        "--dry-run=server",
        "--warnings-as-errors",
        "--filename",
        "-",
        input=manifests,
    )


def checked_config(objects, folder):
    """The file that the check Job reads."""
    file = folder / "config.yaml"
    file.write_text(
        objects["Job"]["spec"]["template"]["metadata"]["annotations"][
            "drystream/config"
        ]
    )
    return file


@each_example
def test_lint_and_server_side_dry_run(kubectl, example):
    lint = chart.run(
        "helm",
        "lint",
        "--strict",
        chart.CHART,
        *(["--values", example] if example else []),
    )
    assert lint.returncode == 0, lint.stdout
    result = dry_run(kubectl, chart.template(example).stdout)
    assert result.returncode == 0, result.stderr
    assert "rayservice.ray.io/demo-drystream serverside-applied" in result.stdout


def test_optional_objects_and_restricted_pods(kubectl):
    result = dry_run(kubectl, chart.template(release="a" * 53, **EVERYTHING).stdout)
    assert result.returncode == 0, result.stderr
    objects = chart.render(**EVERYTHING)
    pods = [{"apiVersion": "v1", "kind": "Pod", **pod} for pod in ray_pods(objects)]
    for index, pod in enumerate(pods):
        pod["metadata"]["name"] = f"ray-{index}"
    result = dry_run(kubectl, yaml.safe_dump_all(pods))
    assert result.returncode == 0, result.stderr
    assert [
        pod["spec"]["containers"][0]["resources"]["limits"].get("nvidia.com/gpu")
        for pod in pods
    ] == [
        None,
        None,
        2,
        8,
    ]
    autoscaler = objects["RayService"]["spec"]["rayClusterConfig"]["autoscalerOptions"]
    assert (autoscaler["idleTimeoutSeconds"], autoscaler["version"]) == (5, "v2")
    assert (
        "misspelt"
        in dry_run(kubectl, chart.template(rayService={"misspelt": 1}).stdout).stderr
    )


@pytest.mark.parametrize(
    "values",
    [
        {},
        {"cpuService": {"enabled": True}},
        {
            "rayService": {
                "serveService": {
                    "spec": {
                        "ports": [{"name": "serve", "port": 8000, "targetPort": 8000}]
                    }
                }
            }
        },
    ],
)
def test_clients_reach_no_gpu_pod(kubectl, values):
    values = EVERYTHING | values
    assert dry_run(kubectl, chart.template(**values).stdout).returncode == 0
    objects = chart.render(**values)
    (port,) = objects["RayService"]["spec"]["serveService"]["spec"]["ports"]
    names = [
        [each["name"] for each in pod["spec"]["containers"][0]["ports"]]
        for pod in ray_pods(objects)
    ]
    assert [port["targetPort"] in each for each in names] == [True, True, False, False]
    (path,) = objects["Ingress"]["spec"]["rules"][0]["http"]["paths"]
    assert path["backend"]["service"]["name"] == "demo-drystream-serve-svc"


@pytest.fixture
def helm(kubectl, request):
    """Installs or upgrades a release, whose templates can look at the API server."""
    name = request.function.__name__.replace("_", "-")[:30].strip("-") + "-drystream"

    def upgrade(**values):
        command = ["upgrade", "--install", name, chart.CHART, "--no-hooks"]
        flags = ["--reuse-values", "--values", "-", "--output", "json"]
        result = kubectl(*command, *flags, program="helm", input=json.dumps(values))
        assert result.returncode == 0, result.stderr
        manifests = yaml.safe_load_all(json.loads(result.stdout)["manifest"])
        return {each["kind"]: each for each in manifests if each}

    return upgrade


def test_a_generated_key_lasts_until_another_is_given(helm, kubectl):
    secret = helm()["Secret"]
    key = secret["data"]
    assert key != chart.render()["Secret"]["data"]
    assert helm(restart=1)["Secret"]["data"] == key
    named = {"api_keys": {"ann": {"sha256": "a" * 64}}}
    assert helm(config=named)["Secret"]["data"] == key
    assert "Secret" not in helm(secrets={"apiKey": {"name": "ours"}})
    assert kubectl("get", "secret", secret["metadata"]["name"]).returncode == 0
    assert "Secret" not in helm(secrets={"apiKey": {"name": ""}}), "it stays retired"


def test_adding_a_model_leaves_the_default(helm):
    def default_after(**config):
        (gateway,) = chart.serve_config(helm(config=config))["applications"][0][
            "deployments"
        ]
        return gateway["user_config"]["default_model"]

    helm(config={"model": "org/first"})
    assert default_after(models={"m": {}, "c": {"model": "org/c"}}) == "m"
    assert default_after(models={"a": {"model": "org/a"}}) == "m"
    assert default_after(default_model="c") == "c"


def test_a_tool_that_cannot_look_up_the_key_does_not_replace_it(kubectl):
    def apply():
        secret = json.dumps(chart.render(release="argo")["Secret"])
        return kubectl("apply", "--filename", "-", input=secret)

    assert apply().returncode == 0
    assert "immutable" in apply().stderr


def test_objects_whose_definitions_are_not_at_hand():
    route = {"enabled": True, "parentRefs": [{"name": "gateway"}]}
    objects = chart.render(**EVERYTHING, httpRoute=route, podMonitor={"enabled": True})
    assert objects["HTTPRoute"]["spec"]["rules"][0]["backendRefs"] == [
        {"name": "demo-drystream-serve-svc", "port": 8000}
    ]
    assert (
        objects["PodMonitor"]["spec"]["podMetricsEndpoints"][0]["authorization"][
            "credentials"
        ]["name"]
        == "ray"
    )


@each_example
def test_the_chart_divides_a_config_as_the_command_does(tmp_path, example):
    objects = chart.render(example)
    rendered = chart.serve_config(objects)
    ServeDeploySchema.model_validate(rendered)
    assert chart.served_applications(objects) == applications(
        load_config({}, {}, checked_config(objects, tmp_path))
    )


def test_the_chart_knows_every_engine_setting_and_node_variable():
    picked = re.search(
        r"\$args := pick \$config (.*) -}}",
        (chart.CHART / "templates/_serve.tpl").read_text(),
    )[1]
    assert set(picked.replace('"', "").split()) == set(EngineConfig.model_fields)
    dockerfile = (ROOT / "cluster/Dockerfile").read_text()
    assert [
        name
        for name, value in NODE_ENVIRONMENT.items()
        if f"{name}={value}" not in dockerfile
    ] == []
    for pod in ray_pods(chart.render(gpus=1)):
        assert NODE_ENVIRONMENT.items() <= chart.variables(pod).items()


def test_the_images_caches_are_on_the_charts_volume():
    dockerfile = (ROOT / "cluster/Dockerfile").read_text()
    caches = dict(re.findall(r"(\w*(?:CACHE|WORKSPACE|HF_HOME)\w*)=(\S+)", dockerfile))
    assert {
        "FLASHINFER_WORKSPACE_BASE",
        "NUMBA_CACHE_DIR",
        "TRITON_CACHE_DIR",
        "VLLM_CACHE_ROOT",
    } <= caches.keys()
    for pod in ray_pods(chart.render(gpus=1)):
        (container,) = pod["spec"]["containers"]
        (mount,) = container["volumeMounts"]
        assert all(
            Path(folder).is_relative_to(mount["mountPath"])
            for folder in caches.values()
        )
        assert all(
            entry["value"] == caches[entry["name"]]
            for entry in container["env"]
            if entry["name"] in caches
        )


def test_the_values_schema_is_current():
    generated = subprocess.check_output(
        [sys.executable, ROOT / "scripts/chart-schema"], text=True
    )
    assert generated == (chart.CHART / "values.schema.json").read_text()


def test_every_generated_file_is_current():
    command = [sys.executable, ROOT / "scripts/generate", "--check"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_the_charts_defaults_are_the_servers_apart_from_room_to_scale():
    values = yaml.safe_load((chart.CHART / "values.yaml").read_text())["config"]
    defaults = Config().model_dump(include=set(values))
    for config in (values, defaults):
        for replicas in config["scaling"].values():
            del replicas["max_replicas"]
    assert values == defaults


def test_the_packaged_chart_renders_the_same(tmp_path):
    chart.run("helm", "package", chart.CHART, "--destination", tmp_path, check=True)
    (package,) = tmp_path.glob("*.tgz")
    packaged = chart.template(folder=package, gpus=1, config=SEVERAL)
    assert packaged.returncode == 0, packaged.stderr
    assert packaged.stdout == chart.template(gpus=1, config=SEVERAL).stdout


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"gpu": 1}, "gpu"),
        ({"config": {"dry_multipler": 1}}, "dry_multipler"),
        ({"config": {"api_key": "k"}}, "api_key"),
        ({"config": {"top_p": 2}}, "top_p"),
        ({"gpus": 4, "config": {"tensor_parallel_size": 2}}, "tensor_parallel_size"),
        ({"config": {"models": {"a": {"top_p": 2}}}}, "top_p"),
        ({"config": {"models": {"a": {"api_keys": {}}}}}, "api_keys"),
        (
            {
                "gpus": 1,
                "config": {"models": {"a": {"device": "cpu"}, "b": {"model": "b"}}},
            },
            "a is on a CPU and b on",
        ),
        ({"podMonitor": {"enabled": True}}, "rayToken"),
        (EVERYTHING | {"podMonitor": {"enabled": True}, "ipFamily": "IPv6"}, "IPv6"),
        ({"serviceAccount": {"create": False, "annotations": {"a": "b"}}}, "create"),
        ({"resourcesPerGpu": {"memory": "32 GB"}}, "32 GB"),
    ],
)
def test_bad_values_are_refused_by_name(values, named):
    result = chart.template(**values)
    assert result.returncode != 0
    assert named in result.stderr


@pytest.mark.parametrize(
    "file", sorted((ROOT / "configs").glob("*.yaml")), ids=lambda file: file.stem
)
def test_a_config_file_is_the_charts_config(file):
    config = yaml.safe_load(file.read_text())
    pods = ray_pods(chart.render(config=config))
    gpus = pods[-1]["spec"]["containers"][0]["resources"]["limits"].get(
        "nvidia.com/gpu"
    )
    assert gpus == (
        config.get("tensor_parallel_size", 1) if config["device"] == "gpu" else None
    )


def test_a_live_change_touches_neither_the_pods_nor_the_args():
    change = {
        "temperature": 0.5,
        "dry_sequence_breakers": [":"],
        "scaling": {"model": {"max_replicas": 9}},
    }
    before, after = chart.render(gpus=1), chart.render(gpus=1, config=change)
    assert (
        before["RayService"]["spec"]["rayClusterConfig"]
        == after["RayService"]["spec"]["rayClusterConfig"]
    )
    assert (
        len(
            {
                json.dumps(chart.serve_config(each)["applications"][0]["args"])
                for each in (before, after)
            }
        )
        == 1
    )


SEVERAL = {
    "dry_sequence_breaker_text": ["User:"],
    "dry_multiplier": 0.8,
    "banned_strings": ["a"],
    "cpus": {"gateway": 1},
    "engine_args": {"max_num_seqs": 1, "enforce_eager": True},
    "playground": False,
    "api_keys": {"ann": {"sha256": "a" * 64, "models": ["sql"]}, "revoked": None},
    "models": {
        "org/a:8b": {
            "model": "org/a",
            "dry_sequence_breakers": [":"],
            "dry_multiplier": 0,
            "banned_strings": [],
        },
        "b": {
            "model": "org/b",
            "revision": None,
            "tensor_parallel_size": 2,
            "engine_args": {
                "enforce_eager": False,
                "max-lora-rank": 8,
                "max-num-seqs": 9,
            },
            "scaling": {"model": {"min_replicas": 0}},
            "adapters": {"sql": {"path": "org/sql", "temperature": 0}, "removed": None},
        },
        "c": {
            "model": "org/c",
            "scaling": {"model": {"min_replicas": 0}, "resolver": {"min_replicas": 1}},
        },
        "removed": None,
    },
}


@pytest.mark.parametrize(
    "config",
    [SEVERAL, {"adapters": {"sql": {"path": "org/sql"}}, "api_keys": {"a": None}}],
)
def test_the_chart_completes_models_and_adapters_as_the_command_does(
    kubectl, tmp_path, config
):
    objects = chart.render(gpus=1, config=config)
    rendered = chart.serve_config(objects)
    ServeDeploySchema.model_validate(rendered)
    assert chart.served_applications(objects) == applications(
        load_config({}, {}, checked_config(objects, tmp_path))
    )
    assert (
        dry_run(kubectl, chart.template(gpus=1, config=config).stdout).returncode == 0
    )


RELEASED_VALUES = ROOT / "tests/cases/format-1/values"


def leaves(mapping, path=()):
    for key, value in mapping.items():
        if isinstance(value, dict):
            yield from leaves(value, (*path, key))
        else:
            yield (*path, key), value


@pytest.mark.parametrize(
    "file",
    sorted(RELEASED_VALUES.rglob("*.yaml")),
    ids=lambda file: str(file.relative_to(RELEASED_VALUES)),
)
def test_the_values_of_earlier_releases_load_whole(tmp_path, file):
    objects = chart.render(file)
    checked = checked_config(objects, tmp_path)
    stored = dict(leaves(yaml.safe_load(file.read_text())["config"]))
    assert stored.items() <= dict(leaves(json.loads(checked.read_text()))).items()
    config = load_config({}, {}, checked)
    assert chart.served_applications(objects) == applications(config)


def test_the_chart_knows_the_gateways_own_settings():
    assert (
        " ".join(sorted(GATEWAY_SETTINGS))
        in (chart.CHART / "templates/_models.tpl").read_text()
    )


def test_models_of_any_size_come_without_a_new_cluster():
    """KubeRay keeps a cluster whose only change is more groups at the end."""

    def groups(*sizes, **values):
        entries = {
            f"m{index}": {"model": f"org/{index}", "tensor_parallel_size": n}
            for index, n in enumerate(sizes)
        }
        workers = {"spot": {"minReplicas": 1}}
        objects = chart.render(
            gpus=1, config={"models": entries}, gpuWorkers=workers, **values
        )
        cluster = objects["RayService"]["spec"]["rayClusterConfig"]
        return [cluster["headGroupSpec"], *cluster["workerGroupSpecs"]]

    def describe(group):
        limits = group["template"]["spec"]["containers"][0]["resources"]["limits"]
        return group["groupName"], limits["nvidia.com/gpu"], group["minReplicas"]

    small, large = groups(1), groups(1, 4)
    assert small == large[: len(small)]
    assert large == groups(1, 4, 2) == groups(2, maxGpusPerPod=4)
    assert list(map(describe, large[2:])) == [
        (f"{name}-x{size}", size, int((name, size) == ("spot", 1)))
        for size in (1, 2, 4)
        for name in ("gpu", "spot")
    ]


def test_each_grace_period_covers_the_one_inside_it():
    objects = chart.render(
        gpus=1, config={"drain_timeout": 900}, handover={"seconds": 100}
    )
    replica = chart.serve_config(objects)["applications"][0]["deployments"][-1][
        "graceful_shutdown_timeout_s"
    ]
    head, *workers = ray_pods(objects)
    assert 900 == replica < head["spec"]["terminationGracePeriodSeconds"]
    assert replica < objects["RayService"]["spec"]["rayClusterDeletionDelaySeconds"]
    for pod in workers:
        node = int(chart.variables(pod)["RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S"])
        assert 100 + replica < node < pod["spec"]["terminationGracePeriodSeconds"]


def test_the_check_job_fails_on_a_bad_breaker(tmp_path):
    objects = chart.render(
        config={
            "revision": models.SMOL_COMMIT,
            "dry_sequence_breakers": ["$(two words)"],
        }
    )
    program, *arguments, _ = objects["Job"]["spec"]["template"]["spec"]["containers"][
        0
    ]["command"]
    result = run_command(*arguments, checked_config(objects, tmp_path))
    assert (program, result.returncode) == ("drystream", 1)
    assert '"$(two words)" must be exactly one token' in result.stderr


def set_template(folder, content):
    file = folder / "chat.jinja"
    file.write_bytes(content)
    return ["--set-file", f"config.chat_template_text={file}"]


def application_args(objects):
    return chart.serve_config(objects)["applications"][0]["args"]


@pytest.mark.parametrize(
    ("mark", "line_end"), [("", "\n"), ("\ufeff", "\r\n")], ids=["clean", "windows"]
)
def test_a_template_given_with_the_release_stays_text(
    kubectl, tmp_path, mark, line_end
):
    clean = (
        "  {{ bos_token }}<｜User｜> \n---\n"
        "\t# 'a': \"\\n\" $(HOME) <no value> 🦀 \x7f \x85 \u2028\n\n"
    )
    saved = mark + clean.replace("\n", line_end)
    flags = set_template(tmp_path, saved.encode())
    objects = chart.render(
        flags=flags, config={"model": str(models.pieces(tmp_path / "model").folder)}
    )
    assert application_args(objects)["chat_template_text"] == saved
    checked = run_command(
        "check", "--json", "--config", checked_config(objects, tmp_path)
    )
    assert json.loads(checked.stdout)["chat_template"] == clean
    result = dry_run(kubectl, chart.template(flags=flags).stdout)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    "content", [b"", b"caf\xe9", "{{ messages }}".encode("utf-16")]
)
def test_a_template_that_is_empty_or_not_utf8_is_refused(tmp_path, content):
    result = chart.template(flags=set_template(tmp_path, content))
    assert result.returncode != 0
    assert "chat_template_text" in result.stderr


@pytest.mark.parametrize(
    "config",
    [
        {"chat_template_text": "{{ messages }}"},
        {"chat_template_file": "/cache/a.jinja"},
        {"family": "none"},
    ],
)
def test_a_template_or_a_family_changes_only_the_args(tmp_path, config):
    before, after = chart.render(), chart.render(config=config)
    assert application_args(after) == application_args(before) | config
    assert ray_pods(after) == ray_pods(before)
    checked = load_config({}, {}, checked_config(after, tmp_path))
    assert chart.served_applications(after) == [application_config(checked)]


def test_the_files_for_ray_without_kubernetes_are_valid():
    from ray.autoscaler._private.util import validate_config

    validate_config(yaml.safe_load((ROOT / "cluster/launcher.yaml").read_text()))
    (application,) = ServeDeploySchema.model_validate(
        yaml.safe_load((ROOT / "cluster/serve.yaml").read_text())
    ).applications
    resolver = next(
        deployment
        for deployment in application.deployments
        if deployment.name == "resolver"
    )
    assert Config(**application.args, **resolver.user_config) == load_config(
        {}, {}, ROOT / "configs/qwen3-one-gpu.yaml"
    )
