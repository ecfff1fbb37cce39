import random
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from vllm import SamplingParams
from vllm.v1.sample.logits_processor import BatchUpdate

from drystream.model import DryProcessorV1
from drystream.model.cpu_build.sampler.carrying import Carry
from drystream.model.cpu_build.sampler.history_matrix import Histories
from drystream.model.cpu_build.sampler.stages import CpuStages
from drystream.model.sampler.extra_args import CHAIN_KEY
from drystream.model.sampler.plan import StageSettings
from harness.inputs.presets import (
    ADAPTING,
    only_dry,
    random_logits,
    random_preset,
    whole_preset,
    wide_rows,
)
from harness.references import plain_dry, plain_stages
from harness.references.plain_stages import Memory, Preset


class Host:
    def __init__(self, rows, vocabulary_size):
        self.histories = Histories(rows, 200)
        self.stages = CpuStages(self.histories, vocabulary_size)

    def step(self, logits, histories, presets):
        for row, (history, preset) in enumerate(zip(histories, presets, strict=True)):
            self.histories.assign(row, np.array(history, np.int32), [])
            self.stages.assign(row, preset.plan, carry=Carry.of(preset.plan))
        result = torch.tensor(np.array(logits, np.float32))
        self.stages.apply(result)
        return result.numpy()


def survivors(logits, stage, **settings):
    (row,) = Host(1, len(logits)).step(
        [logits], [[0]], [Preset([stage], StageSettings(**settings))]
    )
    return np.flatnonzero(np.isfinite(row)).tolist()


@pytest.mark.parametrize("seed", range(10))
def test_a_batch_of_any_stages_in_any_orders_equals_the_plain_rule(seed):
    rng = random.Random(seed)
    host = Host(8, 300)
    for _ in range(40):
        logits = [random_logits(rng, 300) for _ in range(8)]
        histories = [plain_dry.random_history(rng, 80) for _ in range(8)]
        presets = [random_preset(rng) for _ in range(8)]
        for case in zip(
            host.step(logits, histories, presets),
            logits,
            histories,
            presets,
            strict=True,
        ):
            plain_stages.assert_sampled_alike(*case)


@pytest.mark.parametrize("top_k", [0, 40, 140_000])
def test_a_whole_vocabulary_may_be_candidates(top_k):
    rows = wide_rows(152_000)
    preset = whole_preset(top_k)
    history = [1, 2, 3, 1, 2]
    results = Host(4, 152_000).step(list(rows.values()), [history] * 4, [preset] * 4)
    for (name, logits), result in zip(rows.items(), results, strict=True):
        few = name == "peaked" or top_k == 40
        assert few or np.isfinite(result).sum() > 110_000
        plain_stages.assert_sampled_alike(
            result, logits, history, preset, borderline=0 if few else 4
        )


def test_a_carried_number_follows_its_request_through_a_preemption():
    rng = np.random.default_rng(0)
    model = SimpleNamespace(get_vocab_size=lambda: 300, max_model_len=40)
    scheduler = SimpleNamespace(max_num_seqs=3)
    config = SimpleNamespace(model_config=model, scheduler_config=scheduler)
    processor = DryProcessorV1(config, torch.device("cpu"), False)
    requests = [
        (preset, _params_of(preset), Memory(preset.settings), []) for preset in ADAPTING
    ]
    for position in range(30):
        if position % 7 == 0:
            requests.append(requests.pop(0))
            added = [
                (row, params, [1, 2], output)
                for row, (_, params, _, output) in enumerate(requests)
            ]
            processor.update_state(BatchUpdate(3, [], added, []))
            processor.apply(torch.zeros(3, 300))  # part of a prefill
        before = rng.normal(0, 3, (3, 300)).astype(np.float32)
        after = processor.apply(torch.tensor(before)).numpy()
        for row, (preset, _, memory, output) in enumerate(requests):
            plain_stages.assert_sampled_alike(
                after[row], before[row], [1, 2, *output], preset, memory=memory
            )
            output.append(int(np.argmax(after[row] + rng.gumbel(size=300))))
            memory.accept(output[-1])


def _params_of(preset):
    chain = {"sampling": preset.settings._asdict(), "stages": preset.stages}
    return SamplingParams(extra_args={CHAIN_KEY: chain})


def test_equal_logits_are_cut_where_llama_cpp_cuts_them():
    assert survivors([1, 1, 1, 1], "top_k", top_k=3) == [0, 1, 2]
    assert survivors([1, 1, 1, 1], "top_p", top_p=0.5) == [0, 1]
    assert survivors([1, 1, 1, 1], "typ_p", typical_p=0.5) == [0, 1, 2]
    assert survivors([9, 1, 1, 1], "min_p", min_p=0.5, min_keep=2) == [0, 1]
    assert survivors([5, 5, 5, 0], "xtc", xtc_probability=1, xtc_threshold=0.2) == [
        2,
        3,
    ]


@pytest.mark.parametrize("broken", [np.nan, np.inf, -np.inf])
def test_a_broken_row_harms_no_other(broken):
    rng = random.Random(0)
    host = Host(2, 300)
    for _ in range(50):
        logits, preset = (
            random_logits(rng, 300),
            random_preset(rng),
        )
        spoilt = np.where(np.arange(300) < rng.choice([1, 300]), broken, logits)
        with np.errstate(invalid="ignore"):
            _, result = host.step(
                [spoilt, logits],
                [[1, 2, 1]] * 2,
                [random_preset(rng), preset],
            )
        plain_stages.assert_sampled_alike(result, logits, [1, 2, 1], preset)


def test_dry_allows_for_a_repeat_penalty_that_comes_later():
    history = [1, 2, 3, 1, 2, 4, 1, 2]
    settings = StageSettings(repeat_penalty=1.5, repeat_last_n=-1)
    preset = Preset(["penalties", "dry"], settings, {"dry_multiplier": 2})
    host = Host(1, 5)
    host.histories.assign(0, np.array(history, np.int32), [])
    host.stages.assign(0, only_dry(preset.dry).plan, 1.5)
    logits = torch.tensor([[1.0, 1, 1, 1, 9]])
    host.stages.apply(logits)
    finished = plain_stages.sampled_logits(
        logits[0].numpy(), history, Preset(["penalties"], settings)
    )
    plain_stages.assert_sampled_alike(finished, [1, 1, 1, 1, 9], history, preset)
