"""drystream beside `vllm serve` on one GPU, on real shapes with dummy weights.

    python -m benchmarks.gpu [--only speed starts] [--turns 3] [--logs FOLDER]

It downloads nothing. The servers run one after the other, so that each has the whole
card, as it would by default. With no GPU it runs at a tiny size, which shows only that
it works, and names the rows that it skips.
"""

import argparse
import asyncio
import json
import random
import statistics
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import uvloop

from benchmarks.common import row, spread, table
from benchmarks.load import AS_SHIPPED, PLAIN, PRESET, complete
from benchmarks.servers import SAME_ENGINE, vllm_serve
from drystream.config.settings import has_cpu_build
from harness.inputs.random_grammars import STRING, members
from harness.servers import gpu_build
from harness.servers.engine_device import (
    IS_INTERPRETED,
    ON_GPU,
    SMALL_CACHE,
    start_server,
)
from harness.servers.server import LATE_COMPILATION
from harness.tiny_models import shapes

STREAMS = (1, 32, 256)
REQUESTS_PER_STREAM = 3
SAMPLINGS = {"plain": PLAIN, "DRY": PLAIN | {"dry_multiplier": 0.8}, "preset": PRESET}
RECORD = members(name=STRING | {"maxLength": 20}, paid={"type": "boolean"})
# No reply is long enough to end this list.
RECORDS = {"type": "array", "items": RECORD | {"required": ["name"]}, "minItems": 500}
SCHEMA = {"schema": PLAIN | {"structured_outputs": {"json": RECORDS}}}
LEAST_SHARES = {"DRY": 97, "preset": 95}
MOST_DELAY_MS = 10
LARGEST_BLOCK = 1200  # a hybrid model's block, and another that MTP reads again
NGRAM = {"method": "ngram_gpu", "num_speculative_tokens": 3, "prompt_lookup_max": 3}
MTP = {"method": "mtp", "num_speculative_tokens": 1}
STARTS = {
    "Qwen3.5": ("qwen3.5", None),
    "Gemma 4": ("gemma4", None),
    "gpt-oss": ("gpt-oss", None),
    "n-gram speculation": ("tiny", NGRAM),
    "Qwen3.5 with MTP": ("qwen3.5", MTP),
}

if ON_GPU:
    SHAPE, PROMPT_TOKENS, REPLY_TOKENS = "8b", 128, 256
else:
    SHAPE, PROMPT_TOKENS, REPLY_TOKENS = "tiny", 16, 8
MOST_STREAMS = 1 if IS_INTERPRETED else max(STREAMS)


class Turn(NamedTuple):
    tokens_per_second: float
    first_token_ms: float


@contextmanager
def drystream(model, folder, *flags):
    folder.mkdir(parents=True, exist_ok=True)
    flags += ("--model", model, "--engine-arg", "load_format=dummy")
    server = start_server(folder, *flags, environment=AS_SHIPPED)
    try:
        yield server
    finally:
        server.stop()


def peer(model, folder):
    flags = ["--load-format", "dummy"]
    variables = AS_SHIPPED | (gpu_build.VARIABLES if IS_INTERPRETED else {})
    if not ON_GPU:
        flags += ["--dtype", "float32", "--enforce-eager", "--max-num-seqs", "256"]
        variables |= SAME_ENGINE
    return vllm_serve(model, flags, variables, folder / "vllm.txt")


