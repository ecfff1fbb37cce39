"""What links buy: the admission and gateway benchmarks on each of three transports.

    python -m benchmarks.transports [--turns 3]

Serve's throughput mode listens on all interfaces, so this runs in a network namespace
of its own. The three servers take turns, each frozen while another runs.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import uvloop

from benchmarks import admission, gateway
from benchmarks.altered_server import program
from benchmarks.common import row, spread, table
from benchmarks.load import AS_SHIPPED
from benchmarks.servers import frozen
from drystream.ray_serve.applications import NODE_ENVIRONMENT
from harness.servers.server import LOOPBACK_RAY, Server
from harness.tiny_models import models

THROUGHPUT_MODE = {
    "RAY_SERVE_THROUGHPUT_OPTIMIZED": "1",
    "RAY_SERVE_ENABLE_HA_PROXY": "1",
    # HAProxy replaces the proxy that our middleware runs in.
    "RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH": "",
}
TRANSPORTS = {
    "Links": ((), {}),
    "Serve's gRPC": (("unlinked",), {}),
    "Serve's throughput mode": (("unlinked",), THROUGHPUT_MODE),
}
CLIENTS, STREAMS, TOKENS = 32, 256, 1000


def admit(server):
    turn = admission.measure(server, CLIENTS, requests=1024)
    return turn.total_cpu_ms, turn.requests_per_second


def stream(server):
    run = gateway.run_streams(server.port, STREAMS, TOKENS, gateway.REQUEST)
    streams, rate = uvloop.run(run)
    return rate, 1000 * max(each.first_token for each in streams)


def take_turns(folder, model, measure, turn_count, *alterations):
    """The figures of each turn, by transport."""
    with ExitStack() as stack:
        servers = {}
        for number, (name, (own, variables)) in enumerate(TRANSPORTS.items()):
            logs = folder / f"{measure.__name__}-{number}"
            logs.mkdir()
            servers[name] = Server(
                logs,
                *gateway.ROOM_FOR_ALL,
                model=model,
                program=program(*alterations, *own),
                environment=NODE_ENVIRONMENT | LOOPBACK_RAY | AS_SHIPPED | variables,
            )
            stack.callback(servers[name].stop)
            # HAProxy is still reloading at first, and dies if it is frozen then.
            settling = {"ignore_eos": True}
            uvloop.run(gateway.run_streams(servers[name].port, 1, 300, settling))

        turns = {name: [] for name in servers}
        for _ in range(turn_count):
            for name, server in servers.items():
                with ExitStack() as others:
                    for other in set(servers.values()) - {server}:
                        others.enter_context(frozen(other))
                    turns[name].append(measure(server))
        return turns


def report(turns, *headings):
    table("Transport", headings[0], "Times links' (range)", headings[1])
    for name, own in turns.items():
        pairs = zip(own, turns["Links"], strict=True)
        ratios = [figures[0] / linked[0] for figures, linked in pairs]
        first, second = map(statistics.median, zip(*own, strict=True))
        row(name, f"{first:,.1f}", spread(ratios, "{:.2f}"), f"{second:,.0f}")
    print()


def main(folder):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=3)
    turn_count = parser.parse_args().turns
    model = models.qwen3(folder / "model")
    admitting = take_turns(folder, model, admit, turn_count)
    report(admitting, "CPU ms a request", "Requests/s")
    streaming = take_turns(folder, model, stream, turn_count, "clock")
    report(streaming, "Tokens/s", "Slowest first token, ms")


if __name__ == "__main__":
    if os.environ.get("IN_OWN_NETWORK"):
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
        with tempfile.TemporaryDirectory() as name:
            main(Path(name))
    else:
        models.smol_tokenizer()  # while it can still be downloaded
        os.environ |= {"IN_OWN_NETWORK": "1", "HF_HUB_OFFLINE": "1"}
        os.execvp("unshare", ["unshare", "--map-root-user", "--net", *sys.orig_argv])
