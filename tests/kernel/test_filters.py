"""The filters against the plain rule."""

import random

import numpy as np
import pytest
import torch

from drystream.model.sampler.plan import StageSettings
from harness.inputs.presets import (
    ADAPTING,
    random_logits,
    random_preset,
    whole_preset,
    wide_rows,
)
from harness.kernels.device import DEVICE, ON_GPU
from harness.kernels.runner import Runner
from harness.references import plain_stages
from harness.references.plain_stages import Memory, Preset
from tests.kernel.checks import check_random_batches, check_step

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.mark.parametrize("seed", range(100 if ON_GPU else 6))
def test_any_stages_in_any_orders_equal_the_plain_rule(seed, blocks):
    rng = random.Random(seed)
    runner = Runner(4, 160, 300, DEVICE)
    check_random_batches(
        rng,
        runner,
        lambda: random_preset(rng),
        lambda: random_logits(rng, 300),
    )


@pytest.mark.parametrize("top_k", [0, 40])
@pytest.mark.parametrize("shape", wide_rows(1))
def test_a_whole_vocabulary_may_be_candidates(shape, top_k):
    size = 152_000 if ON_GPU else 12_000
    preset = whole_preset(top_k)
    runner = Runner(1, 16, size, DEVICE)
    runner.add(0, preset.plan)
    row = wide_rows(size)[shape]
    few = shape == "peaked" or top_k
    logits = check_step(
        runner,
        {0: ([1, 2, 3, 1, 2], 0)},
        [preset],
        lambda: row,
        borderline=0 if few else 4,
    )
    assert few or logits.isfinite().sum() > 0.8 * size


@pytest.mark.parametrize("stage", ["top_k", "typ_p", "top_p", "min_p", "xtc"])
def test_a_cut_that_falls_exactly_between_equal_logits(stage):
    settings = StageSettings(
        top_k=3,
        typical_p=0.5,
        top_p=0.5,
        min_p=1,
        xtc_probability=1,
        xtc_threshold=0.25,
    )
    preset = Preset([stage], settings)
    runner = Runner(1, 16, 4, DEVICE)
    runner.add(0, preset.plan)
    check_step(runner, {0: ([0], 0)}, [preset], lambda: np.ones(4, np.float32))


def test_a_carried_number_follows_its_request_through_a_preemption(blocks):
    rng = np.random.default_rng(0)
    runner = Runner(3, 32, 300, DEVICE)
    memories = [Memory(preset.settings) for preset in ADAPTING]
    histories = [[1, 2] for _ in ADAPTING]
    slots = [0, 1, 2]

    def admit():
        for slot, preset, history in zip(slots, ADAPTING, histories, strict=True):
            runner.add(slot, preset.plan, prompt=2, prefill=len(history))

    def draw(histories):
        step, _ = runner.prepare(
            {slot: (history, 0) for slot, history in zip(slots, histories, strict=True)}
        )
        before = rng.normal(0, 3, (3, 300)).astype(np.float32)
        logits = torch.tensor(before, device=DEVICE)
        step(logits)
        after = logits.cpu().numpy()
        tokens = (after + rng.gumbel(size=after.shape)).argmax(1)
        runner.stages.accept(torch.tensor(tokens, device=DEVICE))
        return zip(before, after, tokens.tolist(), strict=True)

    admit()
    for position in range(20 if ON_GPU else 4):
        if position == 2:
            draw(histories)  # vLLM drops the tokens that were in flight
            slots = [2, 0, 1]
            admit()
            draw([history[:-1] for history in histories])  # part of a prefill
        for row, (before, after, token) in enumerate(draw(histories)):
            plain_stages.assert_sampled_alike(
                after, before, histories[row], ADAPTING[row], memory=memories[row]
            )
            memories[row].accept(token)
            histories[row].append(token)
