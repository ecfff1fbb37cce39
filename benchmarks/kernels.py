"""Times the Triton kernels beside an argmax over the same logits.

It prints the table for the docs.

    python -m benchmarks.kernels

Needs only torch, Triton and NumPy. With no GPU it runs tiny steps under Triton's
interpreter, which shows that it works and nothing about speed.
"""

import statistics
import time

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
from harness.kernels.device import DEVICE, ON_GPU, kernels_can_run
from harness.references.plain_stages import only_dry

with kernels_can_run():
    import triton

    from harness.kernels.runner import Runner

GOAL = ("DRY", 256, 32_768)
GOAL_MICROSECONDS = 100
if ON_GPU:
    ROWS, LENGTHS, WIDTH, RUNS = (1, 32, 256), (2048, 32_768, 131_072), VOCABULARY, 50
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


def cases(rows):
    """Each one's name, preset, histories and shape of logits."""
    for length in LENGTHS:
        yield "DRY", only_dry(DRY), real_text(rows, length), "peaked"
        yield (
            "DRY, reply scope",
            only_dry(DRY | reply_scope(length // 2)),
            real_text(rows, length),
            "peaked",
        )
    worst = only_dry({"dry_multiplier": 0.8, "dry_base": 1.00001})
    yield "DRY on one repeated token", worst, [[7] * LENGTHS[0]] * rows, "peaked"
    for name, (preset, shape) in presets().items():
        yield name, preset, real_text(rows, LENGTHS[0]), shape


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
    table("Step", "Rows", "Tokens", "µs", "Argmax, µs", "Times argmax", "Host, µs")
    costs = {}
    for rows in ROWS:
        for name, preset, histories, shape in cases(rows):
            logits = torch.from_numpy(logits_of(shape, rows, WIDTH)).to(DEVICE)
            reference, _ = microseconds(lambda logits: logits.argmax(1), logits)
            cost, on_host = microseconds(step_of(preset, histories), logits)
            length = len(histories[0])
            costs[name, rows, length] = cost
            figures = (
                f"{cost:,.0f}",
                f"{reference:,.0f}",
                f"{cost / reference:,.2f}",
                f"{on_host:,.0f}",
            )
            row(name, rows, f"{length:,}", *figures)
    if GOAL in costs:
        print(
            f"\nDRY at 256 rows of 32k takes {costs[GOAL]:.0f} µs. "
            f"The goal is {GOAL_MICROSECONDS} on an H100."
        )


if __name__ == "__main__":
    with kernels_can_run():
        main()
