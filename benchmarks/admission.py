"""The CPU time that one request costs outside the engine, beside vLLM's own server.

    python -m benchmarks.admission

Each request is a streamed chat that asks a tiny model for one token. The time is summed
over all of a server's processes, Ray's included, except vLLM's engine. The two servers
take short turns, each frozen while the other runs, and are compared turn by turn.
"""

import argparse
import asyncio
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import uvloop

from benchmarks.common import row, spread, table
from benchmarks.load import chat
from benchmarks.servers import bare_vllm, drystream, frozen, processes_of
from harness.tiny_models import models

# Ray exports its metrics every ten seconds, so a turn must not be much shorter.
REQUESTS_IN_A_TURN = {1: 768, 32: 3072, 256: 3072}
"""By the number of clients, each of which sends one request after another."""
ROLES = {
    "ProxyActor": "proxy",
    ":gateway": "gateway",
    ":resolver": "resolver",
    ":model": "model",
}
OTHER_PROCESSES = "the rest"


class Turn(NamedTuple):
    cpu_ms: dict[str, float]
    """For one request, by the role of the process."""
    requests_per_second: float
    slowest_first_token_ms: float

    @property
    def total_cpu_ms(self):
        return sum(self.cpu_ms.values())


def role_of(title):
    for word, role in ROLES.items():
        if title.startswith("ray::") and word in title:
            return role
    return OTHER_PROCESSES


def cpu_seconds(endpoint):
    seconds = Counter()
    for process in processes_of(endpoint):
        title = " ".join(process.cmdline())
        if not title.startswith("VLLM::"):
            times = process.cpu_times()
            seconds[role_of(title)] += times.user + times.system
    return seconds


async def send(port, clients, requests):
    numbers = iter(range(requests))
    streams = []

    async def client():
        for number in numbers:
            messages = [{"role": "user", "content": f"Say something about {number}."}]
            streams.append(await chat(port, messages=messages, max_tokens=1))

    await asyncio.gather(*(client() for _ in range(clients)))
    return streams


def measure(endpoint, clients, requests):
    uvloop.run(send(endpoint.port, clients, 64))  # lets it catch up on its timers
    before = cpu_seconds(endpoint)
    began = time.perf_counter()
    streams = uvloop.run(send(endpoint.port, clients, requests))
    seconds = time.perf_counter() - began
    spent = cpu_seconds(endpoint) - before
    assert all(stream.tokens == 1 for stream in streams)
    return Turn(
        cpu_ms={role: 1000 * value / requests for role, value in spent.items()},
        requests_per_second=requests / seconds,
        slowest_first_token_ms=1000 * max(each.first_token for each in streams),
    )


def median(turns, figure):
    return statistics.median(getattr(turn, figure) for turn in turns)


def report_totals(results):
    table(
        "clients",
        "CPU ms",
        "vLLM's",
        "times vLLM's (range)",
        "requests/s",
        "vLLM's",
        "slowest first token ms",
        "vLLM's",
    )
    for clients, pairs in results.items():
        ratios = [ours.total_cpu_ms / theirs.total_cpu_ms for ours, theirs in pairs]
        servers = list(zip(*pairs, strict=True))
        row(
            clients,
            *(f"{median(turns, 'total_cpu_ms'):.1f}" for turns in servers),
            spread(ratios, "{:.2f}"),
            *(f"{median(turns, 'requests_per_second'):.0f}" for turns in servers),
            *(f"{median(turns, 'slowest_first_token_ms'):.0f}" for turns in servers),
        )


def report_processes(results):
    roles = [*ROLES.values(), OTHER_PROCESSES]
    table("clients", *roles)
    for clients, pairs in results.items():
        cells = []
        for role in roles:
            values = [ours.cpu_ms.get(role, 0) for ours, _ in pairs]
            cells.append(f"{statistics.median(values):.1f}")
        row(clients, *cells)


def main(folder):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=5)
    options = parser.parse_args()
    model = models.qwen3(folder / "model").folder
    results = {clients: [] for clients in REQUESTS_IN_A_TURN}
    with bare_vllm(model) as theirs, drystream(model) as ours:
        for clients, pairs in results.items():
            requests = REQUESTS_IN_A_TURN[clients]
            for _ in range(options.turns):
                with frozen(theirs):
                    our_turn = measure(ours, clients, requests)
                with frozen(ours):
                    their_turn = measure(theirs, clients, requests)
                pairs.append((our_turn, their_turn))
    report_totals(results)
    print("\ndrystream's CPU ms for a request, by process:\n")
    report_processes(results)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
