"""The bias, penalties and DRY against the plain rule."""

import random
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from drystream.model.sampler.gpu import dry, dry_matches
from drystream.model.sampler.gpu.filters import launch
from drystream.model.sampler.plan import Ban, StageSettings
from harness.inputs.presets import (
    only_dry,
    random_logits,
    whole_preset,
)
from harness.kernels.device import DEVICE, ON_GPU
from harness.kernels.runner import Runner
from harness.references import plain_dry, plain_stages
from harness.references.plain_stages import Preset
from tests.kernel.checks import check_random_batches, check_step

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def dry_logits():
    logits = torch.randn(plain_dry.VOCABULARY).numpy()
    logits[5] = -np.inf  # as a grammar would leave it
    return logits


@pytest.mark.parametrize("seed", range(40 if ON_GPU else 6))
def test_dry_equals_the_plain_rule(seed, blocks):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    runner = Runner(4, 160, plain_dry.VOCABULARY, DEVICE)
    check_random_batches(
        rng, runner, lambda: only_dry(plain_dry.random_arguments(rng)), dry_logits
    )


@pytest.mark.parametrize("seed", range(80 if ON_GPU else 8))
def test_dry_in_the_reply_scope_equals_the_plain_rule(seed, blocks):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    runner = Runner(4, 160, plain_dry.VOCABULARY, DEVICE)

    def random_preset():
        return only_dry(
            plain_dry.random_arguments(rng) | plain_dry.random_scope(rng, 60)
        )

    check_random_batches(rng, runner, random_preset, dry_logits)


def test_each_draft_row_finds_its_own_section(blocks):
    boundaries = {
        "dry_section_markers": [[8]],
        "dry_call_openers": [[9, 10]],
        "dry_call_closers": [[11]],
    }
    preset = only_dry({"dry_multiplier": 1} | scope_of("reply", 1) | boundaries)
    runner = Runner(1, 160, plain_dry.VOCABULARY, DEVICE)
    runner.add(0, preset.plan)
    drafts = [9, 10, 2, 2, 2, 11, 3, 3, 3, 8, 3, 3, 3]
    logits = check_step(
        runner,
        {0: ([0] + [1] * 70 + drafts, len(drafts))},
        [preset],
        lambda: np.zeros(12, np.float32),
    )
    assert np.flatnonzero(logits.any(1).cpu()).tolist() == [0, 9]


@pytest.mark.parametrize("bias", [{}, {1: 2.0, 2: 1.0}])
def test_each_ban_ends_at_its_own_row_of_a_draft_and_comes_before_the_filters(bias):
    bans = (Ban(3, (2, 3)), Ban(4, (3,)))
    preset = Preset(["bias", "top_k"], StageSettings(top_k=1), bias=bias, bans=bans)
    runner = Runner(1, 16, 4, DEVICE)
    runner.add(0, preset.plan)
    logits = check_step(
        runner,
        {0: ([0, 0, 0, 0], 2)},
        [preset],
        lambda: np.array([0, 1, 5, 9], np.float32),
    )
    assert logits.argmax(1).tolist() == [1, 2, 3]


