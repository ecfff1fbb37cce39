import json
import re
import time

from harness.clients import replies
from harness.servers import chart
from harness.servers.server import eventually, scrape


def test_our_metrics_count(gemma4):
    counters = [
        ("ray_drystream_requests_total", {"dry": "true"}, 1),
        ("ray_drystream_finishes_total", {"reason": "stop"}, 1),
        ("ray_drystream_refusals_total", {"status": "404"}, 1),
        ("ray_drystream_warnings_total", {"kind": "unknown"}, 1),
        ("ray_drystream_warnings_total", {"kind": "inert"}, 2),
        ("ray_drystream_rewinds_total", {"cause": "banned_strings"}, 1),
        ("ray_drystream_markers_swallowed_total", {}, 2),
        ("ray_drystream_time_to_first_token_seconds_count", {}, 1),
    ]
    before = [gemma4.metric(name, **labels) for name, labels, _ in counters]
    idle = {"dry_multipler": 1, "top_k": 7, "min_p": 0.2}
    say = gemma4.say("<|channel>", "plan", "<channel|>", "Done.")
    replies.chat(gemma4, False, dry_multiplier=1, **idle, banned_strings=["."], **say)
    gemma4.http.get("/unknown")
    for (name, labels, growth), start in zip(counters, before, strict=True):
        eventually(lambda: gemma4.metric(name, **labels) >= start + growth)  # noqa: B023


def test_the_gauge_of_refused_settings_outlives_the_reload(gemma4):
    time.sleep(3)  # Ray keeps a gauge for two exports
    eventually(
        lambda: (
            "ray_drystream_config_rejected"
            in {sample.name for sample in scrape(gemma4.metrics_port)}
        )
    )


def test_every_metric_of_the_dashboard_is_in_a_real_scrape(gemma4):
    gemma4.http.get("/unknown")
    twice = {"max_pattern_size": 1, "min_count": 2}
    replies.chat(gemma4, False, repetition_detection=twice, **gemma4.say(" a a a"))
    (text,) = chart.render(dashboard={"enabled": True})["ConfigMap"]["data"].values()
    queries = [
        target["expr"]
        for panel in json.loads(text)["panels"]
        for target in panel["targets"]
    ]
    wanted = set(re.findall(r"(\w+)\{", " ".join(queries)))
    assert len(wanted) > 10
    # This one takes a fault, so test_faults.py reads it.
    wanted.remove("ray_drystream_moves_total")
    wanted.remove("ray_drystream_redraws_total")  # and test_schemas.py this one

    def missing():
        # vLLM sets its gauges only while it works, and counts cache hits only in whole
        # blocks.
        messages = [{"role": "user", "content": "Hello " * 130}]
        replies.chat(
            gemma4,
            False,
            messages=messages,
            tfs=0.5,
            banned_strings=["."],
            **gemma4.say("<channel|>", "Done."),
        )
        return wanted - {sample.name for sample in scrape(gemma4.metrics_port)}

    try:
        eventually(lambda: not missing())
    finally:
        assert missing() == set()
