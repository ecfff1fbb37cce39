"""Images and embeddings, in drystream and in vLLM's own server.

    python -m benchmarks.media

First it checks that both give SmolVLM's same greedy tokens. Then they take turns, each
frozen while the other runs. On a CPU a real encoder takes nearly all of the time, so a
tiny model is timed too: there, little is left but the serving itself.
"""

import argparse
import asyncio
import itertools
import random
import statistics
import tempfile
import time

import aiohttp

from benchmarks.common import PROSE, row, spread, table
from benchmarks.load import chat
from benchmarks.servers import bare_vllm, drystream, frozen
from harness.inputs.chats import assistant
from harness.inputs.images import asking, png
from harness.tiny_models import vision
from harness.tiny_models.models import EMBEDDER

SMOL_VLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
# Its own setting makes up to 17 tiles of an image, which takes a CPU a minute.
ONE_TILE = '{"size": {"longest_edge": 512}}'
SCREEN = (1920, 1080)
TURNS = 15
EMBEDDING_LOADS = {
    "1 client, 256 texts each": (1, 256),
    "32 clients, 1 text each": (32, 1),
}
TEXTS_IN_A_TURN = 256


def check_tokens():
    one, wide, tall = png(1, 400, 400), png(2, 640, 200), png(3, 200, 640)
    chats = {
        "one image": [asking(one, text="Describe this image in detail.")],
        "two images": [asking(wide, tall, text="How do they differ?")],
        "an image in each turn": [asking(wide), assistant("Shapes."), asking(tall)],
    }

    def tokens(endpoint):
        fields = {"temperature": 0, "max_tokens": 32, "logprobs": True}
        endpoint.http.timeout = None
        for messages in chats.values():
            reply = endpoint.post("/v1/chat/completions", messages=messages, **fields)
            (choice,) = reply["choices"]
            entries = choice["logprobs"]["content"]
            if choice["finish_reason"] == "stop":
                entries.pop()  # only vLLM spells the end token
            yield reply["usage"]["prompt_tokens"], [each["bytes"] for each in entries]

    with bare_vllm(SMOL_VLM) as theirs:
        expected = list(tokens(theirs))
    with drystream(SMOL_VLM) as ours:
        found = list(tokens(ours))
    for name, own, other in zip(chats, found, expected, strict=True):
        assert own == other, (name, own, other)
        print(f"{name}: the same {len(own[1])} tokens after {own[0]} of prompt")


def compare(name, ours, theirs, measure, work):
    """`measure` gives seconds, for the same work on both."""
    seconds = {ours: [], theirs: []}
    for each in itertools.islice(work, 1 + TURNS):
        for running, resting in ((theirs, ours), (ours, theirs)):
            with frozen(resting):
                time.sleep(0.3)  # for what it has missed while it was frozen
                seconds[running].append(asyncio.run(measure(running, each)))
    own, other = seconds[ours][1:], seconds[theirs][1:]
    shares = [100 * slow / fast for slow, fast in zip(other, own, strict=True)]
    medians = [f"{1000 * statistics.median(each):.0f}" for each in (other, own)]
    row(name, *medians, spread(shares))


async def first_token(endpoint, message):
    stream = await chat(endpoint.port, messages=[message], max_tokens=1, temperature=0)
    return stream.arrivals[-1] - stream.started


def compare_images(name, ours, theirs):
    width, height = SCREEN
    for kind, files in {
        "a new image": (png(n, *SCREEN) for n in itertools.count()),
        "a new size": (png(n, width - n, height) for n in itertools.count(1)),
        "a repeated image": itertools.repeat(png(0, *SCREEN)),
    }.items():
        compare(f"{name}, {kind}", ours, theirs, first_token, map(asking, files))


async def embed_all(endpoint, batches_of_clients):
    async def client(session, batches):
        for batch in batches:
            body = {"input": batch, "encoding_format": "base64"}
            async with session.post("/v1/embeddings", json=body) as response:
                await response.read()

    started = time.perf_counter()
    async with aiohttp.ClientSession(endpoint.url, raise_for_status=True) as session:
        await asyncio.gather(*(client(session, each) for each in batches_of_clients))
    return time.perf_counter() - started


def passages(clients, size):
    rng = random.Random(0)

    def batch():
        starts = [rng.randrange(len(PROSE) - 300) for _ in range(size)]
        return [PROSE[start : start + 300] for start in starts]

    requests = TEXTS_IN_A_TURN // clients // size
    while True:
        yield [[batch() for _ in range(requests)] for _ in range(clients)]


def main():
    parts = ("tokens", "smolvlm", "tiny", "embeddings")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    wanted = parser.parse_args().only

    if "tokens" in wanted:
        check_tokens()
    table("request", "vLLM ms", "drystream ms", "speed, % of vLLM's")
    if "smolvlm" in wanted:
        with (
            bare_vllm(SMOL_VLM, "--mm-processor-kwargs", ONE_TILE) as theirs,
            drystream(SMOL_VLM, f"--engine-arg=mm_processor_kwargs={ONE_TILE}") as ours,
        ):
            compare_images("SmolVLM", ours, theirs)
    if "tiny" in wanted:
        with tempfile.TemporaryDirectory() as folder:
            vision.seeing(folder)
            with bare_vllm(folder) as theirs, drystream(folder) as ours:
                compare_images("tiny", ours, theirs)
    if "embeddings" in wanted:
        model = EMBEDDER["model"]
        with bare_vllm(model) as theirs, drystream(model) as ours:
            for name, load in EMBEDDING_LOADS.items():
                compare(
                    f"256 embeddings, {name}", ours, theirs, embed_all, passages(*load)
                )


if __name__ == "__main__":
    main()
