"""One sampling step's cost, against an argmax of its logits and vLLM's DRY example.

    python -m benchmarks.step [--stages] [--scopes]
        [--example PATH/examples/features/logits_processor/dry.py]

It times the V1 processor on the CPU as vLLM calls it, on one thread.
`scripts/check-gpu` times the Triton kernels.
"""

import argparse
import ctypes
import re
import runpy
import statistics
from pathlib import Path
from types import SimpleNamespace

import torch
from vllm import SamplingParams
from vllm.v1.sample.logits_processor import BatchUpdate

from benchmarks.common import median_seconds, row, table
from benchmarks.inputs import (
    BREAKERS,
    DRY,
    VOCABULARY,
    logits_of,
    presets,
    real_text,
    reply_scope,
)
from drystream.model import DryProcessorV1
from drystream.model.sampler.extra_args import CHAIN_KEY

STAGES = {
    "penalties": {"repeat_penalty": 1.1},
    "top_n_sigma": {"top_n_sigma": 1},
    "top_k": {"top_k": 40},
    "typ_p": {"typical_p": 0.9},
    "top_p": {"top_p": 0.9},
    "top_a": {"top_a": 0.2},
    "min_p": {"min_p": 0.05},
    "xtc": {"xtc_probability": 1},
    "temperature": {"temperature": 0.8},
    "dynatemp": {"dynatemp_range": 0.5},
    "smoothing": {"smoothing_factor": 0.3},
    "adaptive_p": {"adaptive_target": 0.5},
    "mirostat": {"mirostat": 2},
}


def processor_step(histories, arguments):
    model = SimpleNamespace(
        get_vocab_size=lambda: VOCABULARY, max_model_len=len(histories[0])
    )
    config = SimpleNamespace(
        model_config=model,
        scheduler_config=SimpleNamespace(max_num_seqs=len(histories)),
    )
    processor, params = (
        DryProcessorV1(config, torch.device("cpu"), False),
        SamplingParams(extra_args=arguments),
    )
    added = [
        (index, params, history[:-1], history[-1:])
        for index, history in enumerate(histories)
    ]
    processor.update_state(BatchUpdate(len(histories), [], added, []))
    return processor.apply


def example_step(example, histories):
    rows, length = len(histories), len(histories[0])
    mask = torch.zeros(VOCABULARY, dtype=torch.bool)
    mask[BREAKERS] = True
    exponent = example["max_exponent"](1.75)
    columns = [torch.full((rows,), value) for value in (length, 2, exponent, 0.8, 1.75)]
    windows, indices = torch.tensor(histories), torch.arange(rows)
    return lambda logits: example["dry_core"](
        logits, indices, windows, *columns, [mask] * rows, 2 + exponent
    )


def milliseconds(step, logits):
    """Each run starts from a fresh copy of the logits.

    Copying them also pushes the history out of the caches.
    """
    scratch = logits.clone()
    return 1000 * median_seconds(
        lambda: step(scratch), before=lambda: scratch.copy_(logits)
    )


def peak_mib(build, logits):
    """What building a step and running it adds to the resident set."""

    def resident(field):
        return 1024 * int(
            re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]
        )

    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = resident("VmRSS")
    step = build()
    step(logits)
    return step, (resident("VmHWM") - before) / 2**20


def argmax(logits):
    return logits.argmax(1)


def measure_dry(example):
    processor_step(real_text(1, 2048), DRY)(torch.zeros(1, VOCABULARY))  # compiles
    table(
        "rows",
        "tokens",
        "ms",
        "of argmax",
        "peak MiB",
        "example ms",
        "times ours",
        "its peak MiB",
    )
    for rows in (1, 64, 256):
        logits = torch.randn(rows, VOCABULARY)
        reference = milliseconds(argmax, logits)
        for length in (2048, 8192, 32768, 131072):
            histories = real_text(rows, length)
            step, memory = peak_mib(lambda: processor_step(histories, DRY), logits)  # noqa: B023
            cost, theirs = milliseconds(step, logits), ["-"] * 3
            if example:
                step, their_memory = peak_mib(
                    lambda: example_step(example, histories),  # noqa: B023
                    logits,
                )
                their_cost = milliseconds(step, logits)
                theirs = [
                    f"{their_cost:.0f}",
                    f"{their_cost / cost:.0f}",
                    f"{their_memory:.0f}",
                ]
            row(
                rows,
                length,
                f"{cost:.3f}",
                f"{cost / reference:.1%}",
                f"{memory:.0f}",
                *theirs,
            )

    print("\nOne token repeated throughout, with base 1.00001:\n")
    table("rows", "tokens", "ms", "ns a token")
    for length in (2048, 8192, 32768, 131072):
        step = processor_step(
            [[7] * length] * 8, {"dry_multiplier": 0.8, "dry_base": 1.00001}
        )
        cost = milliseconds(step, torch.zeros(8, VOCABULARY))
        row(8, length, f"{cost:.3f}", f"{1e6 * cost / 8 / length:.1f}")


def measure_scopes():
    print("\nThe reply scope beside all:\n")
    table("rows", "tokens", "of them reply", "all, ms", "reply, ms", "times all")
    for rows, length in ((1, 8192), (64, 2048), (64, 32768), (256, 32768)):
        histories, logits = real_text(rows, length), torch.randn(rows, VOCABULARY)
        whole = processor_step(histories, DRY)
        for written in (512, length - 512):
            reply = processor_step(histories, DRY | reply_scope(length - written))
            turns = [
                (milliseconds(whole, logits), milliseconds(reply, logits))
                for _ in range(5)
            ]
            costs = [
                f"{statistics.median(each):.3f}" for each in zip(*turns, strict=True)
            ]
            row(
                rows,
                length,
                written,
                *costs,
                f"{statistics.median(ours / peer for peer, ours in turns):.2f}",
            )


def measure_stages(rows=64):
    histories = real_text(rows, 8192)
    peaked = torch.from_numpy(logits_of("peaked", rows))
    reference = milliseconds(argmax, peaked)
    print(f"\nStages at {rows} rows, where an argmax takes {reference:.2f} ms:\n")
    table("stages", "ms", "times argmax")

    def measure(name, arguments, logits):
        cost = milliseconds(processor_step(histories, arguments), logits)
        row(name, f"{cost:.1f}", f"{cost / reference:.2f}")

    bias = {
        "sampling": {},
        "stages": [],
        "bias_tokens": list(range(100)),
        "bias_amounts": [1.0] * 100,
    }
    measure("bias, 100 entries", {CHAIN_KEY: bias}, peaked)
    for name, sampling in STAGES.items():
        measure(name, {CHAIN_KEY: {"sampling": sampling, "stages": [name]}}, peaked)
    for name, (preset, shape) in presets().items():
        chain = {"sampling": preset.settings._asdict(), "stages": preset.stages}
        measure(
            name,
            preset.dry | {CHAIN_KEY: chain},
            torch.from_numpy(logits_of(shape, rows)),
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--example", help="vLLM's DRY example, from its source archive")
    parser.add_argument(
        "--stages", action="store_true", help="also time each stage, and whole presets"
    )
    parser.add_argument(
        "--scopes", action="store_true", help="only time dry_scope reply beside all"
    )
    options = parser.parse_args()
    torch.set_num_threads(1)
    if options.scopes:
        measure_scopes()
    else:
        measure_dry(runpy.run_path(options.example) if options.example else None)
    if options.stages:
        measure_stages()
