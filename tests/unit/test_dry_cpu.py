import random

import numpy as np
import pytest

from drystream.model.dry_cpu import CpuDry
from drystream.model.dry_settings import DrySettings
from drystream.model.histories import Histories
from tests.support import plain_dry


@pytest.fixture(scope="module")
def start():
    """Puts a request in a row that others have used, and returns a function for its penalties."""
    histories = Histories(2, 40_000)
    dry = CpuDry(histories, 200)

    def start(prompt, output, arguments):
        histories.assign(1, np.array(prompt, np.int32), output)
        dry.assign(1, DrySettings.parse(arguments))

        def penalties():
            histories.sync()
            return {int(token): penalty for row, token, penalty in dry.penalties(np.array([1])) if row == 1}

        return penalties

    return start


@pytest.mark.parametrize("seed", range(10))
def test_kernel_equals_the_plain_rule_as_output_grows(start, seed):
    rng = random.Random(seed)
    for _ in range(60):
        tokens, arguments, output = plain_dry.random_history(rng, 400), plain_dry.random_arguments(rng), []
        prompt = tokens[: rng.randint(1, len(tokens))]
        penalties = start(prompt, output, arguments)
        for growth in (0, 1, 1, 300):
            output += tokens[len(prompt) + len(output) :][:growth]
            assert penalties() == pytest.approx(plain_dry.penalties(prompt + output, arguments), rel=1e-5)


def test_tokens_that_vllm_takes_back_are_forgotten(start):
    output = [1, 2, 3, 4, 5, 1, 2]
    penalties = start([5], output, {"dry_multiplier": 1})
    assert penalties() == pytest.approx({3: 1.75})
    output[2:] = [1, 2]
    assert penalties() == {1: 1}


def test_colliding_keys_do_not_pass_for_matches(start):
    tokens, arguments = random.Random(0).choices(range(200), k=40_000), {"dry_multiplier": 1}
    for end in range(39_990, 40_000):
        assert start(tokens[:end], [], arguments)() == pytest.approx(plain_dry.penalties(tokens[:end], arguments))


def test_the_penalty_stays_finite(start):
    assert start([3] * 900, [], {"dry_multiplier": 1e38, "dry_base": 1e38})() == {3: 1e30}


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"dry_multiplier": float("nan")}, "dry_multiplier"),
        ({"dry_multiplier": "0.8"}, "dry_multiplier"),
        ({"dry_multiplier": 1, "dry_base": 0.5}, "dry_base"),
        ({"dry_allowed_length": 1.5}, "dry_allowed_length"),
        ({"dry_penalty_last_n": -2}, "dry_penalty_last_n"),
        ({"dry_sequence_breakers": ["\n"]}, "dry_sequence_breakers"),
        ({"dry_sequence_breakers": [[]]}, "dry_sequence_breakers"),
        ({"dry_sequence_breakers": [2**40]}, "dry_sequence_breakers"),
        ({"dry_breaker_table": "text"}, "dry_breaker_table"),
        ({"dry_multipler": 1}, "dry_multipler"),
    ],
)
def test_bad_extra_args_are_refused_by_name(arguments, named):
    with pytest.raises(ValueError, match=named):
        DrySettings.parse(arguments)
