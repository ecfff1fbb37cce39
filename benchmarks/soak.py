"""10,000 mixed requests through the real engine, and the memory along the way.

Each request has a reply of its own.

python -m benchmarks.soak
"""

import random
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.common import row, table
from benchmarks.load import AS_SHIPPED
from harness.clients import replies
from harness.servers.server import PUPPET, Server
from harness.tiny_models import models

REQUESTS, ROUNDS, CLIENTS = 10_000, 10, 16
PROCESSES = {
    "proxy": "ProxyActor",
    "gateway": ":gateway",
    "resolver": ":resolver",
    "model": ":model",
    "engine": "EngineCore",
}
CALL = (
    "<tool_call>\n<function=weather>\n<parameter=days>\n{}\n</parameter>\n"
    "</function>\n</tool_call>"
)


def is_right(server, number):
    rng, mark = random.Random(number), f"#{number}é"
    streamed, kind = (
        rng.random() < 0.5,
        rng.choices(range(5), weights=(8, 6, 1, 1, 1))[0],
    )
    fields = rng.choice(
        [
            {},
            {"dry_multiplier": 1, "dry_sequence_breakers": [mark]},
            {"repeat_penalty": 1.1, "repeat_last_n": 8},
        ]
    )
    chat = rng.choice([replies.chat, replies.message])
    if kind == 0:
        reply = replies.completion(
            server,
            streamed,
            prompt=mark,
            stop=f"!{number}",
            **fields,
            **server.say(f"{mark}!{number} no"),
        )
        return reply == {"content": mark, "finish_reason": "stop"}
    if kind == 1:
        reply = chat(
            server, streamed, **fields, **server.say(f"<think>{number}</think>{mark}")
        )
        return (reply["reasoning"], reply["content"]) == (str(number), mark)
    if kind == 2:
        reply = chat(
            server,
            streamed,
            tools=[models.WEATHER],
            **fields,
            **server.say(CALL.format(number)),
        )
        return reply["tool_calls"] == [["weather", {"days": number}]]
    if kind == 3:
        return (
            server.http.post(
                "/completion", json={"prompt": [10**6 + number]}
            ).text.count(str(10**6 + number))
            == 1
        )
    body = {"prompt": mark, "stream": True} | fields | server.say(mark, repeat=True)
    # Hangs up after the first event.
    with server.http.stream("POST", "/completion", json=body) as response:
        return '"content":"#' in next(response.iter_lines())


def resident_mib(server, title):
    return (
        sum(process.memory_info().rss for process in server.descendants(title)) / 2**20
    )


def main(folder):
    server = Server(
        folder, *PUPPET, model=models.pieces(folder / "model"), environment=AS_SHIPPED
    )
    outcomes, size = Counter(), REQUESTS // ROUNDS
    try:
        table("requests", "wrong", *(f"{name} MiB" for name in PROCESSES))
        with ThreadPoolExecutor(CLIENTS) as pool:
            for start in range(0, REQUESTS, size):
                outcomes.update(
                    pool.map(
                        lambda number: is_right(server, number),
                        range(start, start + size),
                    )
                )
                memory = [resident_mib(server, title) for title in PROCESSES.values()]
                row(
                    outcomes.total(), outcomes[False], *(f"{mib:.0f}" for mib in memory)
                )
        server.wait_until_idle()
    finally:
        server.stop()
    return outcomes[False] > 0


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        sys.exit(main(Path(name)))
