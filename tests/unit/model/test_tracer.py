"""The replica's own run of DRY, for `dry_trace`."""

from array import array

from drystream.core.breaker_table import pack_sequences
from drystream.core.messages import Job
from drystream.core.sampling import Sampling
from drystream.model.sampler.dry.cpu_kernel import SingleHistoryDry
from drystream.model.sampler.dry.settings import DrySettings
from drystream.model.sampler.dry.trace import Tracer


def test_the_history_grows_while_the_kernel_still_holds_it(monkeypatch):
    """Numba 0.68 holds the arguments of a call that compiles, until the next GC.

    On a GPU, that is the warm-up's first request on a new machine.
    """
    held = []
    penalties = SingleHistoryDry.penalties

    def holding(self, history):
        held.append(history)
        return penalties(self, history)

    monkeypatch.setattr(SingleHistoryDry, "penalties", holding)
    job = Job(
        model_identity="",
        prompt=array("i", [1, 2, 3]),
        kept=array("i", [4]),
        sampling=Sampling(max_tokens=4),
        llama_order=False,
        breaker_table=pack_sequences([]),
        end_tokens=[],
        min_tokens=0,
        logit_bias={},
        logprobs=None,
        constraint=None,
        prefix_keys=array("Q"),
    )
    settings = DrySettings.parse({"dry_multiplier": 1})
    repeats = Tracer(job, settings, vocabulary_size=8).follow([1, 2, 5])
    assert repeats.keys() == {3}
    assert [(each.token, each.penalty) for each in repeats[3]] == [(3, 1.0)]
