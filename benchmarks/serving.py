"""drystream, bare vLLM and llama-server in turn, on the same float32 weights and the same cores.

    python -m benchmarks.serving --llama-server PATH/TO/llama-server --plot docs/serving.png

DRY and 16 stops are on in drystream and llama-server, and off in vLLM. The engine's own speed drifts
by more than the servers differ, so those two take turns for several rounds, and each figure is the median.
"""

import argparse
import asyncio
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import contextmanager
from functools import partial

import psutil
import uvloop
from matplotlib import pyplot

from benchmarks.common import PROSE, percentile, row, table
from benchmarks.load import AS_SHIPPED, complete, memory_mib
from tests.oracle.llama_server import llama_server
from tests.support.models import SMOL
from tests.support.server import ENVIRONMENT, Endpoint, Server, eventually, kill_all

REQUESTS_PER_CLIENT = {1: 6, 16: 8, 64: 2}
STOPS = [
    form.format(name)
    for name in ("User", "Human", "Assistant", "System")
    for form in ("{}:", "### {}", "<|{}|>", "[{}]")
]
WITH_DRY = {"dry_multiplier": 0.8, "stop": STOPS}
# The choices that drystream makes for vLLM on a CPU, so that only the serving path differs.
SAME_ENGINE = {"VLLM_ENABLE_V1_MULTIPROCESSING": "0", "TORCH_COMPILE_DISABLE": "1", "VLLM_HOST_IP": "127.0.0.1"}
SAME_ENGINE["OMP_NUM_THREADS"] = str(max(psutil.cpu_count(logical=False) - 1, 1))
MEASURES = {
    "tokens/s": "{:.1f}",
    "median first token ms": "{:.0f}",
    "p99 first token ms": "{:.0f}",
    "median gap ms": "{:.0f}",
    "memory MiB": "{:.0f}",
}


@contextmanager
def drystream():
    with tempfile.TemporaryDirectory() as folder:
        server = Server(folder, environment=AS_SHIPPED)
        try:
            yield server
        finally:
            server.stop()


@contextmanager
def bare_vllm():
    endpoint = Endpoint(".")
    command = [sys.executable, "-m", "vllm.entrypoints.openai.api_server", "--model", SMOL, "--dtype", "float32"]
    command += ["--enforce-eager", "--host", "127.0.0.1", "--port", str(endpoint.port)]
    endpoint.process = psutil.Popen(
        command, env=ENVIRONMENT | SAME_ENGINE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    try:
        eventually(lambda: endpoint.health() == 200, 400, pause=0.5)
        yield endpoint
    finally:
        kill_all([*endpoint.process.children(recursive=True), endpoint.process])


async def run_clients(port, clients, requests, fields):
    """Lengths vary, so that the clients soon fall out of step, as real ones are."""

    async def client(rng):
        streams = []
        for _ in range(requests):
            start = rng.randrange(len(PROSE) - 100)
            request = {"prompt": PROSE[start : start + 60], "max_tokens": rng.randint(16, 48)}
            streams.append(await complete(port, **request, temperature=0, ignore_eos=True, **fields))
        return streams

    results = await asyncio.gather(*(client(random.Random(f"{clients} {index}")) for index in range(clients)))
    return [stream for streams in results for stream in streams]


def measure(endpoint, clients, fields):
    start = time.perf_counter()
    streams = uvloop.run(run_clients(endpoint.port, clients, REQUESTS_PER_CLIENT[clients], fields))
    rate = sum(stream.tokens for stream in streams) / (time.perf_counter() - start)
    first = [1000 * stream.first_token for stream in streams]
    gap = 1000 * statistics.median(gap for stream in streams for gap in stream.gaps)
    root = psutil.Process(endpoint.process.pid)
    memory = memory_mib([root, *root.children(recursive=True)])
    return [rate, statistics.median(first), percentile(first, 0.99), gap, memory]


def plot(results, file):
    figure, axes = pyplot.subplots(1, len(MEASURES), figsize=(15, 3), layout="constrained")
    for column, (axis, title) in enumerate(zip(axes, MEASURES, strict=True)):
        for offset, (name, by_clients) in enumerate(results.items()):
            places = [index + 0.27 * (offset - 1) for index in range(len(by_clients))]
            axis.bar(places, [figures[column] for figures in by_clients.values()], 0.27, label=name)
        axis.set(title=title, xlabel="streams", xticks=range(len(by_clients)), xticklabels=list(by_clients))
    axes[0].legend()
    figure.savefig(file, dpi=80)


def cells(figures):
    return [form.format(figure) for form, figure in zip(MEASURES.values(), figures, strict=True)]


def summarise(rounds, ready, file):
    results = defaultdict(dict)
    print("\nMedians:\n")
    table("server", "streams", *MEASURES, "of vLLM's tokens/s")
    for name, by_clients in rounds.items():
        for clients, runs in by_clients.items():
            figures = results[name][clients] = [statistics.median(column) for column in zip(*runs, strict=True)]
            row(name, clients, *cells(figures), f"{figures[0] / results['vLLM'][clients][0]:.0%}")
    ours, theirs = (statistics.median(ready[name]) for name in ("drystream", "vLLM"))
    print(f"\nReady after {ours:.0f} s, and vLLM after {theirs:.0f} s.")
    if file:
        plot(results, file)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--llama-server", help="the program; without it, that peer is left out")
    parser.add_argument("--plot", help="a PNG file to write")
    parser.add_argument("--streams", type=int, nargs="+", choices=REQUESTS_PER_CLIENT, default=REQUESTS_PER_CLIENT)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    turns = [("vLLM", bare_vllm, {}), ("drystream", drystream, WITH_DRY)] * options.rounds
    if options.llama_server:
        slots = ("-c", "16384", "-np", "64", "-ctk", "f32", "-ctv", "f32", "-fa", "off")
        turns.append(("llama-server", partial(llama_server, options.llama_server, slots), WITH_DRY))

    warm_disk_cache = [sys.executable, "-c", "import vllm.v1.engine.async_llm, ray.serve"]
    subprocess.run(warm_disk_cache, check=True, capture_output=True)
    rounds, ready = defaultdict(lambda: defaultdict(list)), defaultdict(list)
    table("server", "streams", *MEASURES)
    for name, start, fields in turns:
        began = time.perf_counter()
        with start() as endpoint:
            ready[name].append(time.perf_counter() - began)
            uvloop.run(run_clients(endpoint.port, 2, 1, fields))
            for clients in options.streams:
                rounds[name][clients].append(measure(endpoint, clients, fields))
                row(name, clients, *cells(rounds[name][clients][-1]))
    summarise(rounds, ready, options.plot)


if __name__ == "__main__":
    main()
