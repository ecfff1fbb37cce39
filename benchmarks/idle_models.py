"""The memory that a model at zero replicas adds to a server.

python -m benchmarks.idle_models
"""

import tempfile
import time
from pathlib import Path

from benchmarks.common import row, table
from harness.servers.server import Server, eventually
from harness.tiny_models import models

COUNTS = (1, 11)
SECONDS_TO_SETTLE = 20


def mebibytes(server):
    """Proportional set size, which counts a shared page once over all the processes."""
    time.sleep(SECONDS_TO_SETTLE)
    return (
        sum(
            process.memory_full_info().pss
            for process in (server.process, *server.descendants())
        )
        / 2**20
    )


def measure(folder, model, count):
    """With the resolvers at zero, awake, and at zero again."""
    flags = [f"--models=m{index}={model.folder}" for index in range(count)]
    flags += [
        "--scaling=model.min_replicas=0",
        "--scaling=resolver.downscale_delay_s=120",
    ]
    server = Server(folder, *flags)
    try:
        assert len(server.http.get("/v1/models").json()["data"]) == count
        idle = mebibytes(server)
        for index in range(count):
            server.post("/detokenize", model=f"m{index}", tokens=[300])
        awake = mebibytes(server)
        assert len(server.descendants(":resolver")) == count
        eventually(lambda: not server.descendants(":resolver"), 400, pause=2)
        return idle, awake, mebibytes(server)
    finally:
        server.stop()


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model = models.qwen3(folder / "model")
        few, many = (measure(folder, model, count) for count in COUNTS)
    table("MiB", *(f"{count} at zero" for count in COUNTS), "Each further model")
    for state, less, more in zip(
        ("never asked", "resolvers awake", "idle again"), few, many, strict=True
    ):
        row(
            state,
            f"{less:,.0f}",
            f"{more:,.0f}",
            f"{(more - less) / (COUNTS[1] - COUNTS[0]):.0f}",
        )


if __name__ == "__main__":
    main()
