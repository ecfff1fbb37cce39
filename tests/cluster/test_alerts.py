"""The chart's alert rules, under promtool."""

import pytest
import yaml

from harness.servers import chart

pytestmark = pytest.mark.full

OURS = 'namespace="default",drystream_release="demo"'
CLUSTER = (
    'namespace="default",owner_kind="RayCluster",owner_name="demo-drystream-ab1cd"'
)
GATEWAY = f'ray_serve_deployment_replica_healthy{{{OURS},deployment="gateway"}}'
STATUS = f'ray_serve_application_status{{{OURS},application="drystream"}}'
ERRORS = f'ray_drystream_finishes_total{{{OURS},model="m",reason="error"}}'
PENDING = 'kube_pod_status_phase{namespace="default",pod="p",phase="Pending"}'
CHECK = (
    "kube_job_failed"
    '{namespace="default",job_name="demo-drystream-check",condition="true"}'
)


def refusals(status):
    return f'ray_drystream_refusals_total{{{OURS},model="m",status="{status}"}}'


# An hour of each series, with a value for each minute, and the alert that fires at its
# end.
CASES = [
    (
        {
            STATUS: "5x30 6x30",
            ERRORS: "3x60",
            refusals(400): "0+9x60",
            refusals(429): "0+1x30 30x30",
        },
        None,
    ),
    ({STATUS.replace("demo", "other"): "1x60", refusals(503): "0x50 1+1x10"}, None),
    (
        {
            PENDING: "1x60",
            f'kube_pod_owner{{{CLUSTER.replace("ab1cd", "2-ab1cd")},pod="p"}}': "1x60",
        },
        None,
    ),
    ({CHECK: "0x58 1x2"}, "DrystreamCheckFailed"),
    ({GATEWAY: "1x50 0x10"}, "DrystreamDown"),
    ({GATEWAY: "1x40"}, "DrystreamDown"),
    ({STATUS: "5x50 1x10"}, "DrystreamFailing"),
    ({STATUS: "6x50 2x10"}, "DrystreamFailing"),
    ({STATUS: "5x60"}, "DrystreamNotReady"),
    (
        {PENDING: "1x60", f'kube_pod_owner{{{CLUSTER},pod="p"}}': "1x60"},
        "DrystreamPodsPending",
    ),
    (
        {
            f'ray_drystream_config_rejected{{{OURS},application="drystream"}}': (
                "0x55 1x5"
            )
        },
        "DrystreamSettingsRefused",
    ),
    ({refusals(429): "0+1x60"}, "DrystreamOverloaded"),
    ({refusals(503): "0+1x60"}, "DrystreamUnavailable"),
    ({ERRORS: "1x55 2x5"}, "DrystreamStreamsFail"),
    ({ERRORS: "_x55 1x5"}, "DrystreamStreamsFail"),
]


def promtool_test(series, alert):
    firing = [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else []
    query = f'count by (alertname) (ALERTS{{alertstate="firing",{OURS}}})'
    return {
        "interval": "1m",
        "input_series": [
            {"series": name, "values": values}
            for name, values in ({GATEWAY: "1x60"} | series).items()
        ],
        "promql_expr_test": [
            {"expr": query, "eval_time": "60m", "exp_samples": firing}
        ],
    }


def test_each_failure_raises_its_own_alert_and_no_other(tmp_path):
    rules = chart.render(alerts={"enabled": True})["PrometheusRule"]["spec"]
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(rules))
    tests = {
        "rule_files": ["rules.yaml"],
        "tests": [promtool_test(*case) for case in CASES],
    }
    (tmp_path / "tests.yaml").write_text(yaml.safe_dump(tests))
    for command in (["check", "rules", "rules.yaml"], ["test", "rules", "tests.yaml"]):
        result = chart.run("promtool", *command, cwd=tmp_path)
        assert result.returncode == 0, result.stdout + result.stderr
    assert {rule["alert"] for rule in rules["groups"][0]["rules"]} | {None} == {
        alert for _, alert in CASES
    }
