"""The cost of one sampling step, against an argmax over the same logits and against vLLM's DRY example.

    python -m benchmarks.step [--example PATH/examples/features/logits_processor/dry.py] [--stages]

With a GPU it times the Triton kernels, and then needs only torch, Triton and NumPy. Without one it times
the V1 processor as vLLM calls it, on one thread.
"""

import argparse
import ctypes
import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import torch

from benchmarks.common import PROSE, median_seconds, row, table
from drystream.model.dry_settings import DrySettings

VOCABULARY = 152_000
GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda" if GPU else "cpu")

_IDS = {}
TEXT = [_IDS.setdefault(word, len(_IDS)) for word in re.findall(r" ?\w+|\n| +|.", PROSE)]
BREAKERS = [_IDS[mark] for mark in '\n:"*']
DRY = {"dry_multiplier": 0.8, "dry_sequence_breakers": BREAKERS}
STAGES = {
    "bias": {},
    "penalties": {"repeat_penalty": 1.1},
    "top_n_sigma": {"top_n_sigma": 1},
    "top_k": {"top_k": 40},
    "typ_p": {"typical_p": 0.9},
    "top_p": {"top_p": 0.9},
    "min_p": {"min_p": 0.05},
    "xtc": {"xtc_probability": 0.5},
    "temperature": {"temperature": 0.8},
    "top_k top_p": {"top_k": 40, "top_p": 0.9},
}


def real_text(rows, length):
    looped = TEXT * (length // len(TEXT) + 2)
    return [looped[start : start + length] for start in range(0, len(TEXT), len(TEXT) // rows)][:rows]


def kernel_step(histories, arguments):
    from drystream.model.dry_gpu import GpuDry, Rows

    rows, length = len(histories), len(histories[0])
    dry, history = GpuDry(rows, length, DEVICE), torch.tensor(histories, dtype=torch.int32, device=DEVICE)
    for slot in range(rows):
        dry.assign(slot, DrySettings.parse(arguments))
    dry.flush()
    slots = torch.arange(rows, dtype=torch.int32, device=DEVICE)
    layout = Rows(
        slots, torch.full_like(slots, length - 1), torch.zeros_like(slots), history[:, -1].contiguous(), length
    )
    # Unless it speculates with n-grams, vLLM keeps the history in pinned host memory, to be read over the bus.
    history = history if HISTORY_ON_DEVICE else history.cpu().pin_memory()
    return lambda logits: dry.apply(logits, history, layout)


def processor_step(histories, arguments):
    from vllm import SamplingParams
    from vllm.v1.sample.logits_processor import BatchUpdate

    from drystream.model import DryProcessorV1

    model = SimpleNamespace(get_vocab_size=lambda: VOCABULARY, max_model_len=len(histories[0]))
    config = SimpleNamespace(model_config=model, scheduler_config=SimpleNamespace(max_num_seqs=len(histories)))
    processor, params = DryProcessorV1(config, DEVICE, False), SamplingParams(extra_args=arguments)
    added = [(index, params, history[:-1], history[-1:]) for index, history in enumerate(histories)]
    processor.update_state(BatchUpdate(len(histories), [], added, []))
    return processor.apply


def example_step(example, histories):
    rows, length = len(histories), len(histories[0])
    mask = torch.zeros(VOCABULARY, dtype=torch.bool, device=DEVICE)
    mask[BREAKERS] = True
    exponent = example["max_exponent"](1.75)
    columns = [torch.full((rows,), value, device=DEVICE) for value in (length, 2, exponent, 0.8, 1.75)]
    windows, indices = torch.tensor(histories, device=DEVICE), torch.arange(rows, device=DEVICE)
    return lambda logits: example["dry_core"](logits, indices, windows, *columns, [mask] * rows, 2 + exponent)


def milliseconds(step, logits):
    """Each run starts from a fresh copy of the logits, which also pushes the history out of the caches."""
    scratch, wait = logits.clone(), torch.cuda.synchronize if GPU else lambda: None
    return 1000 * median_seconds(lambda: (step(scratch), wait()), before=lambda: (scratch.copy_(logits), wait()))


def peak_mib(build, logits):
    """What building a step and running it adds: on a GPU to torch's memory, otherwise to the resident set."""

    def resident(field):
        return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])

    if GPU:
        torch.cuda.reset_peak_memory_stats()
    else:
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")
    before = torch.cuda.memory_allocated() if GPU else resident("VmRSS")
    step = build()
    step(logits)
    return step, ((torch.cuda.max_memory_allocated() if GPU else resident("VmHWM")) - before) / 2**20


def argmax(logits):
    return logits.argmax(1)


def measure_dry(example):
    ours = kernel_step if GPU else processor_step
    ours(real_text(1, 2048), DRY)(torch.zeros(1, VOCABULARY, device=DEVICE))  # compiles
    table("rows", "tokens", "ms", "of argmax", "peak MiB", "example ms", "times ours", "its peak MiB")
    for rows in (1, 64, 256):
        logits = torch.randn(rows, VOCABULARY, device=DEVICE)
        reference = milliseconds(argmax, logits)
        for length in (2048, 8192, 32768, 131072):
            histories = real_text(rows, length)
            step, memory = peak_mib(lambda: ours(histories, DRY), logits)  # noqa: B023
            cost, theirs = milliseconds(step, logits), ["-"] * 3
            if example:
                step, their_memory = peak_mib(lambda: example_step(example, histories), logits)  # noqa: B023
                their_cost = milliseconds(step, logits)
                theirs = [f"{their_cost:.0f}", f"{their_cost / cost:.0f}", f"{their_memory:.0f}"]
            row(rows, length, f"{cost:.3f}", f"{cost / reference:.1%}", f"{memory:.0f}", *theirs)

    print("\nOne token repeated throughout, with base 1.00001:\n")
    table("rows", "tokens", "ms", "ns a token")
    for length in (2048, 8192, 32768, 131072):
        step = ours([[7] * length] * 8, {"dry_multiplier": 0.8, "dry_base": 1.00001})
        cost = milliseconds(step, torch.zeros(8, VOCABULARY, device=DEVICE))
        row(8, length, f"{cost:.3f}", f"{1e6 * cost / 8 / length:.1f}")


def measure_stages(rows=64):
    from drystream.model.plan import CHAIN_KEY

    logits, histories = 3 * torch.randn(rows, VOCABULARY, device=DEVICE), real_text(rows, 8192)
    reference = milliseconds(argmax, logits)
    print(f"\nStages at {rows} rows, where an argmax takes {reference:.2f} ms:\n")
    table("stages", "ms", "times argmax")
    for name, sampling in {"none": None, **STAGES}.items():
        bias = {"stages": [], "bias_tokens": list(range(100)), "bias_amounts": [1.0] * 100} if name == "bias" else {}
        arguments = {} if sampling is None else {CHAIN_KEY: {"sampling": sampling, "stages": name.split()} | bias}
        cost = milliseconds(processor_step(histories, arguments), logits)
        row(name, f"{cost:.1f}", f"{cost / reference:.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--example", help="vLLM's DRY example, from its source archive")
    parser.add_argument("--stages", action="store_true", help="also time each stage through the V1 adapter; needs vLLM")
    parser.add_argument("--history-on-device", action="store_true", help="on a GPU, as under n-gram speculation")
    options = parser.parse_args()
    HISTORY_ON_DEVICE = options.history_on_device
    torch.set_num_threads(1)
    measure_dry(runpy.run_path(options.example) if options.example else None)
    if options.stages:
        measure_stages()
