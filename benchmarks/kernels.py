"""Times the Triton kernels beside an argmax, and beside other samplers.

It prints the table for the docs.

    python -m benchmarks.kernels

Needs only torch, Triton and NumPy, and also times vLLM and FlashInfer where they are
installed. With no GPU it runs tiny steps under Triton's interpreter, which shows that
it works and nothing about speed.
"""

import statistics
import time
from importlib.util import find_spec

import torch

from benchmarks.common import row, table
from benchmarks.inputs import (
    DRY,
    VOCABULARY,
    logits_of,
    presets,
    real_text,
    reply_scope,
)
from drystream.model.sampler.plan import StageSettings
from harness.inputs.presets import only_dry
from harness.kernels.device import DEVICE, ON_GPU, kernels_can_run
from harness.references.plain_stages import Preset

with kernels_can_run():
    import triton

    from harness.kernels.runner import Runner

# On an H100, in microseconds, by step, rows and tokens. 328 is four argmaxes.
GOALS = {
    ("DRY", 256, 32_768): 100,
    ("preset", 1, 2048): 100,
    ("preset", 8, 2048): 100,
    ("preset", 32, 2048): 160,
    ("preset", 256, 2048): 328,
}
CUTS = StageSettings(top_k=40, top_p=0.95, min_p=0.05)
if ON_GPU:
    ROWS, LENGTHS = (1, 8, 32, 256), (2048, 32_768, 131_072)
    WIDTH, RUNS = VOCABULARY, 50
else:
    ROWS, LENGTHS, WIDTH, RUNS = (1,), (256,), 5000, 1


def microseconds(step, logits):
    """The medians of a step's time on the device and the host's time to launch it."""
    scratch = logits.clone()
    filler = torch.empty(2**31 if ON_GPU else 0, dtype=torch.int8, device=DEVICE)
    on_device, on_host = [], []
    for _ in range(1 + RUNS):
        scratch.copy_(logits)
        # This empties the device's cache, and keeps it busy until the whole step is
        # queued.
        filler.zero_()
        start = _mark()
        began = time.perf_counter()
        step(scratch)
        on_host.append(1e6 * (time.perf_counter() - began))
        on_device.append(_microseconds_since(start))
    # The first run also copies the whole history to the mirror.
    return statistics.median(on_device[1:]), statistics.median(on_host[1:])


def _mark():
    if not ON_GPU:
        return time.perf_counter()
    event = torch.cuda.Event(enable_timing=True)
    event.record()
    return event


def _microseconds_since(start):
    end = _mark()
    if not ON_GPU:
        return 1e6 * (end - start)
    end.synchronize()
    return 1e3 * start.elapsed_time(end)


def step_of(preset, histories):
    runner = Runner(len(histories), len(histories[0]), WIDTH, DEVICE)
    for slot in range(len(histories)):
        runner.add(slot, preset.plan)
    step, _ = runner.prepare(
        {slot: (history, 0) for slot, history in enumerate(histories)}
    )
    return step


def our_steps(rows):
    """Each one's name, length of history, step and shape of logits."""
    for length in LENGTHS:
        histories = real_text(rows, length)
        yield "DRY", length, step_of(only_dry(DRY), histories), "peaked"
        in_reply = only_dry(DRY | reply_scope(length // 2))
        yield "DRY, reply scope", length, step_of(in_reply, histories), "peaked"
    length = LENGTHS[0]
    worst = only_dry({"dry_multiplier": 0.8, "dry_base": 1.00001})
    repeated = step_of(worst, [[7] * length] * rows)
    yield "DRY on one repeated token", length, repeated, "peaked"
    cuts = Preset(["top_k", "top_p", "min_p"], CUTS)
    named = presets() | {"top-k, top-p and min-p": (cuts, "peaked")}
    for name, (preset, shape) in named.items():
        yield name, length, step_of(preset, real_text(rows, length)), shape


def peer_steps(rows):
    """Neither has min-p in the same kernel. Only FlashInfer's includes the draw."""
    top_k = torch.full((rows,), CUTS.top_k, dtype=torch.int32, device=DEVICE)
    top_p = torch.full((rows,), CUTS.top_p, device=DEVICE)

    def vllm(logits):
        from vllm.v1.sample.ops.topk_topp_sampler import apply_top_k_top_p

        apply_top_k_top_p(logits, top_k, top_p)

    def flashinfer(logits):
        from flashinfer.sampling import top_k_top_p_sampling_from_logits

        top_k_top_p_sampling_from_logits(logits, top_k, top_p)

    if find_spec("vllm"):
        yield "vLLM's top-k and top-p", vllm
    if find_spec("flashinfer") and ON_GPU:
        yield "FlashInfer's top-k, top-p and draw", flashinfer


def measure(name, rows, length, step, shape):
    logits = torch.from_numpy(logits_of(shape, rows, WIDTH)).to(DEVICE)
    reference, _ = microseconds(lambda logits: logits.argmax(1), logits)
    cost, on_host = microseconds(step, logits)
    times = (f"{cost:,.0f}", f"{reference:,.0f}", f"{cost / reference:,.2f}")
    goal = GOALS.get((name, rows, length), "")
    row(name, rows, f"{length:,}", *times, f"{on_host:,.0f}", goal)


def main():
    machine = (
        torch.cuda.get_device_name()
        if ON_GPU
        else "No GPU, so these times mean nothing"
    )
    print(
        f"{machine}. torch {torch.__version__}, Triton {triton.__version__}, "
        f"a vocabulary of {WIDTH:,}.\n"
    )
    times = ("µs", "Argmax, µs", "Times argmax", "Host, µs", "Goal, µs")
    table("Step", "Rows", "Tokens", *times)
    for rows in ROWS:
        for name, length, step, shape in our_steps(rows):
            measure(name, rows, length, step, shape)
        for name, step in peer_steps(rows):
            try:
                measure(name, rows, 0, step, "peaked")
            except Exception as error:  # FlashInfer needs a CUDA toolkit, for one
                row(name, rows, f"It failed: {error!r:.200}")


if __name__ == "__main__":
    with kernels_can_run():
        main()
