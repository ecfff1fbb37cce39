"""drystream, bare vLLM and llama-server in turn, on the same weights and cores.

    python -m benchmarks.serving --llama-server PATH --plot docs/serving.png

DRY and 16 stops are on in drystream and llama-server, and off in vLLM. A shared
machine's speed drifts by more than the first two differ. So they take many short turns,
each frozen while the other runs, and are compared turn by turn.

A second table sets a whole llama.cpp preset beside plain temperature sampling, in
drystream and in llama-server.
"""

import argparse
import asyncio
import random
import statistics
import time

import uvloop
from matplotlib import pyplot

from benchmarks.common import PROSE, percentile, row, spread, table
from benchmarks.load import PLAIN, PRESET, complete, memory_mib
from benchmarks.servers import bare_vllm, drystream, frozen, processes_of
from harness.references.llama_server import llama_server

REQUESTS_PER_CLIENT = {1: 3, 16: 4, 32: 2, 64: 2}
TURNS = {1: 3, 16: 9, 64: 3}
# The worst-case stops of text.py often hold back the first token, which would count as
# a slow server.
STOPS = [
    form.format(name)
    for name in ("User", "Human", "Assistant", "System")
    for form in ("{}:", "### {}", "<|{}|>", "[{}]")
]
GREEDY = {"temperature": 0}
WITH_DRY = GREEDY | {"dry_multiplier": 0.8, "stop": STOPS}
SAMPLINGS = {
    "plain": PLAIN,
    "preset": PRESET,
    "preset with top_k 40": PRESET | {"top_k": 40},
}
SAMPLING_STREAMS = 32
SAMPLING_TURNS = {"drystream": 9, "llama-server": 3}
LLAMA_SLOTS = ("-c", "16384", "-np", "64", "-ctk", "f32", "-ctv", "f32", "-fa", "off")
MEASURES = {
    "tokens/s": "{:.1f}",
    "median first token ms": "{:.0f}",
    "p99 first token ms": "{:.0f}",
    "median gap ms": "{:.0f}",
    "memory MiB": "{:.0f}",
}


async def run_clients(port, clients, requests, fields):
    """Lengths vary, so that the clients soon fall out of step, as real ones are."""

    async def client(rng):
        streams = []
        for _ in range(requests):
            start = rng.randrange(len(PROSE) - 100)
            request = {
                "prompt": PROSE[start : start + 60],
                "max_tokens": rng.randint(16, 48),
            }
            streams.append(await complete(port, **request, ignore_eos=True, **fields))
        return streams

    results = await asyncio.gather(
        *(client(random.Random(f"{clients} {index}")) for index in range(clients))
    )
    return [stream for streams in results for stream in streams]


def measure(endpoint, clients, fields):
    start = time.perf_counter()
    streams = uvloop.run(
        run_clients(endpoint.port, clients, REQUESTS_PER_CLIENT[clients], fields)
    )
    rate = sum(stream.tokens for stream in streams) / (time.perf_counter() - start)
    first = [1000 * stream.first_token for stream in streams]
    gap = 1000 * statistics.median(gap for stream in streams for gap in stream.gaps)
    return [
        rate,
        statistics.median(first),
        percentile(first, 0.99),
        gap,
        memory_mib(processes_of(endpoint)),
    ]


def take_turn(endpoint, other, clients, fields):
    with frozen(other):
        # One request lets it catch up on its timers.
        uvloop.run(run_clients(endpoint.port, 1, 1, fields))
        return measure(endpoint, clients, fields)


def seconds_to_start(server):
    began = time.perf_counter()
    with server():
        return time.perf_counter() - began


def plot(results, file):
    figure, axes = pyplot.subplots(
        1, len(MEASURES), figsize=(15, 3), layout="constrained"
    )
    for column, (axis, title) in enumerate(zip(axes, MEASURES, strict=True)):
        for offset, (name, by_clients) in enumerate(results.items()):
            places = [index + 0.27 * (offset - 1) for index in range(len(by_clients))]
            axis.bar(
                places,
                [figures[column] for figures in by_clients.values()],
                0.27,
                label=name,
            )
        axis.set(
            title=title,
            xlabel="streams",
            xticks=range(len(by_clients)),
            xticklabels=list(by_clients),
        )
    axes[0].legend()
    figure.savefig(file, dpi=80)


