"""A real Ray cluster of several nodes on this machine, held by a process of its own."""

import json
import subprocess
import sys
from contextlib import contextmanager

import httpx
import psutil

from drystream.ray_serve.applications import NODE_ENVIRONMENT
from harness.data import ROOT
from harness.servers.server import (
    ENVIRONMENT,
    LOOPBACK_RAY,
    eventually,
    free_port,
    kill_all,
    ray_token,
)


class RayCluster:
    def __init__(self, process, dashboard):
        self.process, self.dashboard = process, dashboard
        self._http = httpx.Client(base_url=dashboard, headers=ray_token(), timeout=60)

    def deploy(self, serve_config):
        """As KubeRay does."""
        response = self._http.put("/api/serve/applications/", json=serve_config)
        assert response.is_success, response.text

    def application(self, name="drystream"):
        return (
            self._http.get("/api/serve/applications/")
            .json()["applications"]
            .get(name, {})
        )

    def replicas(self, deployment, states=("RUNNING",), application="drystream"):
        replicas = (
            self.application(application)
            .get("deployments", {})
            .get(deployment, {})
            .get("replicas", [])
        )
        return [replica for replica in replicas if replica["state"] in states]

    def log_of(self, deployment):
        (replica,) = self.replicas(deployment)
        wanted = {
            "node_id": replica["node_id"],
            "filename": replica["log_file_path"].lstrip("/"),
            "lines": -1,
        }
        return (
            self._http.get("/api/v0/logs/file", params=wanted).raise_for_status().text
        )

    def state(self, kind):
        return self._http.get(f"/api/v0/{kind}", params={"detail": True}).json()[
            "data"
        ]["result"]["result"]

    def clear(self):
        self.deploy({"applications": []})
        eventually(lambda: not self.application(), 120)


@contextmanager
def ray_cluster(folder, nodes, environment=None):
    """The first of `nodes` is the head.

    Each holds arguments for `ray.cluster_utils.Cluster.add_node`.
    """
    port = free_port()
    nodes = [
        nodes[0]
        | {
            "dashboard_port": port,
            "dashboard_host": "127.0.0.1",
            "include_dashboard": True,
        },
        *nodes[1:],
    ]
    process = psutil.Popen(
        [sys.executable, "-m", "harness.servers.ray_cluster", json.dumps(nodes)],
        env=ENVIRONMENT
        | LOOPBACK_RAY
        | NODE_ENVIRONMENT
        | (environment or {})
        | {"PUPPET_SCRIPTS": str(folder), "RAY_AUTH_MODE": "token"},
        cwd=ROOT,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )
    try:
        assert "started\n" in iter(process.stdout.readline, "")
        yield RayCluster(process, f"http://127.0.0.1:{port}")
    finally:
        kill_all([*process.children(recursive=True), process])
        process.communicate()


if __name__ == "__main__":
    from ray._private.authentication.authentication_token_setup import (
        ensure_token_if_auth_enabled,
    )
    from ray.cluster_utils import Cluster

    ensure_token_if_auth_enabled(create_token_if_missing=True)
    cluster = Cluster()
    for node in json.loads(sys.argv[1]):
        cluster.add_node(
            object_store_memory=2**27, dashboard_agent_listen_port=0, **node
        )
    print("started", flush=True)
    sys.stdin.read()
