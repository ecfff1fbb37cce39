"""One Helm release, as its operator sees it through helm and kubectl."""

import json
import os
from base64 import b64decode
from contextlib import suppress

import httpx

from harness.servers import chart
from harness.servers.server import eventually
from tests.kubernetes.load import KEY, read_stream

NAMESPACE = "llm"
NAME = "demo-drystream"
_NOT_OURS = {
    "configmap/kube-root-ca.crt",
    "serviceaccount/default",
    "secret/ray-token",
    "secret/redis",
}
_KEPT = {f"secret/{NAME}-api-key", f"serviceaccount/{NAME}"}
FAMILY = os.environ.get("K8S_FAMILY", "IPv4")
VALUES = chart.ROOT / "tests/kubernetes/values.yaml"


def _succeed(result):
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def kubectl(*arguments, namespace=NAMESPACE, **options):
    where = ["--namespace", namespace] if namespace else []
    return _succeed(chart.run("kubectl", *where, *arguments, **options))


def get(*arguments):
    return json.loads(kubectl("get", *arguments, "--output", "json"))


def names(objects):
    return {each["metadata"]["name"] for each in objects}


def url_of(host, port):
    return str(httpx.URL(scheme="http", host=host, port=port))


def wait_for(condition, seconds=600):
    return eventually(condition, seconds, pause=2)


class Release:
    def __init__(self, volume):
        self.volume = volume

    def helm(self, *arguments, **options):
        result = chart.run("helm", "--namespace", NAMESPACE, *arguments, **options)
        for secret in get("secrets")["items"]:
            if secret["metadata"]["name"] == f"{NAME}-api-key":
                KEY["x-api-key"] = b64decode(secret["data"]["api-key"]).decode()
        return result

    def must(self, *arguments, **options):
        return _succeed(self.helm(*arguments, **options))

    def install(self, folder=chart.CHART, **values):
        values["cacheVolume"] = {"hostPath": {"path": str(self.volume)}}
        if FAMILY == "IPv6":
            values["ipFamily"] = FAMILY
        return self.must(
            "install",
            "demo",
            folder,
            "--values",
            VALUES,
            "--values",
            "-",
            input=json.dumps(values),
        )

    def try_upgrade(self, *flags, reuse="--reuse-values", **values):
        arguments = ["upgrade", "demo", chart.CHART, reuse, "--values", "-", *flags]
        return self.helm(*arguments, input=json.dumps(values))

    def upgrade(self, *flags, **values):
        return _succeed(self.try_upgrade(*flags, **values))

    def uninstall(self):
        self.must("uninstall", "demo")
        # This is far less than a worker would wait for a replacement.
        wait_for(lambda: not self.pods(), 150)
        wait_for(lambda: everything() == _NOT_OURS | _KEPT, 90)
        kubectl("delete", *_KEPT)

    @property
    def status(self):
        return get("rayservice", NAME).get("status", {})

    @property
    def cluster(self):
        """The name of the one that serves."""
        return self.status.get("activeServiceStatus", {}).get("rayClusterName")

    @property
    def next_cluster(self):
        return self.status.get("pendingServiceStatus", {}).get("rayClusterName")

    @property
    def url(self):
        return url_of(get("service", f"{NAME}-serve-svc")["spec"]["clusterIP"], 8000)

    def endpoints(self, with_port=True):
        """The Service's pods. It sends clients only to those that have its port."""
        selector = f"kubernetes.io/service-name={NAME}-serve-svc"
        return {
            endpoint["targetRef"]["name"]
            for each in get("endpointslices", "--selector", selector)["items"]
            if bool(each["ports"]) == with_port
            for endpoint in each["endpoints"]
        }

    def text_at(self, route):
        return httpx.get(self.url + route, headers=KEY, timeout=60).text

    def ask(self, route):
        return json.loads(self.text_at(route))

    def text_of(self, model):
        with httpx.Client(base_url=self.url, timeout=300) as client:
            return read_stream(client, model).text

    def pods(self, role="head,cpu,gpu", cluster=None):
        selector = f"drystream/role in ({role})" + (
            f",ray.io/cluster={cluster}" if cluster else ""
        )
        return get("pods", "--selector", selector)["items"]

    def head(self):
        (pod,) = self.pods("head", self.cluster)
        return pod

    def replicas(self, deployment, application="drystream"):
        """The address of each running replica's pod, by the replica's ID."""
        url = url_of(self.head()["status"]["podIP"], 8265) + "/api/serve/applications/"
        # A new head is ready a few seconds before its dashboard listens.
        with httpx.Client(
            transport=httpx.HTTPTransport(retries=7), timeout=60
        ) as client:
            details = client.get(
                url, headers={"Authorization": "Bearer the-token"}
            ).json()
        deployments = (
            details["applications"].get(application, {}).get("deployments", {})
        )
        replicas = deployments.get(deployment, {}).get("replicas", [])
        return {
            each["replica_id"]: each["node_ip"]
            for each in replicas
            if each["state"] == "RUNNING"
        }

    def pod_of(self, deployment):
        (address,) = self.replicas(deployment).values()
        (name,) = names(
            pod for pod in self.pods() if pod["status"].get("podIP") == address
        )
        return name

    def wait_until_ready(self):
        kubectl(
            "wait", f"rayservice/{NAME}", "--for", "condition=Ready", "--timeout", "6m"
        )
        # The service is new, and kube-proxy takes a moment to route to it.
        wait_for(self._is_reachable, 30)

    def _is_reachable(self):
        with suppress(httpx.TransportError):
            return httpx.get(f"{self.url}/health").is_success

    def wait_for_switch(self, old_cluster):
        wait_for(lambda: self.cluster != old_cluster)

    def wait_until_gone(self, cluster):
        wait_for(lambda: not self.pods(cluster=cluster))


def evict(pod):
    """As a node drain does. Says whether the budgets allowed it."""
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod},
    }
    path = f"/api/v1/namespaces/{NAMESPACE}/pods/{pod}/eviction"
    result = chart.run(
        "kubectl",
        "create",
        "--raw",
        path,
        "--filename",
        "-",
        input=json.dumps(eviction),
    )
    assert result.returncode == 0 or "disruption budget" in result.stderr, result.stderr
    return result.returncode == 0


def everything():
    """Every object in the namespace, of any kind but events."""
    kinds = kubectl(
        "api-resources", "--namespaced", "--verbs", "list", "--output", "name"
    ).split()
    return set(
        kubectl(
            "get",
            ",".join(kind for kind in kinds if "events" not in kind),
            "--output",
            "name",
        ).split()
    )
