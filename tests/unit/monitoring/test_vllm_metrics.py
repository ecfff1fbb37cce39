from prometheus_client import CollectorRegistry, Counter, Gauge
from prometheus_client.parser import text_string_to_metric_families

from drystream.monitoring.vllm_metrics import MetricsPage, ReplicaMetrics


def replica(replica_id, *tokens_by_engine):
    registry = CollectorRegistry()
    counter = Counter("vllm:tokens", "", ["model_name", "engine"], registry=registry)
    for engine, tokens in enumerate(tokens_by_engine):
        counter.labels("/weights", engine).inc(tokens)
    Gauge("vllm:unlabelled", "", registry=registry)
    return ReplicaMetrics(replica_id, list(registry.collect()))


def test_each_engine_of_each_replica_has_series_of_its_own():
    odd = 'a "b"\n'
    replicas = {odd: [replica("x", 1, 2), replica("y", 3)], "c": [replica("z", 4)]}
    text = MetricsPage(replicas).render().decode()
    assert text.count("# TYPE vllm:tokens_total counter") == 1
    series = {
        (each.name, each.labels["model_name"], each.labels.get("engine")): each.value
        for family in text_string_to_metric_families(text)
        for each in family.samples
    }
    assert {
        ("vllm:tokens_total", odd, "x-0"): 1,
        ("vllm:tokens_total", odd, "x-1"): 2,
        ("vllm:tokens_total", odd, "y-0"): 3,
        ("vllm:tokens_total", "c", "z-0"): 4,
        ("vllm:unlabelled", odd, "x-0"): 0,
        ("vllm:unlabelled", odd, "y-0"): 0,
    }.items() <= series.items()
