"""Joins the metrics that vLLM keeps in each model replica into one page."""

from typing import NamedTuple

from prometheus_client import REGISTRY, Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily


class ReplicaMetrics(NamedTuple):
    replica_id: str
    families: list[Metric] | None
    """None if the replica did not answer."""


def own_families(_actor: object) -> list[Metric]:
    """A gateway has this run in a model replica."""
    return [each for each in REGISTRY.collect() if each.name.startswith("vllm:")]


class MetricsPage:
    """Each replica keeps its own series, so a sum of rates holds when one goes."""

    def __init__(self, replicas_by_model: dict[str, list[ReplicaMetrics]]) -> None:
        self._replicas_by_model = replicas_by_model

    def render(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> list[Metric]:
        up = GaugeMetricFamily(
            "drystream_replica_up",
            "1 if the model replica answered this scrape.",
            labels=["model_name", "replica"],
        )
        joined: dict[str, Metric] = {}
        for model, replicas in self._replicas_by_model.items():
            for replica_id, families in replicas:
                up.add_metric([model, replica_id], families is not None)
                for family in families or ():
                    _add_samples(joined, family, model, replica_id)
        return [up, *joined.values()]


def _add_samples(
    joined: dict[str, Metric], family: Metric, model: str, replica_id: str
) -> None:
    if family.name not in joined:
        joined[family.name] = Metric(family.name, family.documentation, family.type)
    for sample in family.samples:
        engine = f"{replica_id}-{sample.labels.get('engine', 0)}"
        labels = sample.labels | {"model_name": model, "engine": engine}
        joined[family.name].add_sample(sample.name, labels, sample.value)
