"""A light key's first token while another key floods the server, beside vLLM's own.

    python -m benchmarks.sharing [--model tiny|smol] [--floods NAME ...]

The flood's clients send again as soon as they are answered, or 0.2 s after a refusal.
The second row is the tokens a second that a key gets when it is alone.
"""

import argparse
import asyncio
import json
import random
import statistics
import tempfile
import time
from contextlib import aclosing
from functools import partial
from pathlib import Path
from typing import NamedTuple

import uvloop

from benchmarks.common import PROSE, row, table
from benchmarks.servers import bare_vllm, drystream
from harness.clients.floods import key_flags
from harness.tiny_models import models

PROBES = 8
PATIENCE = 20
SECONDS_TO_BUILD_UP = 5
ENDLESS = {"prompt": "Once", "ignore_eos": True, "max_tokens": 8000, "stream": True}
SHORT = {"prompt": "Say hello", "max_tokens": 4, "stream": True}


class Flood(NamedTuple):
    clients: int
    body: object
    """It takes a random generator and the size of the context."""
    reads: bool = True


def _long_prompt(rng, context):
    prompt = rng.choices(range(300, 330), k=int(0.6 * context))
    return {"prompt": prompt, "max_tokens": 1}


FLOODS = {
    "choices": Flood(16, lambda *_: ENDLESS | {"n": 64}),
    "requests": Flood(600, lambda *_: ENDLESS),
    "long prompts": Flood(8, _long_prompt),
    "logprobs": Flood(8, lambda *_: ENDLESS | {"n": 64, "logprobs": 100}),
    "unread streams": Flood(
        8, lambda *_: ENDLESS | {"n": 64, "logprobs": 100}, reads=False
    ),
    "large bodies": Flood(32, lambda *_: {"prompt": PROSE, "max_tokens": 10**6}),
}


async def reply_to(port, key, body, reads=True):
    """Yields the reply's bytes as they come. It does little, as it shares the cores."""
    content = json.dumps(body).encode()
    head = (
        "POST /v1/completions HTTP/1.1\r\nHost: 127.0.0.1\r\nConnection: close\r\n"
        f"Authorization: Bearer {key}\r\nContent-Type: application/json\r\n"
        f"Content-Length: {len(content)}\r\n\r\n"
    )
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    try:
        writer.write(head.encode() + content)
        while data := await reader.read(2**16):
            yield data
            if not reads and data.startswith(b"HTTP/1.1 200"):
                await asyncio.Event().wait()
    finally:
        writer.transport.abort()


async def keep_flooding(port, flood, context, rng):
    while True:
        is_refused = False
        body = flood.body(rng, context)
        async with aclosing(reply_to(port, "heavy", body, flood.reads)) as reply:
            async for data in reply:
                is_refused |= data.startswith((b"HTTP/1.1 4", b"HTTP/1.1 5"))
        await asyncio.sleep(0.2 * is_refused)


async def first_token(port):
    """In seconds. Infinite if it does not come in time, or the request is refused."""
    started = time.perf_counter()
    try:
        async with asyncio.timeout(PATIENCE):
            async with aclosing(reply_to(port, "light", SHORT)) as reply:
                async for data in reply:
                    if b'"text"' in data:
                        return time.perf_counter() - started
    except TimeoutError:
        pass
    return float("inf")


async def wait_until_idle(port):
    quick = 0
    async with asyncio.timeout(3 * PATIENCE):
        while quick < 5:
            quick = quick + 1 if await first_token(port) < 0.5 else 0


async def probe(port):
    times = []
    while len(times) < PROBES and float("inf") not in times:
        times.append(await first_token(port))
        await asyncio.sleep(random.random())
    return times


async def under_flood(port, flood, context):
    clients = [
        asyncio.create_task(keep_flooding(port, flood, context, random.Random()))
        for _ in range(flood.clients)
    ]
    await asyncio.sleep(SECONDS_TO_BUILD_UP)
    times = await probe(port)
    for client in clients:
        assert not client.done(), client.exception()
        client.cancel()
    return times


async def throughput(port, requests):
    """Of one key, whose prompts have 32 to 512 tokens and whose replies have 32."""
    rng = random.Random()

    async def client(length):
        prompt = rng.choices(range(300, 330), k=length)
        body = ENDLESS | {"prompt": prompt, "max_tokens": 32}
        reply = b"".join([data async for data in reply_to(port, "heavy", body)])
        assert b"[DONE]" in reply, reply[:300]

    started = time.perf_counter()
    await asyncio.gather(*(client(32 * (1 + i % 16)) for i in range(requests)))
    return 32 * requests / (time.perf_counter() - started)


def described(times):
    if float("inf") in times:
        return f"none in {PATIENCE} s"
    return f"{statistics.median(times):.2f}, at most {max(times):.2f}"


def compare_with_no_flood(ports, requests):
    def at_each(measure):
        return [uvloop.run(measure(port)) for port in ports]

    at_each(wait_until_idle)
    row("none", *map(described, at_each(probe)))
    turns = [at_each(partial(throughput, requests=requests)) for _ in range(3)]
    ratio = statistics.median(ours / theirs for ours, theirs in turns)
    row("none: tokens a second", f"{ratio:.0%} of vLLM's", "")


def main(folder):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=["tiny", "smol"], default="tiny")
    parser.add_argument("--floods", nargs="*", choices=FLOODS, default=FLOODS)
    options = parser.parse_args()
    if options.model == "tiny":
        context, requests = 2**17, 400
        model = models.pieces(folder / "model", context=context).folder
    else:
        context, requests = 2**13, 16
        model = models.SMOL

    our_keys = key_flags({"heavy": {}, "light": {}})
    vllm = partial(bare_vllm, model, "--max-logprobs=100", "--max-num-seqs=256")
    with drystream(model, *our_keys) as ours:
        table("Flood", "drystream: first token, s", "vLLM: first token, s")
        with vllm() as theirs:
            compare_with_no_flood([ours.port, theirs.port], requests)
        for name in options.floods:
            measure = partial(under_flood, flood=FLOODS[name], context=context)
            our_times = uvloop.run(measure(ours.port))
            uvloop.run(wait_until_idle(ours.port))
            # It can take many minutes to recover, so each flood gets a new one.
            with vllm() as theirs:
                uvloop.run(wait_until_idle(theirs.port))
                their_times = uvloop.run(measure(theirs.port))
            row(name, described(our_times), described(their_times))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
