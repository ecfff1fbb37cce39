"""The head pod's preStop hook. Kubernetes ends it when the grace period runs out.

Ray's own drain waits for a node to be idle, which a head never is, and no new head
starts until the old one is gone.
"""

import os
import ssl
import time
from pathlib import Path

import httpx
import psutil

_SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_RAY_RESOURCES_API = "https://kubernetes.default.svc/apis/ray.io/v1"
_SERVE_API = "http://localhost:8265/api/serve/applications/"
_SERVE_PORT = 8000
_SECONDS_TO_LEAVE_THE_SERVICE = 5
_POLL_SECONDS = 0.5


def main() -> None:
    if _cluster_is_deleted():
        _stop_serve()
        return
    time.sleep(_SECONDS_TO_LEAVE_THE_SERVICE)
    while _has_clients():
        time.sleep(_POLL_SECONDS)


def _cluster_is_deleted() -> bool:
    """Asks Kubernetes with the autoscaler's account, which may read its RayCluster.

    The account is deleted along with the cluster, so a refusal also means yes.
    """
    namespace = (_SERVICE_ACCOUNT / "namespace").read_text()
    cluster = os.environ["RAY_CLUSTER_NAME"]
    token = (_SERVICE_ACCOUNT / "token").read_text()
    response = httpx.get(
        f"{_RAY_RESOURCES_API}/namespaces/{namespace}/rayclusters/{cluster}",
        headers={"Authorization": f"Bearer {token}"},
        verify=ssl.create_default_context(cafile=_SERVICE_ACCOUNT / "ca.crt"),
        trust_env=False,
    )
    if response.is_success:
        return "deletionTimestamp" in response.json()["metadata"]
    return response.status_code in (401, 403, 404)


def _stop_serve() -> None:
    """Otherwise each worker would keep its GPUs and wait for a new head in vain."""
    token = os.environ.get("RAY_AUTH_TOKEN", "none")
    headers = {"Authorization": f"Bearer {token}"}
    with httpx.Client(headers=headers, timeout=None, trust_env=False) as serve:
        host = serve.get(_SERVE_API).json()["http_options"]["host"]
        no_applications = {
            "http_options": {"host": host, "port": _SERVE_PORT},
            "applications": [],
        }
        # Removing the applications lets their streams finish. Shutting Serve down at
        # once would not.
        serve.put(_SERVE_API, json=no_applications).raise_for_status()
        while serve.get(_SERVE_API).json()["applications"]:
            time.sleep(_POLL_SECONDS)
        serve.delete(_SERVE_API).raise_for_status()


def _has_clients() -> bool:
    for connection in psutil.net_connections("tcp"):
        is_to_serve = connection.laddr[1:] == (_SERVE_PORT,)
        if is_to_serve and connection.status == psutil.CONN_ESTABLISHED:
            return True
    return False


if __name__ == "__main__":
    main()
