"""What one gateway replica carries, and what a huge prompt does to the other streams.

python -m benchmarks.gateway
"""

import asyncio
import statistics
import sys
import tempfile
import time
from pathlib import Path

import uvloop

from benchmarks.altered_server import STEP_SECONDS, program
from benchmarks.common import PROSE, percentile, row, spread, table
from benchmarks.continuing import phrases_that_never_match
from benchmarks.load import AS_SHIPPED, chat, complete
from benchmarks.text import STOPS
from drystream.ray_serve.applications import NODE_ENVIRONMENT
from harness.clients.replies import HELLO
from harness.servers.server import LOOPBACK_RAY, Server
from harness.tiny_models import models

REQUEST = {"stop": STOPS, "dry_multiplier": 0.8}

STREAM_COUNTS = (1, 16, 64, 256, 512, 1000)
# One source stands for several model replicas, and all the streams arrive at once.
ROOM_FOR_ALL = [
    *("--scaling", "model.max_ongoing_requests=1000"),
    *("--scaling", "model.max_queued_requests=1000"),
    *("--scaling", "gateway.max_queued_requests=1000"),
]


async def run_streams(port, count, length, fields):
    """Starts them all at once. Returns them, and their tokens a second."""
    start = time.perf_counter()
    streams = await asyncio.gather(
        *(
            complete(port, prompt="Say", max_tokens=length, **fields)
            for _ in range(count)
        )
    )
    seconds = time.perf_counter() - start
    return streams, sum(stream.tokens for stream in streams) / seconds


async def measure_throughput(port):
    table(
        "streams",
        "tokens/s",
        "of the source's",
        "tokens a chunk",
        "median gap ms",
        "p99 gap ms",
        "slowest first token ms",
    )
    for count in STREAM_COUNTS:
        length = min(max(500, 12 * count), 3072)
        streams, rate = await run_streams(port, count, length, REQUEST)
        gaps = [1000 * gap for stream in streams for gap in stream.gaps]
        merged = streams[0].tokens / streams[0].data.count(b'"text"')
        share = rate * STEP_SECONDS / count
        row(
            count,
            f"{rate:.0f}",
            f"{share:.0%}",
            f"{merged:.1f}",
            f"{statistics.median(gaps):.0f}",
            f"{percentile(gaps, 0.99):.0f}",
            f"{1000 * max(stream.first_token for stream in streams):.0f}",
        )


async def measure_phrases(port):
    """Here the gateway is the bottleneck, so all that it spends on phrases shows."""

    async def rate(fields):
        _, tokens_a_second = await run_streams(port, 64, 800, fields)
        return tokens_a_second

    banning = REQUEST | {"banned_strings": phrases_that_never_match()}
    shares = [100 * await rate(banning) / await rate(REQUEST) for _ in range(7)]
    print()
    table("64 streams", "% of the rate without")
    row("2,000 phrases that never match", spread(shares))


async def measure_loop_detector(server):
    """On the chat route, where the detector also parses the reply."""
    (gateway,) = server.descendants("drystream:gateway")

    async def run(count, on_loop):
        fields = REQUEST | {"messages": HELLO, "max_tokens": 1000, "on_loop": on_loop}
        start, used = time.perf_counter(), sum(gateway.cpu_times()[:2])
        streams = await asyncio.gather(
            *(chat(server.port, **fields) for _ in range(count))
        )
        assert all(stream.tokens == 1000 for stream in streams)
        return time.perf_counter() - start, sum(gateway.cpu_times()[:2]) - used

    print()
    table("on_loop: recover, streams", "% of the rate without", "% of the CPU without")
    for count in (32, 1000):
        rates, costs = [], []
        for _ in range(3):
            seconds_off, used_off = await run(count, "ignore")
            seconds_on, used_on = await run(count, "recover")
            rates.append(100 * seconds_off / seconds_on)
            costs.append(100 * used_on / used_off)
        row(count, spread(rates), spread(costs))


async def measure_interference(port, prompt):
    print()
    table("beside 4 streams", "worst delay ms, median of 7 runs", "worst of all")
    for name, others in (("nothing", []), ("a prompt of 100,000 tokens", [prompt])):
        worst = []
        for _ in range(7):
            steady = asyncio.create_task(run_streams(port, 4, 150, REQUEST))
            await asyncio.sleep(0.3)
            for other in others:
                await complete(port, prompt=other, max_tokens=1, **REQUEST)
            streams, _ = await steady
            longest_gap = max(gap for stream in streams for gap in stream.gaps[10:])
            worst.append(1000 * (longest_gap - STEP_SECONDS))
        row(name, f"{statistics.median(worst):.1f}", f"{max(worst):.1f}")


def main(folder):
    model = models.qwen3(folder / "model", context=2**17)
    prompt = model.tokenizer.decode(model.tokens([PROSE * 2])[:100_000])
    server = Server(
        folder,
        *ROOM_FOR_ALL,
        *sys.argv[1:],
        model=model,
        program=program("clock"),
        environment=NODE_ENVIRONMENT | LOOPBACK_RAY | AS_SHIPPED,
    )
    try:
        uvloop.run(measure_throughput(server.port))
        uvloop.run(measure_phrases(server.port))
        uvloop.run(measure_loop_detector(server))
        uvloop.run(measure_interference(server.port, prompt))
    finally:
        server.stop()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
