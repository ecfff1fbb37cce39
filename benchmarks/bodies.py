"""What the largest bodies cost: time, memory, and the pause in a stream.

python -m benchmarks.bodies [--model qwen3|pieces] [--at-once 3] [--only TEXT]

Memory is a process's peak above its level before the first case, so what an earlier
case left behind counts too. It is given as a multiple of the bodies in flight.
"""

import argparse
import json
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from benchmarks.common import PROSE, row, table
from benchmarks.load import AS_SHIPPED
from harness.servers.server import PUPPET, Server
from harness.tiny_models import models

SIZE = 8_000_000
CONTEXT = 131_072
PROCESSES = {"proxy": "ProxyActor", "gateway": ":gateway", "resolver": ":resolver"}
CHAT = '{"messages":[{"role":"user","content":%s}]}'
CALL = (
    '{"messages":[{"role":"assistant","tool_calls":'
    '[{"function":{"name":"f","arguments":"{\\"a\\":%s}"}}]}]}'
)
TOOL = (
    '{"messages":[{"role":"user"}],'
    '"tools":[{"function":{"name":"f","parameters":{"enum":%s}}}]}'
)


def text(unit):
    escaped = json.dumps(unit, ensure_ascii=False)[1:-1]
    return '"' + escaped * (SIZE // len(escaped.encode())) + '"'


def array(entry):
    return "[" + ",".join([entry] * (SIZE // (len(entry) + 1))) + "]"


def most_ids():
    """A million, which is nearly all that `max_json_values` lets through."""
    return array("    300")


def keys():
    return ",".join(f'"{index:x}":0' for index in range(SIZE // 10))


# Name, route, the body around its large part, and how to make that part.
CASES = [
    ("too long: prose", "/completion", '{"prompt":%s}', lambda: text(PROSE)),
    ("too long: one letter", "/v1/completions", '{"prompt":%s}', lambda: text("a")),
    ("too long: IDs", "/v1/completions", '{"prompt":%s}', most_ids),
    ("many zeros", "/completion", '{"prompt":%s}', lambda: array("0")),
    ("too long: emoji", "/v1/messages", CHAT, lambda: text("🦀")),
    (
        "too long: control tokens",
        "/v1/chat/completions",
        CHAT,
        lambda: text("<|im_end|>"),
    ),
    (
        "a biased text",
        "/completion",
        '{"prompt":"a","logit_bias":[[%s,1]]}',
        lambda: text("🦀"),
    ),
    ("many parts", "/v1/messages/count_tokens", CHAT, lambda: array('{"type":"text"}')),
    ("many keys", "/tokenize", "{%s}", keys),
    ("foreign lists", "/tokenize", '{"foreign":%s}', lambda: array("[]")),
    ("objects in a call", "/v1/chat/completions", CALL, lambda: array("{}")),
    ("numbers in a tool", "/v1/chat/completions", TOOL, most_ids),
    ("IDs", "/detokenize", '{"tokens":%s}', most_ids),
    ("prose", "/apply-template", CHAT, lambda: text(PROSE + "🦀")),
    ("control tokens", "/apply-template", CHAT, lambda: text("<|im_end|>")),
    ("prose", "/tokenize", '{"content":%s}', lambda: text(PROSE)),
    (
        "one letter",
        "/tokenize",
        '{"content":%s,"parse_special":false}',
        lambda: text("a"),
    ),
    ("CJK", "/v1/messages/count_tokens", CHAT, lambda: text("天地玄黃宇宙洪荒")),
    (
        "emoji, with pieces",
        "/tokenize",
        '{"content":%s,"with_pieces":true}',
        lambda: text("🦀"),
    ),
]


@contextmanager
def in_background(work):
    done = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(work, done)
        try:
            yield result
        finally:
            done.set()


def peak_memory(processes, done):
    peaks = [0] * len(processes)
    while True:
        peaks = [
            max(peak, process.memory_info().rss)
            for peak, process in zip(peaks, processes, strict=True)
        ]
        if done.wait(0.01):
            return peaks


def longest_pause(server, flowing, done):
    body = {"prompt": "Say", "stream": True} | server.say("a", repeat=True, pause=0.02)
    longest, last = 0, None
    with server.http.stream("POST", "/completion", json=body) as response:
        for _ in response.iter_raw():
            now = time.perf_counter()
            longest = max(longest, now - (last or now))
            last = now
            flowing.set()
            if done.is_set():
                break
    return longest


def post(server, route, body):
    start = time.perf_counter()
    with server.http.stream("POST", route, content=body) as response:
        for _ in response.iter_raw():
            pass
    return response.status_code, time.perf_counter() - start


def measure(server, at_once, only):
    processes = [server.descendants(title)[0] for title in PROCESSES.values()]
    server.post("/completion", prompt="Say", max_tokens=1)
    idle = [process.memory_info().rss for process in processes]
    table("body", "route", "status", "slowest, s", *PROCESSES, "longest pause, s")
    for name, route, frame, make in CASES:
        if only not in f"{name} {route}":
            continue
        body = (frame % make()).encode()
        flowing = threading.Event()
        with (
            in_background(
                lambda done, flowing=flowing: longest_pause(server, flowing, done)
            ) as pause,
            in_background(lambda done: peak_memory(processes, done)) as peaks,
            ThreadPoolExecutor(at_once) as pool,
        ):
            flowing.wait(60)
            replies = [pool.submit(post, server, route, body) for _ in range(at_once)]
            status, seconds = max(reply.result() for reply in replies)
        growth = [
            (peak - level) / (at_once * len(body))
            for peak, level in zip(peaks.result(), idle, strict=True)
        ]
        row(
            name,
            route,
            status,
            f"{seconds:.2f}",
            *(f"{each:.1f}×" for each in growth),
            f"{pause.result():.2f}",
        )


def main(folder):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=["qwen3", "pieces"], default="qwen3")
    parser.add_argument("--at-once", type=int, default=3)
    parser.add_argument(
        "--only", default="", help="the cases whose name or route holds this"
    )
    options = parser.parse_args()
    model = getattr(models, options.model)(folder / "model", context=CONTEXT)
    server = Server(folder, *PUPPET, model=model, environment=AS_SHIPPED)
    try:
        measure(server, options.at_once, options.only)
    finally:
        server.stop()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