PERIODIC = {
    "one token": lambda n: [0] * n,
    "a short run after a long one": lambda n: [0] * (2 * n // 3) + [1] + [0] * (n // 3),
    "nested periods": lambda n: (
        ([0] * 70 + [1]) * (n // 106) + [2] + ([0] * 70 + [1]) * (n // 212) + [0] * 69
    ),
}


def scope_of(scope, reply_start):
    return (
        {"dry_scope": "reply", "dry_reply_start": reply_start}
        if scope == "reply"
        else {}
    )


@pytest.mark.parametrize("scope", ["all", "reply"])
@pytest.mark.parametrize("shape", PERIODIC)
def test_long_matches_at_the_real_sizes(shape, scope):
    preset = only_dry({"dry_multiplier": 1.0, "dry_base": 1.001} | scope_of(scope, 900))
    runner = Runner(1, 2048, plain_dry.VOCABULARY, DEVICE)
    runner.add(0, preset.plan)
    check_step(runner, {0: (PERIODIC[shape](1200), 0)}, [preset], dry_logits)


def test_a_history_of_many_blocks_at_the_real_sizes():
    tokens = random.Random(0).choices(
        range(plain_dry.VOCABULARY), k=32_768 if ON_GPU else 9000
    )
    preset = Preset(
        ["penalties", "dry"],
        StageSettings(frequency_penalty=0.01, repeat_last_n=-1),
        {"dry_multiplier": 1},
    )
    runner = Runner(1, len(tokens), plain_dry.VOCABULARY, DEVICE)
    runner.add(0, preset.plan)
    check_step(runner, {0: (tokens, 1)}, [preset], dry_logits)


@pytest.mark.skipif(ON_GPU, reason="counts the interpreter's calls")
@pytest.mark.parametrize("scope", ["all", "reply"])
@pytest.mark.parametrize("shape", PERIODIC)
def test_work_is_linear_on_periodic_history(shape, scope, monkeypatch):
    reads, read = [], dry_matches.token_at
    monkeypatch.setattr(
        dry_matches, "token_at", lambda *arguments: reads.append(1) or read(*arguments)
    )
    monkeypatch.setattr(dry, "_SIZES", {"WIDE": 128, "BLOCK": 128, "SHORT": 8})

    def work(length):
        runner = Runner(1, 2 * length, 4, DEVICE)
        runner.add(
            0,
            only_dry(
                {"dry_multiplier": 1.0, "dry_base": 1.0001}
                | scope_of(scope, length // 2)
            ).plan,
        )
        step, _ = runner.prepare({0: (PERIODIC[shape](length), 0)})
        reads.clear()
        step(torch.zeros(1, 4))
        return len(reads)

    assert 0 < work(3200) < 5 * work(800)


def test_more_rows_than_programs(monkeypatch, blocks):
    monkeypatch.setattr(dry, "_SCRATCH_ENTRIES", 32)
    monkeypatch.setattr(launch, "_ROWS", 2)
    rng = random.Random(0)
    preset = whole_preset(top_k=40, frequency_penalty=0.2, min_p=1e-6)
    runner = Runner(1, 16, 300, DEVICE)
    runner.add(0, preset.plan)
    check_step(
        runner,
        {0: ([1, 2, 3, 4] * 4, 4)},
        [preset],
        lambda: random_logits(rng, 300),
    )


def test_the_mirror_reads_a_token_once_and_keeps_no_rejected_draft():
    rng = random.Random(0)
    runner = Runner(2, 64, plain_dry.VOCABULARY, DEVICE)
    settings = StageSettings(frequency_penalty=1, repeat_last_n=-1)
    preset = Preset(
        ["penalties", "dry"], settings, {"dry_multiplier": 1, "dry_allowed_length": 1}
    )
    runner.add(1, preset.plan)
    tokens = []
    for _ in range(8):
        already_read = len(tokens)
        tokens += rng.choices(range(3), k=rng.randint(1, 4))
        drafts = rng.choices(range(3, 6), k=rng.randint(0, 2))
        step, rows = runner.prepare({1: (tokens + drafts, len(drafts))})
        runner.committed[1, :already_read] = 9
        logits = torch.zeros(len(rows), plain_dry.VOCABULARY, device=DEVICE)
        step(logits)
        for result, (_, length) in zip(logits.cpu().numpy(), rows, strict=True):
            plain_stages.assert_sampled_alike(
                result, np.zeros(len(result)), (tokens + drafts)[:length], preset
            )


def test_a_shortened_prompt_takes_the_place_of_vllms_own():
    long_prompt, short_prompt = [1, *[9] * 40, 2, 3], [1, 9, 2, 3]
    runner = Runner(1, 64, plain_dry.VOCABULARY, DEVICE)
    runner.stages = Mock()

    def history(tokens, drafts=0):
        step, _ = runner.prepare({0: (tokens, drafts)})
        step(None)
        rows = runner.stages.apply.call_args.args[1]
        return rows.tokens[0, : rows.lengths[-1]].tolist()

    runner.mirror.shorten_prompt(0, short_prompt, left_out=39)
    for read in (5, 41):  # these steps end inside the prompt
        assert history(long_prompt[:read])
    assert history(long_prompt) == short_prompt
    assert history([*long_prompt, 4, 5, 6], drafts=1) == [*short_prompt, 4, 5, 6]
    assert history([*long_prompt, 4, 5, 7]) == [*short_prompt, 4, 5, 7]
    runner.mirror.forget(0)
    assert history(long_prompt) == long_prompt
