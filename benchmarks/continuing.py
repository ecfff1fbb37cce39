"""What it costs to go on in another engine request.

Also what banned phrases cost while none matches.

python -m benchmarks.continuing [--only moves rewinds phrases]
"""

import argparse
import asyncio
import random
import re
import tempfile
import time
from contextlib import contextmanager

import uvloop

from benchmarks.common import PROSE, row, spread, table
from benchmarks.load import AS_SHIPPED, complete
from harness.servers.server import Server, eventually

GREEDY = {"temperature": 0, "ignore_eos": True}
COMMON_WORDS = [" the", " a ", " and", " is ", " of ", " to ", " in "]
MOVE_TURNS = 3
REWIND_TURNS = 7
PHRASE_TURNS = 21


def phrases_that_never_match(count=2000):
    """Each begins like ordinary text, so that tokens are nearly always being held."""
    words, rng = re.findall(r"[A-Za-z]+", PROSE), random.Random(0)
    starts = rng.sample(range(len(words) - 4), count)
    return [
        " ".join(words[start : start + rng.randint(1, 4)]) + " zq" for start in starts
    ]


@contextmanager
def serving(*flags, environment=None):
    with tempfile.TemporaryDirectory() as folder:
        server = Server(folder, *flags, environment=environment)
        try:
            yield server
        finally:
            server.stop()


def fresh_prompt(rng, characters):
    """No replica has it cached."""
    start = rng.randrange(len(PROSE) - characters)
    return f"{rng.random()}\n{PROSE[start : start + characters]}"


async def kill_the_busy_one(server, victim):
    engines = server.descendants("VLLM::EngineCore")
    for engine in engines:
        engine.cpu_percent()
    await asyncio.sleep(3)
    engine = max(engines, key=lambda engine: engine.cpu_percent())
    (engine if victim == "engine" else engine.parent()).kill()
    return time.perf_counter()


async def move_once(server, victim, rng):
    """The pause, and the first token's time for a new request of the same length."""
    request = complete(
        server.port, prompt=fresh_prompt(rng, 800), max_tokens=120, **GREEDY
    )
    moved, killed_at = await asyncio.gather(request, kill_the_busy_one(server, victim))
    before = [arrival for arrival in moved.arrivals if arrival < killed_at]
    pause = max(moved.gaps[len(before) - 1 :])
    history = moved.events[-1]["usage"]["prompt_tokens"] + len(before)
    await asyncio.to_thread(wait_for_two_replicas, server)
    peer = await complete(
        server.port,
        prompt=rng.choices(range(100, 9000), k=history),
        max_tokens=1,
        logit_bias={100: 99},
    )
    return 1000 * pause, 1000 * peer.first_token


def wait_for_two_replicas(server):
    def both_are_idle():
        replicas = server.descendants("VLLM::EngineCore")
        return len(replicas) == 2 and all(
            each.cpu_percent(2) + each.parent().cpu_percent(1) < 20 for each in replicas
        )

    eventually(both_are_idle, 300)
    time.sleep(5)


def measure_moves():
    rng = random.Random(0)
    table(
        "killed",
        "pause, ms",
        "a prefill of that length, ms",
        "pause beyond the prefill, ms",
    )
    with serving(
        "--scaling",
        '{"model": {"min_replicas": 2, "max_replicas": 2}}',
        environment=AS_SHIPPED,
    ) as server:
        wait_for_two_replicas(server)
        for victim in ("engine", "replica"):
            turns = [
                uvloop.run(move_once(server, victim, rng)) for _ in range(MOVE_TURNS)
            ]
            pauses, prefills = zip(*turns, strict=True)
            row(
                victim,
                spread(pauses),
                spread(prefills),
                spread([pause - prefill for pause, prefill in turns]),
            )


def measure_rewinds():
    def seconds(prompt, **fields):
        stream = uvloop.run(
            complete(server.port, prompt=prompt, max_tokens=64, **GREEDY, **fields)
        )
        return time.perf_counter() - stream.started

    def rewinds():
        time.sleep(3)  # until Ray has exported them
        return server.metric("ray_drystream_rewinds_total")

    table(
        "KV block, tokens",
        "rewinds",
        "a rewind, ms",
        "a token, ms",
        "a rewind, in tokens",
    )
    for block in (128, 32):
        rng, costs, steps = random.Random(0), [], []
        with serving("--engine-arg", f"block_size={block}") as server:
            for _ in range(REWIND_TURNS):
                prompt, before = fresh_prompt(rng, rng.randint(400, 1200)), rewinds()
                uvloop.run(
                    complete(
                        server.port, prompt=prompt, max_tokens=1, logit_bias={100: 99}
                    )
                )
                free, banned = (
                    seconds(prompt),
                    seconds(prompt, banned_strings=COMMON_WORDS),
                )
                if count := rewinds() - before:
                    costs.append(1000 * (banned - free) / count)
                    steps.append(1000 * free / 64)
            ratios = [cost / step for cost, step in zip(costs, steps, strict=True)]
            row(
                block,
                f"{rewinds():.0f}",
                spread(costs),
                spread(steps),
                spread(ratios, "{:.1f}"),
            )


def measure_phrases():
    async def rate(fields):
        rng, start = random.Random(0), time.perf_counter()
        requests = [
            complete(server.port, prompt=fresh_prompt(rng, 60), max_tokens=48, **fields)
            for _ in range(16)
        ]
        return sum(stream.tokens for stream in await asyncio.gather(*requests)) / (
            time.perf_counter() - start
        )

    table("phrases", "tokens/s", "% of the rate without")
    kinds = [GREEDY, GREEDY | {"banned_strings": phrases_that_never_match()}]
    with serving(environment=AS_SHIPPED) as server:
        uvloop.run(rate(GREEDY))
        turns = []
        for turn in range(PHRASE_TURNS):
            order = -1 if turn % 2 else 1
            turns.append(
                [uvloop.run(rate(fields)) for fields in kinds[::order]][::order]
            )
    without, banning = zip(*turns, strict=True)
    row("none", spread(without), "")
    row(
        "2,000",
        spread(banning),
        spread([100 * second / first for first, second in turns], "{:.1f}"),
    )


MEASURES = {
    "moves": measure_moves,
    "rewinds": measure_rewinds,
    "phrases": measure_phrases,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=MEASURES, default=MEASURES)
    for name in parser.parse_args().only:
        MEASURES[name]()
        print()
