"""Who can reach a release, and the settings that a company gives its pods."""

import pytest
import yaml

from harness.servers import chart
from harness.servers.chart import ray_pods, variables

pytestmark = pytest.mark.full

KEY = "DRYSTREAM_API_KEY"
GENERATED = {"secretKeyRef": {"name": "demo-drystream-api-key", "key": "api-key"}}
OWN_GROUP = {"groupName": "a", "template": {"spec": {"containers": [{"name": "ray"}]}}}


def all_pods(objects):
    """The check, the test, the head, and the workers."""
    return [objects["Job"]["spec"]["template"], objects["Pod"], *ray_pods(objects)]


@pytest.mark.parametrize(
    "values",
    [
        {},
        {"config": {"api_keys": None, "api_key_sha256": None}},
        {"secrets": {"apiKey": {"generate": None}}},
        {"rayService": {"rayClusterConfig": {"workerGroupSpecs": [OWN_GROUP]}}},
    ],
)
def test_a_release_without_a_key_gets_one(values):
    objects = chart.render(**values)
    check, *others = [variables(pod).get(KEY) for pod in all_pods(objects)]
    assert objects["Secret"]["metadata"]["name"] == "demo-drystream-api-key"
    assert others == [GENERATED] * 3
    assert check is None, "it runs before the Secret exists"


@pytest.mark.parametrize(
    ("values", "variable"),
    [
        ({"secrets": {"apiKey": {"generate": False}}}, None),
        (
            {"secrets": {"apiKey": {"name": "a"}}},
            {"secretKeyRef": {"name": "a", "key": "api-key"}},
        ),
        ({"env": [{"name": KEY, "value": "typed"}]}, "typed"),
        ({"config": {"api_key_sha256": "a" * 64}}, None),
        ({"config": {"api_keys": {"ann": {"sha256": "a" * 64}}}}, None),
    ],
)
def test_no_key_is_generated_if_one_is_given_or_none_is_wanted(values, variable):
    objects = chart.render(**values)
    assert "Secret" not in objects
    assert [variables(pod).get(KEY) for pod in all_pods(objects)] == [variable] * 4


@pytest.mark.parametrize(
    ("values", "ports"),
    [
        ({}, [8000]),
        ({"podMonitor": {"enabled": True}}, [8000, 8080]),
        (
            {
                "podMonitor": {"enabled": True},
                "networkPolicy": {"scrapers": [{"podSelector": {}}]},
            },
            [8000],
        ),
    ],
)
def test_the_ports_that_are_open_to_anyone(values, ports):
    objects = chart.render(secrets={"rayToken": {"name": "ray"}}, **values)
    rules = objects["NetworkPolicy"]["spec"]["ingress"]
    open_rules = [rule for rule in rules if "from" not in rule]
    assert [each["port"] for rule in open_rules for each in rule["ports"]] == ports


def settings(name):
    zone = {"key": "zone", "operator": "In", "values": [name]}
    terms = {"nodeSelectorTerms": [{"matchExpressions": [zone]}]}
    return {
        "podLabels": {"owner": name, name: True},
        "podAnnotations": {"owner": f"{name}: {{{{ a }}}}\n", name: 12345678},
        "priorityClassName": name,
        "runtimeClassName": name,
        "nodeSelector": {"pool": name, name: "yes"},
        "tolerations": [{"key": name, "operator": "Exists"}],
        "affinity": {
            "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}
        },
        "env": [{"name": "OWNER", "value": name}],
        "envFrom": [{"secretRef": {"name": name}}],
        "extraVolumes": [{"name": name, "emptyDir": {}}],
        "extraVolumeMounts": [{"name": name, "mountPath": "/scratch"}],
    }


def test_a_groups_settings_lie_over_those_for_all_pods():
    objects = chart.render(
        gpus=1,
        **settings("all"),
        head=settings("head"),
        gpuWorkers={"gpu": settings("gpu")},
    )
    owners = ["head", "head", "head", "all", "gpu"]
    for pod, owner in zip(all_pods(objects), owners, strict=True):
        own, both = settings(owner), list(dict.fromkeys(["all", owner]))
        metadata, spec = pod["metadata"], pod["spec"]
        (container,) = spec["containers"]
        assert metadata["labels"].items() >= {("owner", owner), ("all", "true")}
        assert metadata["annotations"]["all"] == "12345678"
        assert metadata["annotations"]["owner"] == own["podAnnotations"]["owner"]
        assert spec["priorityClassName"] == spec["runtimeClassName"] == owner
        assert spec["nodeSelector"] == own["nodeSelector"] | {"all": "yes"}
        assert spec["affinity"] == own["affinity"]
        assert [each["key"] for each in spec["tolerations"][: len(both)]] == both
        assert [each["name"] for each in spec["volumes"][-len(both) :]] == both
        assert [each["secretRef"]["name"] for each in container["envFrom"]] == both
        assert [each for each in container["env"] if each["name"] == "OWNER"] == own[
            "env"
        ]
        scratch = [
            each
            for each in container["volumeMounts"]
            if each["mountPath"] == "/scratch"
        ]
        assert scratch == own["extraVolumeMounts"]


