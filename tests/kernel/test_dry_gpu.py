"""Needs only torch, Triton, NumPy and pytest. With no GPU, the kernels run under Triton's interpreter."""

import os
import random
import subprocess
import sys

import numpy as np
import pytest
import torch

from tests.support import plain_dry
from tests.support.data import ROOT

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
needs_gpu = pytest.mark.skipif(DEVICE.type != "cuda", reason="needs a GPU")
if DEVICE.type == "cpu":
    os.environ["TRITON_INTERPRET"] = "1"

from drystream.model import dry_gpu  # noqa: E402
from drystream.model.dry_settings import DrySettings  # noqa: E402

os.environ.pop("TRITON_INTERPRET", None)
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::DeprecationWarning")


@pytest.fixture(autouse=True)
def _interpreter(monkeypatch):
    if DEVICE.type == "cpu":
        monkeypatch.setenv("TRITON_INTERPRET", "1")


def layout(requests, slot_count, width):
    """`requests` maps a slot to its history and its number of drafts. Returns vLLM's tensors, and each row's own."""
    history = torch.full((slot_count, width), 1, dtype=torch.int32)  # stale tokens lie past every end
    columns, rows = [], []
    for slot, (tokens, drafts) in requests.items():
        committed = len(tokens) - drafts
        history[slot, :committed] = torch.tensor(tokens[:committed])
        for draft in range(drafts + 1):
            columns.append((slot, committed + draft - 1, draft, tokens[committed + draft - 1]))
            rows.append((slot, tokens[: committed + draft]))
    tensors = [torch.tensor(column, dtype=torch.int32, device=DEVICE) for column in zip(*columns, strict=True)]
    return history.to(DEVICE), dry_gpu.Rows(*tensors, longest=max(len(tokens) for _, tokens in rows)), rows


def check_step(dry, requests, arguments, slot_count, width):
    history, rows, own_histories = layout(requests, slot_count, width)
    before = torch.randn(len(own_histories), plain_dry.VOCABULARY)
    before[:, 5] = -torch.inf  # as a grammar would leave it
    logits = before.clone().to(DEVICE)
    dry.flush()
    dry.apply(logits, history, rows)
    for row, (slot, tokens) in enumerate(own_histories):
        expected = plain_dry.penalised(before[row].numpy(), tokens, arguments[slot]) if arguments[slot] else before[row]
        np.testing.assert_allclose(logits[row].cpu(), expected, 1e-5, 1e-6, err_msg=f"{arguments[slot]} {tokens}")


@pytest.mark.parametrize("seed", range(40 if DEVICE.type == "cuda" else 6))
def test_kernels_equal_the_plain_rule_with_drafts_and_recycled_slots(seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    # Small tiles and a low bound on short matches bring every branch within reach of short histories.
    dry = dry_gpu.GpuDry(4, 160, DEVICE, block=64, short=4)
    for _ in range(3):
        arguments, requests = {}, {}
        for slot in rng.sample(range(4), 3):
            arguments[slot] = plain_dry.random_arguments(rng) if rng.random() < 0.85 else None
            dry.assign(slot, DrySettings.parse(arguments[slot]))
            tokens = plain_dry.random_history(rng, 160)
            requests[slot] = (tokens, min(rng.choice([0, 0, 0, 2]), len(tokens) - 1))
        check_step(dry, requests, arguments, 4, 160)


PERIODIC = {
    "one token": lambda n: [0] * n,
    "a short run after a long one": lambda n: [0] * (2 * n // 3) + [1] + [0] * (n // 3),
    "nested periods": lambda n: ([0] * 70 + [1]) * (n // 106) + [2] + ([0] * 70 + [1]) * (n // 212) + [0] * 69,
}


@pytest.mark.parametrize("shape", PERIODIC)
def test_long_matches_at_the_default_sizes(shape):
    tokens, arguments = PERIODIC[shape](1200), {"dry_multiplier": 1.0, "dry_base": 1.001}
    dry = dry_gpu.GpuDry(1, 2048, DEVICE)
    dry.assign(0, DrySettings.parse(arguments))
    check_step(dry, {0: (tokens, 0)}, [arguments], 1, 2048)


@pytest.mark.skipif(DEVICE.type == "cuda", reason="counts the interpreter's calls")
@pytest.mark.parametrize("shape", PERIODIC)
def test_work_is_linear_on_periodic_history(shape, monkeypatch):
    reads, read = [], dry_gpu._token
    monkeypatch.setattr(dry_gpu, "_token", lambda *arguments: reads.append(1) or read(*arguments))

    def work(length):
        dry = dry_gpu.GpuDry(1, 2 * length, DEVICE, block=128, short=8)
        dry.assign(0, DrySettings.parse({"dry_multiplier": 1.0, "dry_base": 1.0001}))
        dry.flush()
        history, rows, _ = layout({0: (PERIODIC[shape](length), 0)}, 1, 2 * length)
        reads.clear()
        dry.apply(torch.zeros(1, 4), history, rows)
        return len(reads)

    assert 0 < work(3200) < 5 * work(800)


def test_more_rows_than_the_scratch_holds(monkeypatch):
    monkeypatch.setattr(dry_gpu, "_SCRATCH_ENTRIES", 128)
    arguments = {"dry_multiplier": 1.0}
    dry = dry_gpu.GpuDry(1, 64, DEVICE, block=64)
    dry.assign(0, DrySettings.parse(arguments))
    check_step(dry, {0: ([1, 2, 3, 4] * 4, 4)}, [arguments], 1, 64)


@needs_gpu
def test_a_step_never_waits_for_the_device():
    dry = dry_gpu.GpuDry(1, 4096, DEVICE)
    history, rows, _ = layout({0: ([1, 2, 3] * 1000, 2)}, 1, 4096)
    logits = torch.zeros(3, 8, device=DEVICE)
    torch.cuda.set_sync_debug_mode("error")
    try:
        dry.assign(0, DrySettings.parse({"dry_multiplier": 1.0}))
        dry.flush()
        dry.apply(logits, history, rows)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert logits.min() < 0


def test_kernels_compile_for_ampere_and_hopper_with_only_torch_and_triton():
    environment = {key: value for key, value in os.environ.items() if key != "TRITON_INTERPRET"}
    result = subprocess.run(
        [sys.executable, "-m", "tests.kernel.compile_kernels"],
        env=environment | {"PYTHONPATH": str(ROOT / "deployments")},
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    kernels = ("_match_short", "_finish_row", "_penalise")
    assert result.stdout.splitlines() == [f"{kernel} sm_{arch}" for arch in (80, 90) for kernel in kernels]
