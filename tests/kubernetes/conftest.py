"""`tests/kubernetes/run` starts pytest inside the node.

There, kubectl and every pod's address work.
"""

import json
import os
import shutil
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
import yaml
from safetensors.numpy import load_file, save_file

from harness.data import ROOT, shared
from harness.servers import chart
from harness.tiny_models import models
from tests.kubernetes.load import right_text
from tests.kubernetes.release import NAMESPACE, Release, kubectl

_FIGURES = []


def _make_volume(folder):
    """Two models that give different replies, and one that cannot load.

    That one still passes the check.
    """
    for name in ("a", "b", "broken"):
        models.pieces(folder / name)
    weights = load_file(folder / "b/model.safetensors")
    save_file(
        weights | {"lm_head.weight": -weights["lm_head.weight"]},
        folder / "b/model.safetensors",
    )
    os.truncate(folder / "broken/model.safetensors", 10_000)
    (folder / "python").mkdir(exist_ok=True)
    for module in (
        "tests/kubernetes/slow_steps.py",
        "harness/servers/quick_start/sitecustomize.py",
    ):
        shutil.copy(ROOT / module, folder / "python")
    subprocess.run(["chown", "--recursive", "1000:1000", folder], check=True)


@pytest.fixture(scope="session")
def release():
    for file in sorted(shared("kubernetes").glob("*.yaml")):
        kubectl("apply", "--server-side", "--filename", file, namespace=None)
    kubectl(
        "apply", "--filename", Path(__file__).with_name("services.yaml"), namespace=None
    )
    kubectl(
        "wait",
        "pods",
        "--all",
        "--for",
        "condition=Ready",
        "--timeout",
        "2m",
        namespace="default",
    )
    volume = Path(os.environ["K8S_DIR"]) / "state/volume"
    if not volume.exists():
        _make_volume(volume)
    return Release(volume)


@pytest.fixture(scope="session")
def texts(release):
    right = {name: right_text(release.volume / name) for name in "ab"}
    assert right["a"] != right["b"]
    return right


@pytest.fixture(scope="session")
def alerts(release, tmp_path_factory):
    """A Prometheus that scrapes as the PodMonitor says.

    Gives a function that names its pending or firing alerts.
    """
    folder = tmp_path_factory.mktemp("prometheus")
    rules = chart.render(alerts={"enabled": True}, flags=["--namespace", NAMESPACE])[
        "PrometheusRule"
    ]["spec"]
    (folder / "rules.yaml").write_text(yaml.safe_dump(rules))
    pods = {
        "job_name": "pods",
        "authorization": {"credentials": "the-token"},
        "file_sd_configs": [{"files": ["pods.json"]}],
    }
    every = {"scrape_interval": "10s", "evaluation_interval": "5s"}
    config = {"global": every, "rule_files": ["rules.yaml"], "scrape_configs": [pods]}
    (folder / "prometheus.yml").write_text(json.dumps(config))
    command = [
        "prometheus",
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        "--log.level=error",
    ]

    def active():
        # Debian's Prometheus cannot look for pods itself.
        targets = [
            f"{pod['status']['podIP']}:8080"
            for pod in release.pods()
            if "podIP" in pod["status"]
        ]
        labels = {"namespace": NAMESPACE, "drystream_release": "demo"}
        (folder / "new").write_text(
            json.dumps([{"targets": targets, "labels": labels}])
        )
        (folder / "new").rename(folder / "pods.json")
        found = httpx.get("http://127.0.0.1:9090/api/v1/alerts", timeout=60).json()[
            "data"
        ]["alerts"]
        return {alert["labels"]["alertname"] for alert in found}

    with subprocess.Popen(
        [*command, "--web.listen-address=127.0.0.1:9090"], cwd=folder
    ) as prometheus:
        yield active
        prometheus.terminate()


@contextmanager
def _step(title, load=None, texts=()):
    start = time.monotonic()
    if load is None:
        yield
        _FIGURES.append(f"| {title} | {time.monotonic() - start:.0f} s | | | | |")
        return
    with load:
        yield
    failures = [reply.failure for reply in load.replies if reply.failure]
    changed = [
        reply.text
        for reply in load.replies
        if not reply.failure and reply.text not in texts
    ]
    pause = max(reply.longest_pause for reply in load.replies)
    counts = f"{len(load.replies)} | {len(failures)} | {len(changed)}"
    _FIGURES.append(
        f"| {title} | {time.monotonic() - start:.0f} s | {counts} | {pause:.0f} s |"
    )
    assert (failures, changed) == ([], [])


@pytest.fixture
def step():
    """Times what happens inside it.

    With a load, every reply has to be one of the texts.
    """
    return _step


def pytest_terminal_summary(terminalreporter):
    if _FIGURES:
        heading = [
            "| Step | Time | Replies | Failed | Changed | Longest pause |",
            "|---|---|---|---|---|---|",
        ]
        terminalreporter.write_line("\n".join(["", *heading, *_FIGURES]))
