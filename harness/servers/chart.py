"""Helm, and a real Kubernetes API server on loopback.

conda-forge has all the programs.
"""

import json
import os
import secrets
import shutil
import subprocess
from contextlib import ExitStack, contextmanager

import yaml

from drystream.kubernetes.demand import WARM_UP_APPLICATION
from harness.data import ROOT, lacking
from harness.servers.server import eventually, free_port

CHART = ROOT / "helm/drystream"
EXAMPLES = sorted((CHART / "examples").glob("*.yaml"))


def run(program, *arguments, **options):
    return subprocess.run(
        [_find(program), *map(str, arguments)],
        capture_output=True,
        text=True,
        **options,
    )


def _find(program):
    return shutil.which(program) or lacking(
        f"needs {program}; .ci/run shows how to install it"
    )


def template(example=None, release="demo", flags=(), folder=CHART, **values):
    files = ["--values", example] if example else []
    return run(
        "helm",
        "template",
        release,
        folder,
        *files,
        "--values",
        "-",
        *flags,
        input=json.dumps(values),
    )


def render(example=None, **values):
    """The chart's objects by kind."""
    result = template(example, **values)
    assert result.returncode == 0, result.stderr
    return {
        document["kind"]: document
        for document in yaml.safe_load_all(result.stdout)
        if document
    }


def serve_config(objects):
    return yaml.safe_load(objects["RayService"]["spec"]["serveConfigV2"])


def served_applications(objects):
    """Those that `drystream serve` would make too.

    It leaves `min_gpus_per_node` to the builder, which asks Ray for the nodes' sizes.
    """
    applications = serve_config(objects)["applications"]
    for each in applications:
        each["args"].pop("min_gpus_per_node", None)
    return [each for each in applications if each["name"] != WARM_UP_APPLICATION]


def ray_pods(objects):
    cluster = objects["RayService"]["spec"]["rayClusterConfig"]
    return [
        group["template"]
        for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"])
    ]


def variables(pod):
    """Each one's value, or the source of it."""
    entries = pod["spec"]["containers"][0]["env"]
    return {each["name"]: each.get("value", each.get("valueFrom")) for each in entries}


@contextmanager
def api_server(folder):
    """Yields a function that runs kubectl, or another `program`, against it."""
    client, peer, secure = (free_port() for _ in range(3))
    token = secrets.token_hex()
    (folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
    run("openssl", "genrsa", "-out", folder / "accounts.key", "2048", check=True)
    etcd = [
        *(
            "--data-dir",
            folder / "etcd",
            "--listen-peer-urls",
            f"http://127.0.0.1:{peer}",
        ),
        *(
            "--listen-client-urls",
            f"http://127.0.0.1:{client}",
            "--advertise-client-urls",
            f"http://127.0.0.1:{client}",
        ),
    ]
    apiserver = [
        *(
            f"--etcd-servers=http://127.0.0.1:{client}",
            f"--secure-port={secure}",
            f"--cert-dir={folder}",
        ),
        *(
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
        ),
        *(
            f"--token-auth-file={folder / 'tokens.csv'}",
            "--service-account-issuer=https://127.0.0.1",
        ),
        *(
            f"--service-account-{flag}={folder / 'accounts.key'}"
            for flag in ("key-file", "signing-key-file")
        ),
        # No controller is there to make the default account.
        "--disable-admission-plugins=ServiceAccount",
    ]

    server = {"server": f"https://127.0.0.1:{secure}", "insecure-skip-tls-verify": True}
    kubeconfig = {
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "test", "user": {"token": token}}],
    }
    (folder / "kubeconfig").write_text(json.dumps(kubeconfig))
    connection = {"KUBECONFIG": folder / "kubeconfig", "KUBECACHEDIR": folder}

    def kubectl(*arguments, program="kubectl", **options):
        return run(program, *arguments, env=os.environ | connection, **options)

    with ExitStack() as stack:
        for program, arguments in (("etcd", etcd), ("kube-apiserver", apiserver)):
            log = stack.enter_context((folder / f"{program}.log").open("w"))
            process = stack.enter_context(
                subprocess.Popen([_find(program), *arguments], stdout=log, stderr=log)
            )
            stack.callback(process.kill)
        eventually(
            lambda: kubectl("get", "--raw", "/readyz").returncode == 0, 90, pause=1
        )
        yield kubectl