def test_a_variable_stays_after_those_that_it_refers_to():
    def entries(**values):
        return [{"name": name, "value": value} for name, value in values.items()]

    shared = entries(DISK="/a", HF_HOME="$(DISK)/hub")
    head, _ = ray_pods(chart.render(env=shared, head={"env": entries(DISK="/b")}))
    expected = entries(DISK="/b", HF_HOME="$(DISK)/hub")
    assert head["spec"]["containers"][0]["env"][-2:] == expected


def test_a_groups_empty_key_is_unset():
    empty = dict.fromkeys([*settings("all"), "serviceAccount"])
    values = settings("all") | {"gpus": 1, "secrets": {"apiKey": {"name": "key"}}}
    groups = {
        "head": empty,
        "cpuWorkers": empty,
        "gpuWorkers": {"gpu": empty | {"resources": None}},
    }
    assert chart.render(**values, **groups) == chart.render(**values)


def test_the_labels_that_the_chart_selects_by_cannot_be_changed():
    for pod in ray_pods(chart.render(podLabels={"drystream/release": "other"})):
        assert pod["metadata"]["labels"]["drystream/release"] == "demo"


def test_a_spread_without_a_selector_counts_the_pods_of_its_role():
    zones = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}
    own = zones | {"labelSelector": {"matchLabels": {"team": "ml"}}}
    head, worker = ray_pods(
        chart.render(
            topologySpreadConstraints=[zones], head={"topologySpreadConstraints": [own]}
        )
    )
    assert head["spec"]["topologySpreadConstraints"] == [own]
    peers = {"labelSelector": {"matchLabels": worker["metadata"]["labels"]}}
    assert worker["spec"]["topologySpreadConstraints"] == [zones | peers]


ROLE = {"annotations": {"example.com/role": "reader"}}


@pytest.mark.parametrize(
    ("values", "used", "created"),
    [
        ({"serviceAccount": ROLE}, ["-check", "", "", "", ""], ["", "-check"]),
        ({"serviceAccount": {"create": False, "name": "ours"}}, ["ours"] * 5, []),
        (
            {
                "serviceAccount": {"create": False},
                "cpuWorkers": {"serviceAccount": {"name": "ours"}},
                "gpuWorkers": {"gpu": {"serviceAccount": ROLE | {"automount": True}}},
            },
            ["default", "default", "default", "ours", "-gpu"],
            ["-gpu"],
        ),
    ],
)
def test_each_pod_has_an_account_that_exists_when_it_starts(values, used, created):
    def suffix(name):
        return name.removeprefix("demo-drystream")

    pods = [pod["spec"] for pod in all_pods(chart.render(gpus=1, **values))]
    assert [suffix(pod.get("serviceAccountName", "default")) for pod in pods] == used
    with_token = [pod["automountServiceAccountToken"] for pod in pods]
    assert with_token == [False, False, True, False, "gpuWorkers" in values]

    manifests = yaml.safe_load_all(chart.template(gpus=1, **values).stdout)
    accounts = [
        each["metadata"] for each in manifests if each["kind"] == "ServiceAccount"
    ]
    assert [suffix(account["name"]) for account in accounts] == created
    for account in accounts:
        assert account["annotations"].items() >= ROLE["annotations"].items()
        assert ("helm.sh/hook" in account["annotations"]) == account["name"].endswith(
            "-check"
        )


def test_on_ipv6_no_server_listens_on_ipv4_alone():
    objects = chart.render(gpus=1, ipFamily="IPv6")
    cluster = objects["RayService"]["spec"]["rayClusterConfig"]
    assert chart.serve_config(objects)["http_options"]["host"] == "::"
    assert cluster["headGroupSpec"]["rayStartParams"]["dashboard-host"] == "::"
    for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
        assert group["rayStartParams"]["node-ip-address"] == "$(POD_IP)"
        assert "POD_IP" in variables(group["template"])
