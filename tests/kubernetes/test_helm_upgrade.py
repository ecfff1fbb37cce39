"""An upgrade to a new chart and image, as the manual gives it, and a rollback."""

import shutil

import pytest
import yaml

from harness.servers import chart
from tests.kubernetes.load import Load

pytestmark = pytest.mark.timeout(1200)

BLOCKED_DRAIN = "can wait for ever on a CPU worker"


def earlier_chart(parent):
    """This chart with another version, and a default that shows in its notes."""
    folder = shutil.copytree(chart.CHART, parent / "drystream")
    changes = {
        "Chart.yaml": {"version": "0.0.0", "appVersion": "0.0.0"},
        "values.yaml": {"disruptionBudget": {"enabled": True, "minAvailable": 1}},
    }
    for name, change in changes.items():
        file = folder / name
        file.write_text(yaml.safe_dump(yaml.safe_load(file.read_text()) | change))
    return folder


def image_tag(release):
    return release.head()["spec"]["containers"][0]["image"].rpartition(":")[2]


def test_upgrade_rollback_and_uninstall(release, step, texts, tmp_path):
    notes = release.install(earlier_chart(tmp_path), image={"tag": "before"})
    release.wait_until_ready()
    assert BLOCKED_DRAIN in notes

    cluster = release.cluster
    with step("Upgrading the chart and the image", Load(release.url), [texts["a"]]):
        notes = release.upgrade(reuse="--reset-then-reuse-values", image={"tag": "now"})
        release.wait_for_switch(cluster)
        release.wait_until_gone(cluster)
    assert image_tag(release) == "now"
    assert BLOCKED_DRAIN not in notes, "the new chart's defaults apply"
    assert release.ask("/replicas") == {"/cache/a": 1}, "the operator's values stay"

    cluster = release.cluster
    with step("Rolling back", Load(release.url), [texts["a"]]):
        release.must("rollback", "demo")
        release.wait_for_switch(cluster)
        release.wait_until_gone(cluster)
    assert image_tag(release) == "before"
    release.uninstall()
