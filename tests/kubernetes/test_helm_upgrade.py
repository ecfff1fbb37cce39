"""An upgrade from the latest release, as the manual gives it, and a rollback."""

import os
import subprocess

import httpx
import pytest

from harness.data import ROOT
from tests.kubernetes.load import Load

pytestmark = pytest.mark.timeout(1200)


def released_chart(folder):
    archive = ["git", "archive", os.environ["LATEST_RELEASE"], "helm"]
    files = subprocess.check_output(archive, cwd=ROOT)
    subprocess.run(["tar", "--extract", "--directory", folder], input=files, check=True)
    return folder / "helm/drystream"


def is_open(release):
    return httpx.get(f"{release.url}/props").is_success


def image_tag(release):
    return release.head()["spec"]["containers"][0]["image"].rpartition(":")[2]


def test_upgrade_rollback_and_uninstall(release, step, texts, tmp_path):
    release.install(released_chart(tmp_path), image={"tag": "before"})
    release.wait_until_ready()
    assert is_open(release)

    cluster = release.cluster
    with step("Upgrading the chart and the image", Load(release.url), [texts["a"]]):
        release.upgrade(
            "--force-conflicts", reuse="--reset-then-reuse-values", image={"tag": "now"}
        )
        release.wait_for_switch(cluster)
        release.wait_until_gone(cluster)
    assert image_tag(release) == "now"
    assert not is_open(release), "the new chart's defaults apply"
    assert release.ask("/replicas") == {"/cache/a": 1}, "the operator's values stay"

    cluster = release.cluster
    with step("Rolling back", Load(release.url), [texts["a"]]):
        release.must("rollback", "demo")
        release.wait_for_switch(cluster)
        release.wait_until_gone(cluster)
    assert image_tag(release) == "before"
    release.uninstall()
