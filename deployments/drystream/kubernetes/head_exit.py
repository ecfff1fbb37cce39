"""The head pod's preStop hook. Kubernetes ends it when the pod's grace period runs out.

Ray's own drain waits for a node to be idle, which a head never is, and no new head starts until the old one is gone.
"""

import os
import ssl
import time
from pathlib import Path

import httpx
import psutil

_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_SERVE_API = "http://127.0.0.1:8265/api/serve/applications/"
_SERVE_PORT = 8000
_SECONDS_TO_LEAVE_THE_SERVICE = 5
_SECONDS_BETWEEN_LOOKS = 0.5


def main() -> None:
    if _cluster_is_deleted():
        _stop_serve()
        return
    time.sleep(_SECONDS_TO_LEAVE_THE_SERVICE)
    while _has_clients():
        time.sleep(_SECONDS_BETWEEN_LOOKS)


def _cluster_is_deleted() -> bool:
    """The autoscaler's account may read its RayCluster, and is deleted along with it."""
    namespace = (_ACCOUNT / "namespace").read_text()
    cluster = os.environ["RAY_CLUSTER_NAME"]
    response = httpx.get(
        f"https://kubernetes.default.svc/apis/ray.io/v1/namespaces/{namespace}/rayclusters/{cluster}",
        headers={"Authorization": f"Bearer {(_ACCOUNT / 'token').read_text()}"},
        verify=ssl.create_default_context(cafile=_ACCOUNT / "ca.crt"),
        trust_env=False,
    )
    if response.is_success:
        return "deletionTimestamp" in response.json()["metadata"]
    return response.status_code in (401, 403, 404)


def _stop_serve() -> None:
    """Otherwise each worker would keep its GPUs while it waits for a replacement that will never come."""
    token = {"Authorization": f"Bearer {os.environ.get('RAY_AUTH_TOKEN', 'none')}"}
    with httpx.Client(headers=token, timeout=None, trust_env=False) as serve:
        # Removing the applications lets their streams finish, which shutting Serve down would not.
        listening = {"host": "0.0.0.0", "port": _SERVE_PORT}
        serve.put(
            _SERVE_API, json={"http_options": listening, "applications": []}
        ).raise_for_status()
        while serve.get(_SERVE_API).json()["applications"]:
            time.sleep(_SECONDS_BETWEEN_LOOKS)
        serve.delete(_SERVE_API).raise_for_status()


def _has_clients() -> bool:
    connections = psutil.net_connections("tcp")
    return any(
        each.status == psutil.CONN_ESTABLISHED and each.laddr[1:] == (_SERVE_PORT,)
        for each in connections
    )


if __name__ == "__main__":
    main()