def report(turns):
    """Returns the medians of `turns`, by server and by number of streams."""
    medians = {name: {} for name in turns}
    table(
        "server",
        "streams",
        *MEASURES,
        "of vLLM's tokens/s",
        "median first token later by, ms",
    )
    for clients, reference in turns["vLLM"].items():
        for name in turns:
            runs = turns[name][clients]
            medians[name][clients] = [
                statistics.median(column) for column in zip(*runs, strict=True)
            ]
            cells = map(str.format, MEASURES.values(), medians[name][clients])
            pairs = list(zip(runs, reference, strict=False))
            shares = [100 * run[0] / theirs[0] for run, theirs in pairs]
            row(
                name,
                clients,
                *cells,
                spread(shares),
                spread([run[1] - theirs[1] for run, theirs in pairs]),
            )
    return medians


def compare_servers(streams, llama_program, plot_file):
    turns = {
        name: {clients: [] for clients in streams} for name in ("vLLM", "drystream")
    }
    with bare_vllm() as theirs, drystream() as ours:
        for clients in streams:
            for _ in range(TURNS[clients]):
                turns["vLLM"][clients].append(take_turn(theirs, ours, clients, GREEDY))
                turns["drystream"][clients].append(
                    take_turn(ours, theirs, clients, WITH_DRY)
                )
    if llama_program:
        with llama_server(llama_program, LLAMA_SLOTS) as endpoint:
            turns["llama-server"] = {
                clients: [measure(endpoint, clients, WITH_DRY)] for clients in streams
            }
    medians = report(turns)
    if plot_file:
        plot(medians, plot_file)


def compare_samplings(name, endpoint):
    # This fills the prefix cache, so that every turn finds it alike.
    measure(endpoint, SAMPLING_STREAMS, PLAIN)
    rates = {sampling: [] for sampling in SAMPLINGS}
    for _ in range(SAMPLING_TURNS[name]):
        for sampling, fields in SAMPLINGS.items():
            rate, *_ = measure(endpoint, SAMPLING_STREAMS, fields)
            rates[sampling].append(rate)
    for sampling, own in rates.items():
        shares = [
            100 * rate / plain for rate, plain in zip(own, rates["plain"], strict=True)
        ]
        row(name, sampling, f"{statistics.median(own):.1f}", spread(shares))


def compare_presets(llama_program):
    print(f"\nAt {SAMPLING_STREAMS} streams:\n")
    table("server", "sampling", "tokens/s", "% of its plain sampling")
    with drystream() as endpoint:
        compare_samplings("drystream", endpoint)
    if llama_program:
        with llama_server(llama_program, LLAMA_SLOTS) as endpoint:
            compare_samplings("llama-server", endpoint)


def compare_starts():
    starts = [
        (seconds_to_start(bare_vllm), seconds_to_start(drystream)) for _ in range(3)
    ]
    print(
        f"\nSeconds to a warm start: vLLM {spread([theirs for theirs, _ in starts])},",
        end=" ",
    )
    print(f"drystream {spread([ours - theirs for theirs, ours in starts])} more.")


def main():
    parts = ("servers", "presets", "starts")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--llama-server", help="the program; without it, that peer is left out"
    )
    parser.add_argument("--plot", help="a PNG file to write")
    parser.add_argument("--streams", type=int, nargs="+", choices=TURNS, default=TURNS)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    options = parser.parse_args()

    if "servers" in options.only:
        compare_servers(options.streams, options.llama_server, options.plot)
    if "presets" in options.only:
        compare_presets(options.llama_server)
    if "starts" in options.only:
        compare_starts()


if __name__ == "__main__":
    main()
