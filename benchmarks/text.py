"""The cost of the output pipeline for each token, and of resolving new breakers.

The pipeline is timed in text and in a call.

python -m benchmarks.text
"""

import json
import random
import re
import statistics
import tempfile
import time

from tokenizers import Tokenizer, decoders, pre_tokenizers, trainers
from tokenizers.decoders import DecodeStream
from tokenizers.models import BPE

from benchmarks.common import PROSE, median_seconds, row, table
from drystream.config import Config
from drystream.core.messages import Chunk
from drystream.core.token_bytes import TokenBytes
from drystream.gateway.dialects.openai.chat import ChatRequest
from drystream.gateway.output.pipeline import Output
from drystream.resolver.loading.model_facts import ModelFacts
from drystream.resolver.resolver import Resolver
from harness.tiny_models import models

# Each begins like ordinary text, so that the matcher is always half-way into one.
STOPS = [
    f"{start}§"
    for start in (
        " the",
        " a",
        "\n",
        "\n\n",
        "e",
        "t",
        " is",
        "ing",
        ".",
        ", ",
        "The",
        " of",
        "s ",
        '"',
        " in",
        "on",
    )
]


def measure_pipeline(folder):
    model = models.qwen3(folder)
    config = Config(model=folder)
    resolver = Resolver(ModelFacts(config), config)
    token_bytes, tokens = (
        TokenBytes(resolver.facts.token_table()),
        model.tokens([PROSE]),
    )
    table("reply", "tokens", "µs a token", "of tokenizers' DecodeStream")
    for name, reasoning_format in (("unsplit", "none"), ("split", "auto")):
        body = {
            "messages": [{"role": "user"}],
            "stop": STOPS,
            "reasoning_format": reasoning_format,
        }
        rules = resolver.prepare(ChatRequest.model_validate(body).to_request()).rules
        for length in (5_000, 50_000):
            chunks = [Chunk([token]) for token in tokens[:length]]

            def ours(chunks=chunks, rules=rules):
                feed = Output(0, rules, token_bytes, 1).feed
                for chunk in chunks:
                    feed(chunk)

            def peer(chunks=chunks):
                step = DecodeStream().step
                for chunk in chunks:
                    step(model.tokenizer, chunk.tokens[0])

            cost = median_seconds(ours)
            row(
                name,
                length,
                f"{1e6 * cost / length:.2f}",
                f"{cost / median_seconds(peer):.2f}",
            )


def measure_calls(folder):
    """Prose is streamed. Markers are held, and each of them might end the call."""
    model = models.qwen3(folder)
    config = Config(model=folder)
    resolver = Resolver(ModelFacts(config), config)
    token_bytes = TokenBytes(resolver.facts.token_table())
    body = {"messages": [{"role": "user"}], "tools": [models.WEATHER]}
    rules = resolver.prepare(ChatRequest.model_validate(body).to_request()).rules
    markers = "a</tool_call><tool_call><think>"
    values = {f"prose, {size:,}": PROSE[:size] for size in (10**4, 10**5)}
    values |= {f"markers, {n:,}": markers * (n // len(markers)) for n in (10**5, 10**6)}
    values["10,000 numbers"] = list(range(10**4))
    print()
    table("argument, bytes", "tokens", "µs a token", "of tokenizers' DecodeStream")
    for name, value in values.items():
        key = "city" if isinstance(value, str) else "numbers"
        call = {"name": "weather", "arguments": {key: value}}
        tokens = [
            *model.tokens([f"<tool_call>{json.dumps(call)}</tool_call>"]),
            model.end_token,
        ]

        def ours(tokens=tokens):
            feed = Output(0, rules, token_bytes, 1).feed
            assert sum(len(feed(Chunk([token])).calls) for token in tokens) == 1

        def peer(tokens=tokens):
            step = DecodeStream().step
            for token in tokens:
                step(model.tokenizer, token)

        cost = median_seconds(ours)
        row(
            name,
            len(tokens),
            f"{1e6 * cost / len(tokens):.2f}",
            f"{cost / median_seconds(peer):.2f}",
        )


def measure_breakers(folder):
    """The vocabulary is trained here, on pairs of words.

    So the benchmark downloads no large model.
    """
    tokenizer = Tokenizer(BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(
        add_prefix_space=False, use_regex=False
    )
    tokenizer.decoder = decoders.ByteLevel()
    words, rng = sorted(set(re.findall(r"[A-Za-z]{2,}", PROSE))), random.Random(0)
    phrases = (" " + "".join(rng.choices(words, k=2))[:12] for _ in range(400_000))
    trainer = trainers.BpeTrainer(
        vocab_size=150_000,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(phrases, trainer)
    tokenizer.save(f"{folder}/tokenizer.json")
    facts = ModelFacts(Config(model=folder))
    pieces, times = facts.vocabulary.pieces, []
    for _ in range(20):
        texts = [
            rng.choice(["", " ", "\n"]) + rng.choice(words) + rng.choice(["", ":"])
            for _ in range(32)
        ]
        start = time.perf_counter()
        facts.breakers.table(texts)
        times.append(time.perf_counter() - start)
    scan = median_seconds(
        lambda: [[text in piece for piece in pieces] for text in map(str.encode, texts)]
    )
    print()
    table(
        "vocabulary",
        "32 new texts, median ms",
        "slowest of 20",
        "of a scan for whole matches",
    )
    median = statistics.median(times)
    row(
        len(pieces),
        f"{1000 * median:.1f}",
        f"{1000 * max(times):.1f}",
        f"{median / scan:.1%}",
    )


if __name__ == "__main__":
    for measure in (measure_pipeline, measure_calls, measure_breakers):
        with tempfile.TemporaryDirectory() as folder:
            measure(folder)
