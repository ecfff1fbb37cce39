"""How much of a row of logits each program reads, as Triton's interpreter sees it."""

from collections import Counter

import pytest
import torch
from triton.runtime.interpreter import interpreter_builder as builder

from drystream.model.sampler.plan import StageSettings
from harness.inputs.presets import whole_preset, wide_rows
from harness.kernels.device import DEVICE, ON_GPU
from harness.kernels.runner import Runner
from harness.references.plain_stages import Preset, assert_sampled_alike

pytestmark = [
    pytest.mark.skipif(ON_GPU, reason="counts the interpreter's loads"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning"),
]

SETTINGS = StageSettings(
    top_n_sigma=3.1,
    top_k=40,
    typical_p=0.9,
    top_p=0.9,
    top_a=0.1,
    min_p=0.02,
    xtc_probability=1,
    temperature=0.8,
    dynatemp_range=0.4,
    smoothing_factor=0.3,
    adaptive_target=0.4,
)
CHAINS = {
    "every cut": "top_n_sigma top_k typ_p top_p top_a min_p xtc dynatemp smoothing",
    "temperature first": "temperature top_n_sigma typ_p top_p top_a min_p xtc",
    "no cut": "xtc dynatemp smoothing",
    "adaptive-p": "temperature adaptive_p",
}
PRESETS = {name: Preset(chain.split(), SETTINGS) for name, chain in CHAINS.items()} | {
    f"mirostat {version}": Preset(
        ["temperature", "mirostat"], SETTINGS._replace(mirostat=version)
    )
    for version in (1, 2)
}


def reads_by_tile(preset, size, monkeypatch):
    """For one peaked row, in whole rows. Programs of the same index count as one."""
    runner = Runner(1, 16, size, DEVICE)
    runner.add(0, preset.plan)
    history = [1, 2, 3, 1, 2]
    step, _ = runner.prepare({0: (history, 0)})
    row = wide_rows(size)["peaked"]
    logits = torch.tensor(row[None])
    reads, load = Counter(), builder.create_masked_load

    def counting(pointers, mask, *others):
        offsets = pointers.data - logits.data_ptr()  # unsigned
        reads[builder.grid_idx] += (mask.data & (offsets < logits.nbytes)).sum() / size
        return load(pointers, mask, *others)

    monkeypatch.setattr(builder, "create_masked_load", counting)
    step(logits)
    assert_sampled_alike(logits[0].numpy(), row, history, preset)
    return list(reads.values())


def test_a_preset_reads_a_lone_row_once_and_with_many_programs(monkeypatch):
    reads = reads_by_tile(whole_preset(), 152_000, monkeypatch)
    assert 1 <= sum(reads) < 1.05
    assert len(reads) >= 64
    assert max(reads) < 0.05


@pytest.mark.parametrize("name", PRESETS)
def test_a_peaked_row_is_read_at_most_three_times(name, monkeypatch):
    reads = reads_by_tile(PRESETS[name], 20_000, monkeypatch)
    sample = 4096 / 20_000
    assert 1 <= round(sum(reads) - sample, 6) <= 3
