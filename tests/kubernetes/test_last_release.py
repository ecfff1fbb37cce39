"""The last release's chart and image, upgraded to these and rolled back."""

import os
import subprocess

import pytest

from harness.data import ROOT
from tests.kubernetes.load import Load

pytestmark = pytest.mark.timeout(1200)


def test_upgrade_rollback_and_uninstall(release, step, texts, tmp_path):
    archive = subprocess.check_output(
        ["git", "archive", os.environ["LAST_RELEASE"], "helm"], cwd=ROOT
    )
    subprocess.run(["tar", "-x", "-C", tmp_path], input=archive, check=True)
    release.install(tmp_path / "helm/drystream", image={"tag": "released"})
    release.wait_until_ready()

    # That release never asks a client to reconnect, so a kept connection would end with
    # its cluster.
    cluster = release.cluster
    with step(
        "Upgrading from the last release",
        Load(release.url, keep_alive=False),
        [texts["a"]],
    ):
        notes = release.upgrade("--force-conflicts", image={"tag": "now"})
        release.wait_for_switch(cluster)
    assert "can wait for ever on a CPU worker" in notes, (
        "--reuse-values keeps that release's budget"
    )
    assert release.ask("/replicas") == {"/cache/a": 1}

    cluster = release.cluster
    with step("Rolling back to it", Load(release.url), [texts["a"]]):
        release.must("rollback", "demo")
        release.wait_for_switch(cluster)
        release.wait_until_gone(cluster)
    assert release.head()["spec"]["containers"][0]["image"].endswith(":released")
    release.uninstall()