def random_prompt():
    """No two share a prefix, so that no turn finds the cache of another."""
    words = range(shapes.FIRST_WORD, shapes.TINY_VOCABULARY // 2)
    return random.choices(words, k=PROMPT_TOKENS)


async def take_turn(port, streams, fields):
    """Lengths vary, so that the clients soon fall out of step, as real ones are."""

    async def client(number):
        lengths = random.Random(number)
        return [
            await complete(
                port,
                prompt=random_prompt(),
                max_tokens=round(REPLY_TOKENS * lengths.uniform(0.5, 1.5)),
                ignore_eos="structured_outputs" not in fields,
                **fields,
            )
            for _ in range(REQUESTS_PER_STREAM)
        ]

    began = time.perf_counter()
    clients = await asyncio.gather(*map(client, range(streams)))
    seconds = time.perf_counter() - began
    replies = [reply for own in clients for reply in own]
    tokens = sum(reply.tokens for reply in replies)
    first_token = statistics.median(reply.first_token for reply in replies)
    return Turn(tokens / seconds, 1000 * first_token)


def measure(endpoint, samplings, turn_count):
    """The turns, by number of streams and sampling."""
    for fields in samplings.values():  # vLLM compiles some kernels only now
        uvloop.run(take_turn(endpoint.port, min(32, MOST_STREAMS), fields))
    turns = {}
    for streams in filter(lambda count: count <= MOST_STREAMS, STREAMS):
        for _ in range(turn_count):
            for name, fields in samplings.items():
                turn = uvloop.run(take_turn(endpoint.port, streams, fields))
                turns.setdefault((streams, name), []).append(turn)
    return turns


def median_turn(turns):
    return Turn(*map(statistics.median, zip(*turns, strict=True)))


def verdict(sampling, share, delay_ms):
    if not ON_GPU:
        return "needs a GPU"
    misses = []
    if share < LEAST_SHARES.get(sampling, 0):
        misses.append(f"under {LEAST_SHARES[sampling]}%")
    if delay_ms > MOST_DELAY_MS:
        misses.append(f"over {MOST_DELAY_MS} ms later")
    return ", ".join(misses) or "met"


def compare_speed(folder, turn_count):
    model = shapes.write(SHAPE, folder / "models" / SHAPE)
    with peer(model, folder) as endpoint:
        theirs = measure(endpoint, {"plain": PLAIN} | SCHEMA, turn_count)
    with drystream(model, folder / "speed") as endpoint:
        ours = measure(endpoint, SAMPLINGS | SCHEMA, turn_count)

    print(
        f"The {SHAPE} shape, {PROMPT_TOKENS} tokens in and about {REPLY_TOKENS} out:\n"
    )
    rate = ("Tokens/s", "% of vLLM's")
    table("Streams", "Server", *rate, "First token, ms", "Later by, ms", "Goals")
    for (streams, sampling), turns in ours.items():
        peer_turns = theirs.get((streams, sampling), theirs[streams, "plain"])
        reference = median_turn(peer_turns)
        if (streams, sampling) in theirs:
            rates, waits = zip(*peer_turns, strict=True)
            row(streams, f"vLLM, {sampling}", spread(rates), "", spread(waits), "", "")
        rates, waits = zip(*turns, strict=True)
        own = median_turn(turns)
        share = 100 * own.tokens_per_second / reference.tokens_per_second
        delay = own.first_token_ms - reference.first_token_ms
        cells = (spread(rates), f"{share:.1f}", spread(waits), f"{delay:.1f}")
        row(streams, f"drystream, {sampling}", *cells, verdict(sampling, share, delay))
    if not ON_GPU:
        print("\nSkipped, since there is no GPU: every row of the 8b shape.")
    if skipped := [count for count in STREAMS if count > MOST_STREAMS]:
        print(f"Skipped, as too slow for Triton's interpreter: {skipped} streams.")


def try_each_kind(server):
    """Returns how many tokens a rewind into a long reply has to read again."""
    short = {"prompt": random_prompt(), "max_tokens": 8}
    for fields in SAMPLINGS.values():
        reply = server.post("/v1/completions", **short, **fields, ignore_eos=True)
        assert reply["usage"]["completion_tokens"] == short["max_tokens"], reply
    reply = server.post("/v1/completions", **short, grammar='root ::= "yes"')
    assert reply["choices"][0]["text"] == "yes", reply

    length = 800 if IS_INTERPRETED else 2400
    long = {"prompt": random_prompt(), "n_predict": length, "ignore_eos": True}
    tokens = server.post("/completion", **long, return_tokens=True)["tokens"]
    rewound = long["prompt"] + tokens[: length * 3 // 4]
    read = server.post("/completion", prompt=rewound, n_predict=1)["timings"][
        "prompt_n"
    ]
    assert read <= LARGEST_BLOCK, f"a rewind read {read} tokens again"
    return f"{read} of {len(rewound)}"


def why_skipped(shape, speculation):
    if speculation and has_cpu_build():
        return "the CPU build cannot speculate"
    if IS_INTERPRETED and shape in ("qwen3.5", "gpt-oss"):
        return "its compiled kernels need a GPU"
    return None


def try_starts(folder):
    """A failure does not stop the others. Returns whether all succeeded."""
    table("Tiny shape", "Start, s", "Tokens read again", "Late compilations", "Result")
    all_succeeded = True
    for number, (name, (shape, speculation)) in enumerate(STARTS.items()):
        if reason := why_skipped(shape, speculation):
            row(name, "", "", "", f"skipped: {reason}")
            continue
        model = shapes.write(shape, folder / "models" / shape)
        logs = folder / f"start-{number}"
        flags = [*SMALL_CACHE, "--dtype", "bfloat16"]  # a CPU would take float32
        if speculation:
            flags += ["--speculative-config", json.dumps(speculation)]
        began = time.perf_counter()
        try:
            with drystream(model, logs, *flags) as server:
                seconds = time.perf_counter() - began
                read_again = try_each_kind(server)
                late = server.logs("worker-*").count(LATE_COMPILATION)
            row(name, f"{seconds:.0f}", read_again, late, "answered")
        except Exception as error:
            row(name, "", "", "", "FAILED")
            print(f"{name} failed: {error}", file=sys.stderr)
            all_succeeded = False
    return all_succeeded


def main(scratch):
    parts = ("speed", "starts")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--turns", type=int, default=3, help="of each row")
    parser.add_argument("--logs", type=Path, default=scratch, help="a folder to keep")
    options = parser.parse_args()

    all_succeeded = True
    if "starts" in options.only:
        all_succeeded = try_starts(options.logs)
        print()
    if "speed" in options.only:
        compare_speed(options.logs, options.turns)
    return not all_succeeded


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        sys.exit(main(Path(name)))
