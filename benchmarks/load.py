"""A streaming client that does as little as it can, since it shares the cores."""

import asyncio
import json
import time
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise

import psutil

AS_SHIPPED = {
    "RAY_metrics_report_interval_ms": "10000",
    "RAY_SERVE_STATUS_GAUGE_REPORT_INTERVAL_S": "10",
    "RAY_SERVE_CONTROL_LOOP_INTERVAL_S": "0.1",
    "RAY_raylet_report_resources_period_milliseconds": "100",
}
"""Undoes what the tests change about a server."""
# Spelt out, because llama-server's defaults are not neutral.
PLAIN = {"temperature": 0.8, "top_k": 0, "top_p": 1, "min_p": 0}
PRESET = PLAIN | {
    "repeat_penalty": 1.1,
    "repeat_last_n": 64,
    "dry_multiplier": 0.8,
    "typical_p": 0.95,
    "top_p": 0.95,
    "min_p": 0.05,
    "xtc_probability": 0.5,
    "xtc_threshold": 0.1,
}


@dataclass
class Stream:
    started: float
    arrivals: list[float] = field(default_factory=list)
    data: bytearray = field(default_factory=bytearray)

    @property
    def first_token(self):
        return self.arrivals[0] - self.started

    @property
    def gaps(self):
        return [later - earlier for earlier, later in pairwise(self.arrivals)]

    @property
    def events(self):
        return [
            json.loads(line[6:])
            for line in self.data.split(b"\n")
            if line.startswith(b"data: {")
        ]

    @property
    def tokens(self):
        last = self.data[self.data.rindex(b"data: {") + 6 :].partition(b"\n")[0]
        return json.loads(last)["usage"]["completion_tokens"]


class _Reader(asyncio.Protocol):
    def __init__(self, stream, text_key):
        self.stream = stream
        self.text_key = text_key
        self.closed = asyncio.Event()

    def data_received(self, data):
        self.stream.data += data
        if self.text_key in data:
            self.stream.arrivals.append(time.perf_counter())

    def connection_lost(self, error):
        self.closed.set()


async def complete(port, **fields):
    return await _stream(port, "/v1/completions", b'"text"', fields)


async def chat(port, **fields):
    return await _stream(port, "/v1/chat/completions", b'"content"', fields)


async def _stream(port, route, text_key, fields):
    streaming = {"stream": True, "stream_options": {"include_usage": True}}
    body = json.dumps(fields | streaming).encode()
    head = (
        f"POST {route} HTTP/1.1\r\nHost: 127.0.0.1\r\nConnection: close\r\n"
        f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
    )
    stream = Stream(time.perf_counter())
    transport, reader = await asyncio.get_running_loop().create_connection(
        lambda: _Reader(stream, text_key), "127.0.0.1", port
    )
    transport.write(head.encode() + body)
    await asyncio.wait_for(reader.closed.wait(), 600)
    assert stream.data.startswith(b"HTTP/1.1 200"), stream.data[:500]
    return stream


def memory_mib(processes):
    """Proportional set size, which counts a shared page once."""
    total = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total += process.memory_full_info().pss
    return total / 2**20
