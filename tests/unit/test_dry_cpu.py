import random

import pytest

from drystream.model.dry_cpu import CpuDry, DryRequest, History
from drystream.model.dry_settings import DrySettings
from tests.support import plain_dry


@pytest.fixture(scope="module")
def dry():
    return CpuDry(plain_dry.VOCABULARY, 1000)


@pytest.mark.parametrize("seed", range(10))
def test_kernel_equals_the_plain_rule_as_output_grows(dry, seed):
    rng = random.Random(seed)
    for _ in range(60):
        tokens, arguments, output = plain_dry.random_history(rng, 400), plain_dry.random_arguments(rng), []
        prompt = tokens[: rng.randint(1, len(tokens))]
        request = DryRequest(DrySettings.parse(arguments), History(prompt, output))
        for growth in (0, 1, 1, 300):
            output += tokens[len(prompt) + len(output) :][:growth]
            found = {int(token): penalty for _, token, penalty in dry.penalties([(0, request)])}
            assert found == pytest.approx(plain_dry.penalties(prompt + output, arguments), rel=1e-5)


def test_the_penalty_stays_finite(dry):
    request = DryRequest(DrySettings.parse({"dry_multiplier": 1e38, "dry_base": 1e38}), History([3] * 900, []))
    assert dry.penalties([(7, request)]).tolist() == [[7, 3, 1e30]]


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
