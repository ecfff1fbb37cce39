"""The replica's own run of DRY, for `dry_trace`."""

from array import array
from dataclasses import replace

from drystream.model.sampler.dry.cpu_kernel import SingleHistoryDry
from drystream.model.sampler.dry.settings import DrySettings
from drystream.model.sampler.dry.trace import Tracer
from tests.unit.conftest import chat_job


def test_the_history_grows_while_the_kernel_still_holds_it(tiny, monkeypatch):
    """Numba 0.68 holds the arguments of a call that compiles, until the next GC.

    On a GPU, that is the warm-up's first request on a new machine.
    """
    held = []
    penalties = SingleHistoryDry.penalties

    def holding(self, history):
        held.append(history)
        return penalties(self, history)

    monkeypatch.setattr(SingleHistoryDry, "penalties", holding)
    job = chat_job(tiny["qwen3"], max_tokens=4)
    job = replace(job, prompt=array("i", [1, 2, 3]), kept=array("i", [4]))
    settings = DrySettings.parse({"dry_multiplier": 1})
    repeats = Tracer(job, settings, vocabulary_size=8).follow([1, 2, 5])
    assert repeats.keys() == {3}
    assert [(each.token, each.penalty) for each in repeats[3]] == [(3, 1.0)]
